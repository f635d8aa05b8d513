"""What every build keeps about each record beside its fields, such as its position and its image's size."""

from collections.abc import Iterable

from packfmt.base.arrays import NDArray
from packfmt.format.layout import DISPLAY_ARRAYS, FRAME_ARRAYS
from packfmt.reading.selection import Selection


def metadata_of(selection: Selection, names: Iterable[str], numbers: NDArray) -> dict[str, NDArray]:
    """For those of the names that stand for metadata and for no field. `Pack.column` lists them."""
    found = {name: _attribute(selection, name, numbers) for name in names if name not in selection.schema}
    return {name: values for name, values in found.items() if values is not None}


def _attribute(selection: Selection, name: str, numbers: NDArray) -> NDArray | None:
    owner, _, attribute = name.rpartition(".")
    if attribute == "position" and not owner:
        return selection.metadata(numbers, lambda part: part.pack.positions(part.records))
    media = [field for field in selection.schema.media if owner in ("", field)]
    for field in media:
        if attribute in selection.schema.media[field].metadata_dtypes or attribute in DISPLAY_ARRAYS:
            return selection.media_metadata(numbers, field, attribute)
    videos = selection.videos(media)
    prefix, _, array = attribute.partition("_")
    if videos and prefix == "frame" and array in FRAME_ARRAYS:
        return selection.metadata(numbers, lambda part: part.pack.frame_metadata(videos[0], array, part.records))
    return None
