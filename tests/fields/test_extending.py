"""A codec and a store, added as docs/architecture.md says."""

import numpy as np
import pytest
from helpers import files_in, synthetic_image

import packfmt
from packfmt.codecs import registry as table
from packfmt.codecs.image.encode import EncodedImage
from packfmt.codecs.render.reference import ReferenceCodec
from packfmt.format import features
from packfmt.reading import stored
from packfmt.storage.protocol import Device, ReadLimits, each_from_one_read


class Inverted(ReferenceCodec):
    feature = "inverted"

    def encode(self, value, encoding):
        return EncodedImage((~value).tobytes(), value.shape[:2], value.shape[:2])

    def decode(self, stored_image, out):
        out[...] = ~np.frombuffer(stored_image.data, np.uint8).reshape(*stored_image.size, 3)


def test_a_codec_serves_every_reader_and_names_its_feature(tmp_path, monkeypatch):
    pixels = np.stack([synthetic_image(n) for n in range(6)])
    with monkeypatch.context() as patch:
        patch.setitem(table.CODECS, "images", Inverted)
        patch.setattr(features, "KNOWN_FEATURES", {"inverted"})
        with packfmt.Writer(tmp_path / "p", {"image": packfmt.Image()}) as writer:
            writer.write_batch({"image": pixels})
        packfmt.merge([tmp_path / "p"], tmp_path / "merged", shuffle=False)
        pack = packfmt.open(tmp_path / "merged")
        assert (pack.raw(2)["image"], np.array_equal(pack[2]["image"], pixels[2])) == ((~pixels[2]).tobytes(), True)
        (batch,) = packfmt.Loader(pack, 6, crop=packfmt.CenterCrop(20))
        assert np.array_equal(batch["image"], pixels[batch["index"], 10:30, 18:38])
    for name in ("p", "merged"):
        with pytest.raises(packfmt.PackError, match="needs 'inverted'"):
            packfmt.open(tmp_path / name)


class InMemory:
    location, is_remote, limits = "nowhere", False, ReadLimits(request_bytes=1 << 14, merged_gap=0)

    def __init__(self, files):
        self.files = files

    def devices(self):
        return {self.device(None)}

    def device(self, read):
        return Device("memory", may_spin=False)

    def start_of(self, name, most):
        return self.map(name)[:most]

    def names(self):
        return list(self.files)

    def size(self, name):
        return len(self.files[name])

    def read(self, name, offset, size, keep=True):
        return memoryview(self.files[name])[offset : offset + size]

    read_each = each_from_one_read

    def cached(self, reads):
        return [False] * len(reads)

    def map(self, name, hold=False, editable=False):
        return np.frombuffer(self.files[name], np.uint8)


def test_a_store_needs_no_file_system(photo_pack, monkeypatch):
    monkeypatch.setattr(stored, "open_storage", lambda path, options: InMemory(files_in(photo_pack.path)))
    pack, crop = packfmt.open("nowhere"), packfmt.RandomResizedCrop(24)
    np.testing.assert_equal(list(pack), list(photo_pack))
    np.testing.assert_equal(*(list(packfmt.Loader(one, 8, crop=crop)) for one in (pack, photo_pack)))
    assert pack.path == "nowhere"
