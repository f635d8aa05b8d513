"""The notes that a build finds only as it reads and writes. All others are known once the source is listed."""

from packfmt.writing.stale import STALE_REMEDY

WITHOUT_THE_CORE = (
    "This was built without the compiled core, so JPEGs have no seek tables and load more slowly. "
    "`packfmt merge` adds the tables where the core is installed."
)
SCALED_TO_8_BITS = (
    "Some grey pictures have 16 bits, and will load scaled to 8. "
    "To keep their values, build with --channels 1 --dtype uint16."
)


def is_late(note: str) -> bool:
    return note in (WITHOUT_THE_CORE, SCALED_TO_8_BITS) or note.endswith(STALE_REMEDY)
