"""Reading the packets of a video stream, and noticing when some are missing."""

from collections.abc import Iterator
from typing import Any

from packfmt.base.errors import BadMediaError
from packfmt.codecs.video.containers import NEW_COPY
from packfmt.codecs.video.pyav import import_av

LONGEST_GAP_SECONDS = 600
"""A longer step between two timestamps is a jump of the clock."""

_PACKETS_IN_A_JOIN = 1
_LONGEST_STEP_IN_FRAMES = 1.9  # in telecined video, a frame may last for one and a half


def sound_packets(container: Any, stream: Any, rate: float) -> Iterator[Any]:
    """Raises BadMediaError.

    A transport stream's counters jump where packets were lost, and also where whole recordings were joined. At a join
    a key frame follows, and the clock runs on without a gap or starts anew.
    """
    since_break, previous = None, None
    for packet in _packets(container, stream):
        if since_break is not None:
            if _are_frames_missing(previous, packet, rate):
                raise BadMediaError(f"it is a video with missing frames; {NEW_COPY}")
            since_break = None if packet.is_keyframe else since_break + 1
        if packet.is_corrupt and since_break is None:
            since_break = 0
        if since_break is not None:
            is_last = not packet.size
            if container.format.name != "mpegts" or since_break > _PACKETS_IN_A_JOIN or is_last:
                raise BadMediaError(f"it is a damaged or truncated video; {NEW_COPY}")
        previous = packet
        yield packet


def seconds_of(packet: Any, stamp: int) -> float:
    numerator, denominator = packet.time_base.as_integer_ratio()
    return float(stamp * numerator / denominator)


def _are_frames_missing(previous: Any, packet: Any, rate: float) -> bool:
    if previous.dts is None or packet.dts is None:
        return False
    return _LONGEST_STEP_IN_FRAMES / rate < seconds_of(packet, packet.dts - previous.dts) < LONGEST_GAP_SECONDS


def _packets(container: Any, stream: Any) -> Iterator[Any]:
    """All streams count towards the length in the header, since the sound may outlast the images."""
    end = 0.0
    for packet in container.demux():
        stamp = packet.dts if packet.pts is None else packet.pts
        if stamp is not None:
            end = max(end, seconds_of(packet, stamp + (packet.duration or 0)))
        if packet.stream.index == stream.index:
            yield packet
    flags = import_av().format.Flags
    is_estimate = container.format.flags & (flags.no_timestamps | flags.ts_discont).value
    stated = (container.duration or 0) / 1e6
    if not is_estimate and end + 1 < 0.8 * stated:
        raise BadMediaError(f"it ends after {end:.1f} of the {stated:.1f} seconds in its header; {NEW_COPY}")
