"""The additions to the format that this release knows. spec.md says how readers and writers treat the others."""

SEEK_TABLES = "seek_tables"
KNOWN_FEATURES = {SEEK_TABLES}


def unknown_features(features: tuple[str, ...]) -> list[str]:
    return [name for name in features if name not in KNOWN_FEATURES]
