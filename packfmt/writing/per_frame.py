"""Keeping what is given for each frame in step with the frames that are stored."""

from collections.abc import Mapping, Sized
from typing import Any

from packfmt.base.errors import BadMediaError
from packfmt.codecs.video.frames import EncodedVideo, check_frame_count
from packfmt.fields import Schema

_SLACK = 2  # in frames; a header's length may be that of the sound


def has_source_frames(values: Any, video: EncodedVideo) -> bool:
    """Whether there is a value for each frame of the video's source, of which it may store only some."""
    if video.places is None or len(values) <= video.places.max():
        return False
    return abs(len(values) - video.source_frames) <= (0 if video.is_counted else _SLACK)


def follows_the_source(frames: Any, video: EncodedVideo) -> bool:
    """For a further video, which may also have a time of its own. Its length tells which it is meant to have."""
    if video.places is None or not isinstance(frames, Sized):
        return False
    return abs(len(frames) - video.source_frames) < abs(len(frames) - len(video.frames)) or has_source_frames(
        frames, video
    )


def of_stored_frames(values: Any, video: EncodedVideo) -> Any:
    """From a value for each frame of the source, or for each stored one. Raises BadMediaError."""
    if has_source_frames(values, video):
        assert video.places is not None
        return values[video.places] if hasattr(values, "shape") else [values[at] for at in video.places.tolist()]
    if len(values) != len(video.frames):
        count, stored = video.source_frames or len(video.frames), len(video.frames)
        some = "" if count == stored else f", of which {stored:,} are stored"
        raise BadMediaError(f"it has {len(values):,} frames, and the video has {count:,}{some}")
    return values


def series_of(schema: Schema, row: Mapping[str, Any]) -> dict[str, Any]:
    """With a value for each stored frame."""
    if not schema.series:
        return {}
    video, series = row.get(schema.clock or ""), {name: row.get(name) for name in schema.series}
    given = [values for values in series.values() if values is not None]
    count = len(video.frames) if isinstance(video, EncodedVideo) else len(given[0]) if given else 0
    if not count:
        raise BadMediaError("it has no frames")
    check_frame_count(count)
    for name, values in series.items():
        field = schema.value_fields[name]
        try:
            if values is None and field.fixed:
                raise BadMediaError("it is missing, and needs a value for each frame")
            if values is None:
                series[name] = [field.validate_one(None)] * count
            elif isinstance(video, EncodedVideo):
                series[name] = of_stored_frames(values, video)
            elif len(values) != count:
                raise BadMediaError(f"it has {len(values):,} frames, and {schema.clock!r} has {count:,}")
        except BadMediaError as error:
            raise BadMediaError(f"{name!r} is per frame, but {error}") from error
    return series
