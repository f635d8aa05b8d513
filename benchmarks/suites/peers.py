NAMES = {
    "packfmt": "packfmt",
    "imagefolder": "torchvision ImageFolder",
    "dali_files": "DALI file reader",
    "dali_tars": "DALI tar reader",
    "webdataset": "WebDataset",
    "litdata": "LitData",
    "mosaic": "Mosaic Streaming",
    "arrayrecord": "ArrayRecord",
    "gulpio": "GulpIO2",
    "ffcv": "FFCV",
    "spdl": "SPDL",
    "turboloader": "TurboLoader",
    "ferroload": "ferroload",
}


def photos_for(bench, reader):
    """The original photos, in a reader's format."""
    if reader in ("imagefolder", "dali_files", "spdl"):
        return bench.photos
    return bench.pack(bench.photos, kind="images") if reader == "packfmt" else bench.written_by(reader, bench.photos)
