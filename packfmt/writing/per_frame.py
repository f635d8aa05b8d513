"""Keeping what is given for each frame in step with the frames that are stored."""

from typing import Any

from packfmt.base.errors import BadMediaError
from packfmt.codecs.video.frames import EncodedVideo

_SLACK = 2  # in frames; a header's length may be that of the sound


def has_source_frames(values: Any, video: EncodedVideo) -> bool:
    """Whether there is a value for each frame of the video's source, of which it may store only some."""
    if video.places is None or len(values) <= video.places.max():
        return False
    return abs(len(values) - video.source_frames) <= (0 if video.is_counted else _SLACK)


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
