"""Which records the numbers that a FieldWriter takes stand for, once `missing` has given another way to count."""

import numpy as np

from packfmt.base.arrays import NDArray
from packfmt.base.errors import UsageError
from packfmt.base.text import counted
from packfmt.reading.selection import Selection
from packfmt.writing.field_work import FieldWork


class Numbering:
    """They count in the writer's pack, or in the missing records once a loader reads those."""

    def __init__(self, given: Selection, work: FieldWork) -> None:
        self._given, self._work = given, work
        self._loaded: Selection | None = None
        self._is_rearranged = False
        self._missing: NDArray | None = None
        self._is_in_doubt = False

    def note_missing(self, places: NDArray) -> None:
        if self._missing is None and self._given.chosen is None:
            self._missing = places

    def note_loaded(self, missing: Selection, loaded: Selection) -> None:
        self._loaded, self._is_rearranged = loaded, loaded.identity != missing.identity

    def places_of(self, numbers: NDArray) -> NDArray:
        if numbers.ndim != 1 or (len(numbers) and numbers.dtype.kind not in "iu"):
            raise UsageError(f'Give the numbers of the records, such as batch["index"], not {numbers!r:.60}.')
        if self._is_rearranged:
            raise UsageError(
                "A loader reads a subset of missing(), and numbers its records anew. "
                "Give that subset to a FieldWriter of its own, and write with that."
            )
        selection = self._given if self._loaded is None else self._loaded
        if len(unknown := numbers[(numbers < 0) | (numbers >= len(selection))]):
            of = "the writer's pack"
            if self._loaded is not None:  # its earlier numbers cannot have been meant as they were taken
                of = "the subset that missing() gave, which a loader reads,"
                self._work.doubt_attempt()
            raise UsageError(
                f"There is no record {unknown[0]}: {of} has {counted(len(selection), 'record')}. "
                "Give the writer the pack or the subset that the loader reads."
            )
        if self._loaded is None and self._missing is not None and len(numbers):
            self._check_against(self._missing, numbers)
        return selection.places(numbers.astype(np.int64))

    def _check_against(self, missing: NDArray, numbers: NDArray) -> None:
        """A record that has a value suggests a loop over range(len(missing)), until a number lies beyond that."""
        if numbers.max() >= len(missing):
            self._work.trust_attempt()
            self._missing, self._is_in_doubt = None, False
        elif not self._is_in_doubt and (missing[missing.searchsorted(numbers)] != numbers).any():
            self._work.doubt_attempt()
            self._is_in_doubt = True
