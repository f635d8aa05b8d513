"""Files with an array that has one label for each, in the order in which torchvision lists them."""

from packfmt.sources.arrays import read_label_array
from packfmt.sources.inference.classes import read_classes
from packfmt.sources.labels.folders import settle_labels
from packfmt.sources.media.items import Listing
from packfmt.sources.media.layout import media_layout
from packfmt.sources.probe import SourceProbe


def _label(listing: Listing, probe: SourceProbe) -> None:
    for item, label in zip(listing.items, read_label_array(probe, len(listing.items)).tolist(), strict=True):
        item.values["label"] = label
    listing.understood["labels"] = f"the array, in the order of the files, from {listing.items[0].key!r} on"
    settle_labels(listing, probe, read_classes(probe), listing.where, from_folders=False)


def _evidence(probe: SourceProbe) -> str | None:
    return "--labels is an array" if probe.options.labels is not None and not probe.label_text else None


LAYOUT = media_layout("files with an array of labels", _evidence, ("labels",), _label)
