"""Where files lie on the disk, so that they can be read in one sweep of the head."""

import struct
import sys

from packfmt.storage.files import opened

if sys.platform == "linux":
    import fcntl

_FS_IOC_FIEMAP = 0xC020660B
_REQUEST = struct.Struct("=QQIIII")  # start, length, flags, extents found, extents wanted, reserved
_EXTENT = struct.Struct("=QQQ32x")  # logical start, physical start, length


def disk_address(path: str) -> int:
    """The address of a file's first byte, or 0 where the file system does not tell."""
    if sys.platform != "linux":
        return 0
    answer = bytearray(_REQUEST.pack(0, 2**64 - 1, 0, 0, 1, 0) + bytes(_EXTENT.size))
    try:
        with opened(path) as fd:
            fcntl.ioctl(fd, _FS_IOC_FIEMAP, answer)
    except OSError:
        return 0
    return int(_EXTENT.unpack_from(answer, _REQUEST.size)[1])
