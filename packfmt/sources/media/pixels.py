"""Looking into image files before a build: which pixels they hold, and whether tiles would load faster."""

from typing import IO

from packfmt.base.errors import UsageError
from packfmt.base.text import KIB, quoted
from packfmt.codecs.image.bands import UndecidedError
from packfmt.fields import Image, MediaField, Video
from packfmt.fields.pixels import TILES
from packfmt.sources.files.kinds import suffix_of
from packfmt.sources.inference.pixels import commonest, field_in
from packfmt.sources.media.items import Listing
from packfmt.sources.options import Options
from packfmt.sources.probe import SourceProbe

TILES_ADVICE = "With --codec tiles they keep their pixels, and load several times faster."

_FILES_TRIED = 15
_ALWAYS_8_BITS = ("jpg", "jpeg", "jpe", "jfif", "mpo", "webp", "gif", "bmp", "avif")
_SLOW_AND_LOSSLESS = ("png", "tif", "tiff")
_BYTES_THAT_MATTER = 100 * KIB


def primary_field(listing: Listing, probe: SourceProbe) -> MediaField:
    """For the items' own files. What the options leave open, most of the files decide, or the pack that they join."""
    options, base = probe.options, probe.base.get(listing.primary)
    field_type = Image if listing.kind == "images" else Video
    if isinstance(base, Image | Video):
        found = base
    elif listing.kind == "videos":
        found = Image()
    else:
        found = _field_in_files(listing, options)
    has_bands = found.codec == TILES
    # Ordinary files fit any dtype in three channels.
    channels = found.channels if has_bands or options.dtype is None else 3
    field = field_type(options.raw, channels=options.channels or channels, dtype=options.dtype or found.dtype)
    return field.with_codec(options.codec or (TILES if has_bands and not (options.raw or options.quality) else None))


def _field_in_files(listing: Listing, options: Options) -> Image:
    def field_of(file: IO[bytes]) -> Image | UndecidedError:
        try:
            return field_in(file.read(), options.channels, options.dtype)
        except UndecidedError as error:
            return error

    tried = listing.tree.sample((item.files[0] for item in listing.items), _FILES_TRIED)
    unclear = [one for one in tried if suffix_of(one.name) not in _ALWAYS_8_BITS]
    fields = [Image()] * (len(tried) - len(unclear))
    for entry, field in listing.tree.look_into(unclear, field_of).items():
        if isinstance(field, UndecidedError):
            raise UsageError(f"{quoted(f'{listing.tree.name}/{entry.name}')}: {field}.") from field
        fields.append(field)
    return commonest(fields) if fields else Image()


def tiles_notes(listing: Listing, field: MediaField, options: Options) -> list[str]:
    stay_as_they_are = not (field.raw or options.codec or options.max_side or options.short_side or options.quality)
    if not stay_as_they_are or field.codec == TILES:
        return []
    files = [item.files[0] for item in listing.items]
    slow = [one for one in files if one.size >= _BYTES_THAT_MATTER and suffix_of(one.name) in _SLOW_AND_LOSSLESS]
    if 2 * len(slow) <= len(files):
        return []
    return [f"Most images are large PNGs or TIFFs, which are decoded whole. {TILES_ADVICE}"]
