"""Formats that packfmt does not read, and the way in for each."""

import filetype

from packfmt.base.errors import PackError
from packfmt.base.text import quoted
from packfmt.sources.files.kinds import suffix_of

_BY_PYTHON = "Open it in Python, and give it to packfmt.build(dataset, dst, schema=...) or to a packfmt.Writer."
_UNPACK = "Unpack it first."
_FORMATS = {
    "a spreadsheet": ("xlsx xls ods", "Save it as CSV."),
    "a 7-Zip or RAR archive": ("7z rar", _UNPACK),
    "an LZ4 file": ("lz4", _UNPACK),
    "TFRecord": ("tfrecord tfrecords tfrec", _BY_PYTHON),
    "HDF5": ("h5 hdf5 hdf nc", _BY_PYTHON),
    "LMDB": ("mdb lmdb", _BY_PYTHON),
    "RecordIO": ("rec", _BY_PYTHON),
    "another loader's format": ("beton ffcv mds array_record gulp", _BY_PYTHON),
    "Arrow": ("arrow feather", _BY_PYTHON),
    "a database or a table of its own kind": ("sqlite db avro orc lance", _BY_PYTHON),
    "a pickle or saved tensors": ("pkl pickle pt pth safetensors mat", _BY_PYTHON),
    "DICOM": ("dcm dicom", _BY_PYTHON),
    "a medical volume": ("nii nrrd mha", _BY_PYTHON),
    "OpenEXR or Radiance HDR": ("exr hdr", _BY_PYTHON),
    "a Photoshop document": ("psd", _BY_PYTHON),
    "a camera's raw image": ("cr2 cr3 nef arw dng orf rw2", _BY_PYTHON),
    "XML": ("xml", _BY_PYTHON),
}


def unread_format(name: str, head: bytes = b"") -> PackError | None:
    """The error for a file that is known to be in such a format. Shards may be numbered after their suffix."""
    plain = name.removesuffix(".gz")
    for suffix in (suffix_of(plain).partition("-")[0], filetype.guess_extension(head) if head else None):
        for format_name, (suffixes, way) in _FORMATS.items():
            if suffix in suffixes.split():
                return PackError(f"{quoted(name)} is {format_name}, which packfmt does not read. {way}")
    return None


def unknown_format(name: str) -> PackError:
    return PackError(
        f"{quoted(name)} is not a text file, nor an archive, a table or an array that packfmt reads. {_BY_PYTHON} "
        "For bare numbers, give --dtype and --shape; for text, --encoding."
    )
