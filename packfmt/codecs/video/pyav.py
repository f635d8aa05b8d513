"""PyAV, which is an extra and takes long to import."""

from typing import Any

from packfmt.base.errors import needs_extra


def import_av() -> Any:
    with needs_extra("video", "av"):
        import av
    return av
