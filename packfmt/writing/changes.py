"""Changing a pack's fields: which it will have, and publishing that."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace

from packfmt.base.errors import PackError, UsageError
from packfmt.base.text import quoted, some_of
from packfmt.fields import Declared, Schema
from packfmt.format.layout import COLUMN_GROUPS, Layout
from packfmt.format.manifest import ColumnGroup, Contents, Manifest
from packfmt.format.records import Records
from packfmt.reading.pack import Pack, open_pack
from packfmt.reading.selection import Selection
from packfmt.reading.stored import StoredPack, changed_since_opened
from packfmt.reading.whole import PackOrPath
from packfmt.writing.assembler import PackSettings
from packfmt.writing.shards import ShardWriter, write_index
from packfmt.writing.staging import Staging

_LABELS = ("label", "box_label")


class Change:
    """Fields that are `added`, perhaps in the place of others, and fields that are `dropped`.

    Making one raises if the pack cannot have it.
    """

    def __init__(
        self,
        pack: StoredPack,
        added: Mapping[str, Declared] | None = None,
        dropped: Collection[str] = (),
        *,
        may_replace: bool = False,
        classes: Sequence[str] | None = None,
    ) -> None:
        self._location, self._digest = pack.location, pack.digest
        self.added = None if added is None else Schema(added, is_part=True)
        old, new = pack.layout.schema, dict(self.added or ())
        if unknown := [name for name in dropped if name not in old]:
            raise UsageError(
                f"{quoted(pack.location)} has no field {some_of(unknown)}. It has {some_of(list(old), 20)}."
            )
        if (taken := [name for name in new if name in old]) and not may_replace:
            raise UsageError(
                f"{quoted(pack.location)} already has {some_of(taken)}. To replace the values, give --replace, which "
                "in Python is replace=True. Or choose another name."
            )
        self._gone = {*dropped, *taken}
        fields = {name: field for name, field in old.items() if name not in dropped}
        for name in fields.keys() & old.annotations.keys():
            fields[name] = old.annotations[name].without_companions(dropped)
        if not fields and not new:
            raise UsageError(f"A pack needs a field, and {quoted(pack.location)} would have none. Delete it instead.")
        self.schema = Schema({**fields, **new})
        self._kept = [name for name in self.schema if name not in new]
        self._followers = [n for n in self._kept if n in old.value_fields and old.value_fields[n].follows_the_image]
        if self._followers and self.schema.primary != old.primary:
            raise UsageError(f"{some_of(self._followers)} must lie on {old.primary!r}. Drop or replace them too.")
        has_labels = any(name in self.schema for name in _LABELS)
        if classes is not None and not has_labels:
            raise UsageError("classes names the values of the field 'label', and there is none. Leave it out.")
        has_lost_labels = not has_labels and any(name in old for name in _LABELS)
        self.classes = tuple(classes) if classes is not None else None if has_lost_labels else pack.contents.classes
        if classes is not None and not any(name in new for name in _LABELS):
            _check_renaming(pack, tuple(classes), may_replace)

    def empty_group(self) -> Contents:
        """Values of a fixed size stay uncompressed, so that they can be mapped."""
        assert self.added is not None
        compress = self._settings().compress
        features = tuple(sorted({*self.added.required_features(), COLUMN_GROUPS}))
        return Contents(Layout.choose(self.added, compress == "zstd"), compress=compress, required_features=features)

    @contextmanager
    def staged(self, *, is_field_writer: bool = False) -> Iterator[Staging]:
        with Staging(self._location, append=True, is_field_writer=is_field_writer) as staging:
            if staging.base is None or staging.base.digest != self._digest:
                raise changed_since_opened(self._location)
            if staging.journal and not staging.published_earlier():
                raise PackError(
                    f"{quoted(self._location)} has an unfinished build, whose work this change would spoil. "
                    f"Run that command again to finish it, or delete {quoted(staging.work)}."
                )
            staging.start(None)
            yield staging

    def publish(self, staging: Staging, slabs: Iterable[Records] = ()) -> None:
        """`slabs` have the added fields of all records, in order."""
        staging.publish(self._written(staging, slabs))

    def _settings(self) -> PackSettings:
        assert self.added is not None
        is_fixed = all(self.added.fixed_type(name) for name in self.added.value_fields)
        return PackSettings.choose(self.added, None, None, "1GiB", "none" if is_fixed else None)

    def _written(self, staging: Staging, slabs: Iterable[Records]) -> Manifest:
        pack = staging.base
        assert pack is not None
        first, *others = (
            replace(group, fields=tuple(name for name in group.fields if name not in self._gone))
            for group in pack.manifest.groups
        )
        groups = [first, *(group for group in others if group.fields)]
        if self.added:
            with closing(ShardWriter(staging.folder, self.empty_group(), self._settings().shard_size)) as writer:
                for records in slabs:
                    writer.add(records)
                written = write_index(staging.folder, writer.finish())
            groups.append(ColumnGroup(written.contents, written.index_digest, tuple(self.added)))
        contents = replace(pack.contents, classes=self.classes, report=self._report(pack.contents))
        as_built = Contents.from_json(pack.first.table.metadata, pack.location)
        is_as_built = (as_built.classes, as_built.report) == (contents.classes, contents.report)
        if is_as_built and len(groups) == 1 and as_built.layout.schema == self.schema:
            return Manifest(as_built, first.index_digest)
        manifest = write_index(staging.folder, contents.with_groups(self.schema, groups))
        self._check_alignment(pack, StoredPack(pack.storage, manifest, hold=False))
        return manifest

    def _report(self, old: Contents) -> dict[str, object]:
        report = dict(old.report)
        report["keep_as_is"] = [name for name in report.get("keep_as_is", []) if name not in self._gone]
        if self.classes != old.classes:
            report["class_ids"] = []
        return {name: value for name, value in report.items() if value or name not in ("keep_as_is", "class_ids")}

    def _check_alignment(self, old: StoredPack, new: StoredPack) -> None:
        """What stays must still fit an image or a video that takes another's place."""
        primary, clock = self.schema.primary or "", self.schema.clock or ""
        for name in self._kept:
            parts = [("frames", name, clock)] if self.schema[name].per_frame else []
            if name in self._followers:
                parts += [(side, primary, primary) for side in ("height", "width")]
            for part, before, after in parts:
                differs = old.media_array(before, part) != new.group_of[after].media_array(after, part)
                if differs.any():
                    raise UsageError(
                        f"In record {differs.argmax()}, {after!r} would differ in its {part} from what {name!r} "
                        f"describes. Give values that fit, or replace or drop {name!r} too."
                    )


def _check_renaming(pack: StoredPack, classes: tuple[str, ...], may_replace: bool) -> None:
    """For labels that stay as they are."""
    old = pack.contents.classes or ()
    if len(classes) < len(old) or (classes[: len(old)] != old and not may_replace):
        raise UsageError(
            f"classes would rename the {len(old)} classes of {quoted(pack.location)}, {some_of(old)}. "
            "Leave it out, or give a name for each and replace=True."
        )


def selection_to_change(pack: PackOrPath, job: str) -> Selection:
    """The records of one local pack."""
    if isinstance(pack, str | os.PathLike):  # if this held the pack, the files that it replaces would stay
        stored = StoredPack.open(pack, hold=False)
        pack = Pack(Selection((stored,), stored.contents.classes))
    selection = open_pack(pack).selection
    if len(selection.packs) > 1:
        raise UsageError(f"{job} takes one pack, and this is a concatenation. Give each, or join them with `merge`.")
    if selection.packs[0].storage.is_remote:
        raise UsageError("A pack in a store cannot be changed. Change a local copy, then `packfmt copy --overwrite`.")
    return selection


def as_it_is_now(pack: StoredPack, *, hold: bool = False) -> StoredPack:
    """Its fields may have been changed since it was opened, but not its records."""
    now = StoredPack.open(pack.location, hold=hold)
    if now.first.digest != pack.first.digest:
        raise changed_since_opened(pack.location)
    return now
