"""Anything with a length and an index: a torchvision or Hugging Face dataset, or a wrapper round LMDB or HDF5."""

import errno
import tempfile
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from xxhash import xxh3_128_hexdigest

from packfmt.base.errors import BadMediaError, PackError, UsageError
from packfmt.base.text import MIB, some_of
from packfmt.fields import INT
from packfmt.format.report import Report
from packfmt.reading.pack import Pack
from packfmt.sources.inference.classes import Classes, read_classes
from packfmt.sources.inference.fields import IMAGE_OPTIONS, VIDEO_OPTIONS, record_encoder, with_options
from packfmt.sources.options import Options
from packfmt.sources.pack_items import PackItem, pack_in
from packfmt.sources.probe import Layout, SourceProbe
from packfmt.sources.source import Piece, Source, Step, Workspace, digest_of, in_order, piece_of

_ITEMS_TRIED, _MOST_ITEMS_IN_A_TASK = 5, 1024
_GROWTH_WHEN_DECODED = 10  # an item may hold the pixels of what is stored as a JPEG


class DatasetSource(Source):
    """One thread takes the items, in order, since few datasets are safe for several. The workers do all else."""

    one_record_per_step = False

    def __init__(self, probe: SourceProbe) -> None:
        options, self._dataset = probe.options, probe.src
        if not (hasattr(self._dataset, "__len__") and hasattr(self._dataset, "__getitem__")):
            raise UsageError(
                f"A source is a path, or has a length and an index, and {type(self._dataset).__name__} is neither. "
                "Write the records of an iterator with a packfmt.Writer."
            )
        self._pack = pack_in(self._dataset)
        if self._pack is not None:
            options = _for_a_pack(options, self._pack)
        if options.schema is None:
            raise UsageError('A dataset needs its fields, as in schema={"image": packfmt.Image(), "label": int}.')
        if options.convert is not None and not callable(options.convert):
            raise UsageError(f"convert must be a function f(item) -> dict, not {options.convert!r:.60}.")
        self.schema = with_options(options.schema, options)
        self._convert, self._encoder = (
            options.convert,
            record_encoder(self.schema, probe, is_upright=self._pack is not None),
        )
        self._fields = self._encoder.schema
        kept = () if self._pack is None else self._pack.selection.keep_as_is & self.schema.keys()
        self._encoder.also_keep(kept)
        self.count, self.report = len(self._dataset), Report(keep_as_is=[*self._encoder.keep_as_is, *kept])
        if not self.count:
            raise PackError("The dataset has no items. Check it.")
        self._classes, origin = read_classes(probe), "the option `classes`"
        own = _own_classes(self._dataset) if "label" in self.schema or self._pack is not None else None
        self._may_be_relabelled = bool(self._convert or getattr(_whole(self._dataset), "target_transform", None))
        self._renumbered = _renumbered(own, self._classes)
        if not self._classes and not self._may_be_relabelled:
            self._classes, origin = own, "the dataset"
        self.classes = self._classes.names if self._classes else None
        self.shuffled_by_default = bool(self._fields.media)
        self._try_some_items()
        self.understood = {
            "record": "each item" + (", through `convert`" if self._convert else ""),
            "labels": f"the field 'label', with class names from {origin}" if self.classes else "no class names",
        }
        if own and not self.classes:
            self.understood["labels"] += ", since the labels may have been changed; give them with `classes`"

    def read(self, steps: Sequence[int], workspace: Workspace) -> Generator[Piece, None, None]:
        return in_order(self._tasks(steps, workspace), workspace)

    def _try_some_items(self) -> None:
        """They show a wrong schema at once, and tell this dataset from another when a build is resumed."""
        numbers = sorted({(self.count - 1) * n // (_ITEMS_TRIED - 1) for n in range(_ITEMS_TRIED)})
        with tempfile.TemporaryDirectory() as folder:
            piece = piece_of(self._fields, [self._step(number, folder) for number in numbers], 0)
            if not len(piece.records):
                reason = piece.report.skipped[0]["reason"]
                raise UsageError(f"Item 0 cannot be stored, nor can the others that were tried: {reason}.")
            columns = [column.values.tolist() for column in piece.records.columns.values()]
            images = (data for media in piece.records.media.values() for frames in media.images for data in frames)
            contents = [*map(xxh3_128_hexdigest, images), *columns]
        self.fingerprint = digest_of([self.count, *contents])
        self.stamp = str(getattr(self._dataset, "_fingerprint", ""))
        self._record_bytes = max(piece.records.memory() // len(piece.records), 1)
        self.size = self.count * self._record_bytes

    def _tasks(self, steps: Sequence[int], workspace: Workspace) -> Iterator[tuple[Callable[[], Piece], int]]:
        weight = self._record_bytes * (_GROWTH_WHEN_DECODED if self.shuffled_by_default else 1)
        count = min(max(min(2 * MIB, workspace.memory // 4) // weight, 1), _MOST_ITEMS_IN_A_TASK)
        for start in range(0, len(steps), count):
            task = [self._step(number, workspace.folder) for number in steps[start : start + count]]
            yield partial(piece_of, self._fields, task, len(task) * self._record_bytes), len(task) * weight

    def _step(self, number: int, folder: str) -> Step:
        take = self._dataset.__getitem__
        if self._pack is not None:
            take = partial(PackItem, self._pack, decode=self._convert is not None)
        try:
            item = _called("the dataset", take, number)
        except BadMediaError as error:
            item = error
        return Step(number, f"item {number}", partial(self._prepared, item, folder))

    def _prepared(self, item: Any, folder: str) -> dict[str, Any]:
        if isinstance(item, BadMediaError):
            raise item
        of_a_pack = item if isinstance(item, PackItem) else None
        item = of_a_pack.values if of_a_pack else item
        record = self._as_record(_called("convert", self._convert, item) if self._convert else item)
        try:
            self._encoder.check_size(record)
        except ValueError as error:
            raise BadMediaError(str(error)) from error
        row = (
            of_a_pack.encoded(record, self._encoder, folder) if of_a_pack else self._encoder.encode_all(record, folder)
        )
        for name, field in self._fields.value_fields.items():
            try:
                if name not in row:
                    row[name] = field.validate(self._value(name, record[name]))
            except (ValueError, TypeError) as error:
                raise BadMediaError(f"{name!r} is {field}, and {error}") from error
        row = self._encoder.aligned(row)
        return of_a_pack.with_original_sizes(row) if of_a_pack else row

    def _as_record(self, item: Any) -> dict[str, Any]:
        """A tuple has the fields in the schema's order."""
        if not isinstance(item, Mapping):
            values = item if isinstance(item, tuple) or (isinstance(item, list) and len(self.schema) > 1) else [item]
            if len(values) != len(self.schema):
                raise BadMediaError(f"it has {len(values)} values for the fields {some_of(list(self.schema))}")
            item = dict(zip(self.schema, values, strict=True))
        if item.keys() != self.schema.keys():
            raise BadMediaError(
                f"it has {some_of(list(item), 20)}, and the schema has {some_of(list(self.schema), 20)}"
            )
        return {name: _as_given(value) if name in self._fields.media else value for name, value in item.items()}

    def _value(self, name: str, value: Any) -> Any:
        if name != "label" or self.schema[name] is not int or not self._classes or value is None:
            return value
        label = value if isinstance(value, str) else INT.validate(value).__index__()
        if label in self._renumbered:
            if self._may_be_relabelled:
                raise ValueError("the dataset and `classes` number the classes differently; let `convert` give names")
            return self._renumbered[label]
        number = self._classes.number_of(label)
        if number is None and label != -1:  # -1 is how Hugging Face marks a test set
            raise ValueError(f"the {len(self._classes.names)} classes do not include {value!r}")
        return number


def _for_a_pack(options: Options, pack: Pack) -> Options:
    if given := [name for name in ("apply_exif", "annotations", "background") if options.is_given(name)]:
        raise UsageError(f"{given[0]} is for files, and a pack's images are shown as it was built. Leave it out.")
    return options if options.schema is not None or options.convert else replace(options, schema=pack.schema)


def _as_given(value: Any) -> Any:
    """Hugging Face gives an image that it has not decoded as its bytes or its path."""
    if isinstance(value, Mapping) and value.keys() == {"bytes", "path"}:
        return value["path"] if value["bytes"] is None else value["bytes"]
    return value


def _called(what: str, function: Callable[[Any], Any], argument: Any) -> Any:
    """A lost server or a full disk says nothing about the item, and stops the build."""
    try:
        return function(argument)
    except Exception as error:
        if isinstance(error, MemoryError | ConnectionError | TimeoutError):
            raise
        if isinstance(error, OSError) and error.errno not in (None, errno.ENOENT, errno.EACCES, errno.EIO):
            raise
        raise BadMediaError(f"{what} raised {type(error).__name__}: {error}") from error


def _whole(dataset: Any) -> Any:
    """The dataset that a torch Subset is taken from."""
    return _whole(dataset.dataset) if hasattr(dataset, "dataset") and hasattr(dataset, "indices") else dataset


def _renumbered(own: Classes | None, given: Classes | None) -> dict[int | str, int]:
    """The given number for each of the dataset's, if they differ. Lists with no name in common agree in order."""
    if not own or not given or all(given.number_of(name) is None for name in own.names):
        return {}
    numbers = given.numbered(own.names, lambda at: "The dataset")
    return {} if numbers == list(map(given.number_of, range(len(numbers)))) else dict(enumerate(numbers))


def _own_classes(dataset: Any) -> Classes | None:
    dataset = _whole(dataset)
    features = getattr(dataset, "features", None)
    names = getattr(features.get("label"), "names", None) if isinstance(features, Mapping) else None
    names = names or getattr(dataset, "classes", None)
    is_list = isinstance(names, list | tuple) and names and all(isinstance(name, str) for name in names)
    return Classes(tuple(names or ()), tuple(range(len(names or ())))) if is_list else None


LAYOUT = Layout(
    "a Python dataset",
    lambda probe: None if probe.path is not None else f"the source is a {type(probe.src).__name__}",
    ("schema", "convert", *IMAGE_OPTIONS, *VIDEO_OPTIONS),
    DatasetSource,
)
