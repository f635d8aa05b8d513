"""The additions to the format that this release knows. spec.md says how readers and writers treat the others."""

KNOWN_FEATURES: set[str] = set()


def unknown_features(features: tuple[str, ...]) -> list[str]:
    return [name for name in features if name not in KNOWN_FEATURES]
