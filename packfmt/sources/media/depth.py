"""Looking into some of a source's images before a build: do they have 16 bits?"""

import errno

from packfmt.base.errors import BadMediaError, UsageError
from packfmt.base.limits import MAX_VALUE_BYTES
from packfmt.base.text import quoted
from packfmt.fields import Image, Video
from packfmt.sources.files.kinds import suffix_of
from packfmt.sources.files.tree import Entry, Tree
from packfmt.sources.inference.media import image_field
from packfmt.sources.media.items import Listing
from packfmt.sources.probe import SourceProbe
from packfmt.storage.files import with_retries

_FILES_TRIED = 15
_ALWAYS_8_BITS = ("jpg", "jpeg", "jpe", "jfif", "mpo", "webp", "gif", "bmp", "avif")


def first_field(listing: Listing, probe: SourceProbe) -> Image | Video:
    """For the items' own files. Unless --dtype says otherwise, most of them decide, or the pack that they join."""
    options, base = probe.options, probe.base.get(listing.primary)
    usual = options.image if listing.kind == "images" else options.video
    if options.dtype is not None or listing.kind == "videos":
        return usual
    deep = base if isinstance(base, Image) else _16_bit_field(listing)
    if deep is None or deep.dtype != "uint16":
        return usual
    if listing.kind == "frames":
        raise UsageError(
            f"The frames in {quoted(listing.tree.name)} have 16 bits, and video holds only 8. To keep their values, "
            "pack them as images, with --kind images. To have them scaled, give --dtype uint8."
        )
    return Image(options.raw, channels=options.channels or deep.channels, dtype="uint16")


def _16_bit_field(listing: Listing) -> Image | None:
    tried = listing.tree.sample([item.files[0] for item in listing.items if item.files], _FILES_TRIED)
    deep = [field for field in (_field_of(listing.tree, entry) for entry in tried) if field.dtype == "uint16"]
    return max(deep, key=lambda field: field.channels) if 2 * len(deep) > len(tried) else None


def _field_of(tree: Tree, entry: Entry) -> Image:
    """The build will name a file that cannot be read."""
    if suffix_of(entry.name) in _ALWAYS_8_BITS or entry.size > MAX_VALUE_BYTES:
        return Image()
    try:
        field = image_field("", with_retries(lambda: tree.read(entry)))
    except BadMediaError:
        return Image()
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.EACCES, errno.EIO):
            raise
        return Image()
    assert isinstance(field, Image)
    return field
