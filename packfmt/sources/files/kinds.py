"""What a file is, by its name and by its first bytes: an image or a video, compressed, or in a foreign format."""

import bz2
import gzip
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable
from typing import IO, Any

import filetype
import zstandard

from packfmt.base.errors import PackError
from packfmt.base.text import quoted

IMAGE, VIDEO, OTHER = "image", "video", "other"
HEAD_BYTES = 512
LEFTOVER = "left behind by an operating system or a tool"
ARCHIVE_SUFFIX = re.compile(r"\.(zip|tar(\.(gz|bz2|xz|zst))?|tgz|tbz2|txz)$", re.I)

_IMAGES = "jpg jpeg jpe jfif png apng bmp gif webp tif tiff avif ppm pgm pbm jp2 jpx mpo heic heif jxl"
_VIDEOS = "mp4 m4v mov avi webm mkv mpg mpeg wmv flv ogv 3gp mts m2ts vob dv y4m ivf m2v h264 h265 hevc mjpeg mjpg"
# Cameras' raw files begin like a TIFF, and hold only a thumbnail that could be decoded.
_NEVER_MEDIA = "cr2 cr3 nef arw dng orf rw2 thm mka"
_SUFFIXES = dict.fromkeys(_IMAGES.split(), IMAGE) | dict.fromkeys(_VIDEOS.split(), VIDEO)
_SUFFIXES |= dict.fromkeys(_NEVER_MEDIA.split(), OTHER)
# filetype knows neither PNM nor transport streams, and takes any text that starts with "BM" for an image.
_BEYOND_FILETYPE = {IMAGE: rb"P[4-6]\s+[\d#]|BM....\0\0\0\0", VIDEO: rb"G@[\0\x11][\x10-\x3f]", OTHER: rb"BM"}
_LEFTOVER_FILE = re.compile(
    r"\._.*|\.ds_store|(eh)?thumbs\.db|desktop\.ini|icon\r|\.directory|\.git\w+|\.trashed-.*|.*:zone\.identifier|.*@syno\w+",
    re.I | re.S,
)
_LEFTOVER_FOLDER = re.compile(
    r"\..+|@eadir|@recycle|@recently-snapshot|@__thumb|#recycle|#snapshot|\$recycle\.bin|recycler|__macosx|__pycache__"
    r"|lost\+found|system volume information|network trash folder|temporary items",
    re.I | re.S,
)
_DAMAGED_STREAM = (gzip.BadGzipFile, EOFError, zlib.error, lzma.LZMAError, zstandard.ZstdError)
DAMAGE = (tarfile.TarError, zipfile.BadZipFile, *_DAMAGED_STREAM)

_READERS: dict[str | None, Callable[[Any], Any]] = {
    "gz": gzip.open,
    "bz2": bz2.open,
    "xz": lzma.open,
    "zst": lambda file: zstandard.ZstdDecompressor().stream_reader(file, read_across_frames=True, closefd=False),
}
_BY_PYTHON = (
    "Open it in Python, and give it to packfmt.build(dataset, dst, schema=...) or to a packfmt.Writer. "
    "The manual has a recipe under 'Other formats'."
)
_UNPACK = "Unpack it first."
_FORMATS = {
    "a spreadsheet": ("xlsx xls ods", "Save it as CSV."),
    "a 7-Zip or RAR archive": ("7z rar", _UNPACK),
    "an LZ4 file": ("lz4", _UNPACK),
    "TFRecord": ("tfrecord tfrecords tfrec", _BY_PYTHON),
    "HDF5": ("h5 hdf5 hdf nc", _BY_PYTHON),
    "LMDB": ("mdb lmdb", _BY_PYTHON),
    "RecordIO": ("rec", _BY_PYTHON),
    "another loader's format": ("beton ffcv mds array_record gulp", _BY_PYTHON),
    "Arrow": ("arrow feather", _BY_PYTHON),
    "a database or a table of its own kind": ("sqlite db avro orc lance", _BY_PYTHON),
    "a pickle or saved tensors": ("pkl pickle pt pth safetensors mat", _BY_PYTHON),
    "DICOM": ("dcm dicom", _BY_PYTHON),
    "a medical volume": ("nii nrrd mha", _BY_PYTHON),
    "OpenEXR or Radiance HDR": ("exr hdr", _BY_PYTHON),
    "a Photoshop document": ("psd", _BY_PYTHON),
    "a camera's raw image": ("cr2 cr3 nef arw dng orf rw2", _BY_PYTHON),
    "XML": ("xml", _BY_PYTHON),
}


def suffix_of(name: str) -> str:
    base = name.rpartition("/")[2]
    return base.rpartition(".")[2].lower() if "." in base else ""


def without_suffix(name: str) -> str:
    return name.rpartition(".")[0] if suffix_of(name) else name


def kind_by_name(name: str) -> str | None:
    """What a file claims to be, so that it is bad if it is not. None if its first bytes must tell."""
    return _SUFFIXES.get(suffix_of(name))


def kind_by_content(head: bytes) -> str:
    for kind, signature in _BEYOND_FILETYPE.items():
        if re.match(signature, head, re.S):
            return kind
    found = filetype.image_match(head) or filetype.video_match(head)
    return _SUFFIXES.get(found.extension, OTHER) if found else OTHER


def is_leftover(name: str, *, is_folder: bool) -> bool:
    return bool((_LEFTOVER_FOLDER if is_folder else _LEFTOVER_FILE).fullmatch(name))


def decompressed(file: IO[bytes]) -> IO[bytes]:
    """The file itself, if it is not compressed."""
    found = filetype.archive_match(file.read(HEAD_BYTES))
    file.seek(0)
    reader = _READERS.get(found and found.extension)
    return reader(file) if reader else file


def unread_format(name: str, head: bytes = b"") -> PackError | None:
    """The error for a file that is known to be in such a format. Shards may be numbered after their suffix."""
    plain = name.removesuffix(".gz")
    for suffix in (suffix_of(plain).partition("-")[0], filetype.guess_extension(head) if head else None):
        for format_name, (suffixes, way) in _FORMATS.items():
            if suffix in suffixes.split():
                return PackError(f"{quoted(name)} is {format_name}, which packfmt does not read. {way}")
    return None


def unknown_format(name: str) -> PackError:
    return PackError(
        f"{quoted(name)} is not a text file, nor an archive, a table or an array that packfmt reads. {_BY_PYTHON} "
        "For bare numbers, give --dtype and --shape; for text, --encoding."
    )
