"""Noticing a damaged video file, by its container's lengths and checksums and by gaps among its packets.

FFmpeg reads what there is of a truncated file, and skips a damaged page or cluster with its frames, without complaint.
"""

import os
import struct
import zlib
from collections.abc import Iterator
from typing import IO, Any

from packfmt.base.errors import BadMediaError
from packfmt.base.text import MIB
from packfmt.codecs.libraries import import_av

NEW_COPY = "replace it with a sound copy, or re-encode what is left of it with ffmpeg"

_SEGMENT, _CLUSTER, _CRC = b"\x18\x53\x80\x67", b"\x1f\x43\xb6\x75", b"\xbf"
_ASF_HEADER = bytes.fromhex("3026b2758e66cf11a6d900aa0062ce6c")
_ASF_PROPERTIES = bytes.fromhex("a1dcab8c47a9cf118ee400c00c205365")
_OGG_HEADER_BYTES = 27
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
LONGEST_GAP_SECONDS = 600
"""A longer step between two timestamps is a jump of the clock."""

_PACKETS_IN_A_JOIN = 1
_LONGEST_STEP_IN_FRAMES = 1.9  # in telecined video, a frame may last for one and a half


def check_container(file: IO[bytes]) -> None:
    """Raises BadMediaError. Leaves the file at its start."""
    size = file.seek(0, os.SEEK_END)
    head = _read(file, 0, 12)
    if head.startswith(b"\x1a\x45\xdf\xa3"):
        _check_matroska(file, size)
    elif head.startswith(b"OggS"):
        _check_ogg(file, size)
    elif head.startswith(b"RIFF") and head.endswith(b"AVI "):
        _check_avi(file, size)
    elif head == _ASF_HEADER[:12]:
        _check_asf(file, size)
    elif head[4:8] in (b"ftyp", b"moov"):
        _check_mp4(file, size)
    file.seek(0)


def _read(file: IO[bytes], at: int, count: int) -> bytes:
    file.seek(at)
    return file.read(count)


def _check_end(end: int, size: int) -> None:
    if end > size:
        raise BadMediaError(f"it is a truncated video, with {size:,} of at least {end:,} bytes; {NEW_COPY}")


def _damage(at: int) -> BadMediaError:
    return BadMediaError(f"it is a damaged video, from about byte {at:,} on; {NEW_COPY}")


def _check_mp4(file: IO[bytes], size: int) -> None:
    at = 0
    while at + 16 <= size:
        length, name, long_length = struct.unpack(">I4sQ", _read(file, at, 16))
        length = long_length if length == 1 else length
        if length < 8:  # it runs to the end of the file
            return
        at += length
        if name in (b"mdat", b"moof"):  # cameras append data of their own, which are no boxes
            _check_end(at, size)


def _check_avi(file: IO[bytes], size: int) -> None:
    """A long file has several RIFF chunks."""
    at = 0
    while at + 8 <= size:
        name, length = struct.unpack("<4sI", _read(file, at, 8))
        if name != b"RIFF" or length == 0xFFFFFFFF:  # a live recording does not know its length
            return
        _check_end(at + length, size)  # without the chunk's header, which some writers count twice
        at += 8 + length + length % 2


def _check_asf(file: IO[bytes], size: int) -> None:
    at = 30
    while at + 92 <= size:
        name, length, file_size, flags = struct.unpack("<16sQ16xQ40xI", _read(file, at, 92))
        is_live = flags & 1
        if name == _ASF_PROPERTIES and not is_live:
            _check_end(file_size, size)
        if name == _ASF_PROPERTIES or length < 24:
            return
        at += length


def _check_ogg(file: IO[bytes], size: int) -> None:
    at, next_page = 0, dict[int, int]()
    while at < size:
        header = _read(file, at, _OGG_HEADER_BYTES)
        if not header.startswith(b"OggS"):
            if next_page:
                raise _damage(at)
            return  # all streams have ended, and a tag follows
        _check_end(at + _OGG_HEADER_BYTES, size)
        flags, stream, number, checksum, segments = struct.unpack("<5xB8xIIIB", header)
        lengths = file.read(segments)
        end = at + _OGG_HEADER_BYTES + segments + sum(lengths)
        _check_end(end, size)
        page = header[:22] + bytes(4) + header[26:] + lengths + file.read(sum(lengths))
        if _ogg_checksum(page) != checksum or number != next_page.pop(stream, number):
            raise _damage(at)
        is_last = flags & 4
        if not is_last:
            next_page[stream] = number + 1
        at = end


def _ogg_checksum(page: bytes) -> int:
    """It is zlib's CRC with the bits in the other order, and without the inversions at its start and end."""
    mirrored = zlib.crc32(page.translate(_REVERSED_BITS), 0xFFFFFFFF) ^ 0xFFFFFFFF
    return int(f"{mirrored:032b}"[::-1], 2)


def _check_matroska(file: IO[bytes], size: int) -> None:
    """Each element must end within its parent. A live recording has no length, and may stop anywhere."""
    at = 0
    segment_end: int | None = None
    cluster_end = 0
    while at < (segment_end or size - 12):
        name, start, length = _matroska_element(file, at)
        if length is None:
            at = start
            continue
        end, is_in_cluster = start + length, at < cluster_end
        if name == _SEGMENT:
            _check_end(end, size)
            segment_end = end
        elif end > size and segment_end is None:
            return
        elif end > (cluster_end if is_in_cluster else segment_end or size):
            raise _damage(at)
        elif name == _CLUSTER:
            cluster_end = end
        elif name == _CRC and is_in_cluster and _read(file, start, 4) != _crc_up_to(file, cluster_end):
            raise _damage(at)
        at = start if name in (_SEGMENT, _CLUSTER) else end


def _matroska_element(file: IO[bytes], at: int) -> tuple[bytes, int, int | None]:
    """Its name, where its contents start, and their length if it states one."""
    header = _read(file, at, 12).ljust(12, b"\0")
    name_bytes = 9 - header[0].bit_length()
    length_bytes = 9 - header[name_bytes].bit_length()
    if name_bytes > 4 or length_bytes > 8:
        raise _damage(at)
    unknown = (1 << 7 * length_bytes) - 1
    length = int.from_bytes(header[name_bytes : name_bytes + length_bytes], "big") & unknown
    return header[:name_bytes], at + name_bytes + length_bytes, None if length == unknown else length


def _crc_up_to(file: IO[bytes], end: int) -> bytes:
    crc = 0
    for at in range(file.tell(), end, MIB):
        crc = zlib.crc32(file.read(min(MIB, end - at)), crc)
    return crc.to_bytes(4, "little")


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
    time_base = packet.time_base
    return float(stamp * time_base.numerator / time_base.denominator)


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
