"""The additions to the format that this release knows. spec.md says how readers and writers treat the others."""

from packfmt.fields.registry import field_features

SEEK_TABLES = "seek_tables"
ORIENTATION = "orientation"
BACKGROUND = "background"


def unknown_features(features: tuple[str, ...]) -> list[str]:
    known = {SEEK_TABLES, ORIENTATION, BACKGROUND, *field_features()}
    return [name for name in features if name not in known]
