"""What a file is, by its name and by its first bytes."""

import re

import filetype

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
