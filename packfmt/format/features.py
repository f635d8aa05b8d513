"""The additions to the format that this release knows. spec.md says how readers and writers treat the others."""

SEEK_TABLES = "seek_tables"
PIXEL_TYPES = "pixel_types"
COORDINATES = "coordinates"
H264 = "h264"
ORIENTATION = "orientation"
BACKGROUND = "background"
KNOWN_FEATURES = {SEEK_TABLES, PIXEL_TYPES, COORDINATES, H264, ORIENTATION, BACKGROUND}


def unknown_features(features: tuple[str, ...]) -> list[str]:
    return [name for name in features if name not in KNOWN_FEATURES]
