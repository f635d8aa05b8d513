"""Field types, a codec and a store, added from outside as docs/architecture.md says."""

import zlib
from dataclasses import dataclass
from datetime import date

import numpy as np
import pytest
from helpers import distance, files_in, jpeg, run_python, synthetic_image

import packfmt
from packfmt.base.arrays import objects
from packfmt.codecs.image.encode import EncodedImage
from packfmt.codecs.image.given import given_pixels
from packfmt.codecs.registry import register_codec
from packfmt.codecs.render.reference import ReferenceCodec
from packfmt.fields import Annotation, ValueField, register_field
from packfmt.fields.annotation import Warped
from packfmt.reading import stored
from packfmt.storage.protocol import Device, ReadLimits, Storage


@register_field("centres", feature="centres")
class Centres(Annotation):
    """The x and y of each object."""

    row_shape = (2,)

    def warp_objects(self, rows, point_map):
        moved = point_map.apply(rows[:, None])[:, 0]
        return Warped(moved.astype(self.dtype), ((moved >= 0) & (moved < point_map.sides)).all(axis=1))


@register_field("subtitles", feature="subtitles")
@dataclass(frozen=True)
class Subtitles(ValueField):
    """A word, which may be given for each frame."""

    per_frame: bool = False

    def to_stored(self, value):
        if " " in value:
            raise ValueError("it needs one word")
        return value.encode()

    def load(self, values):
        return objects(map(bytes.decode, values))


@register_field("date", feature="date")
@dataclass(frozen=True)
class Date(ValueField):
    def to_stored(self, value):
        return value.isoformat().encode()

    def load(self, values):
        return objects(date.fromisoformat(text.decode()) for text in values)


class Deflated(ReferenceCodec):
    field_types = (packfmt.Image, packfmt.Video)

    def encode(self, value, encoding):
        pixels = given_pixels(value, encoding).pixels
        return EncodedImage(zlib.compress(pixels), pixels.shape[:2], pixels.shape[:2])

    def decode(self, image, out):
        out[...] = np.frombuffer(zlib.decompress(image.data), np.uint8).reshape(*image.size, 3)


register_codec("deflated", Deflated)


def dotted(x, y):
    pixels = np.zeros((40, 56, 3), np.uint8)
    pixels[y - 2 : y + 2, x - 2 : x + 2] = 255
    return pixels


def test_an_annotation_follows_resizing_and_crops(tmp_path):
    schema = {"image": packfmt.Image(), "centres": Centres(companions=["names"]), "names": packfmt.Json()}
    rows = [(dotted(x, 20), [(x, 20), (55, 39)], ["dot", "corner"]) for x in range(20, 36)]
    pack = packfmt.open(packfmt.build(rows, tmp_path / "p", schema=schema, max_side=28, quality=100, shuffle=False))
    assert (pack.schema, pack[0]["centres"].tolist()) == (schema, [[10, 10], [27.5, 19.5]])
    (batch,) = packfmt.Loader(pack, 16, crop=packfmt.RandomCrop((14, 20), flip=True))
    for image, centres, names in zip(batch["image"], batch["centres"], batch["names"], strict=True):
        x, y = centres[0].astype(int)
        assert (image[y, x, 0] > 150, len(names)) == (True, len(centres))
    assert ["dot"] in batch["names"]


def test_it_gets_the_check_for_a_forgotten_companion(tmp_path):
    with packfmt.Writer(tmp_path / "p", {"image": packfmt.Image(), "at": Centres(), "names": packfmt.Json()}) as writer:
        writer.write({"image": jpeg(0), "at": [(3, 3), (50, 30)], "names": ["a", "b"]})
    with pytest.raises(packfmt.UsageError, match=r"Centres\(companions=\['names'\]\)"):
        packfmt.Loader(tmp_path / "p", 1, crop=packfmt.CenterCrop(20))


def test_a_value_of_any_class_comes_back_from_every_reader_beside_nulls(tmp_path):
    days = [date(2001, 2, 3), None]
    with packfmt.Writer(tmp_path / "p", {"day": Date()}) as writer:
        writer.write_batch({"day": days})
    pack = packfmt.open(tmp_path / "p")
    (batch,) = packfmt.Loader(pack, 2, shuffle=False)
    assert [record["day"] for record in pack] == pack.column("day").tolist() == batch["day"] == days
    packfmt.extract(pack, tmp_path / "files")
    assert (b"2001-02-03" in files_in(tmp_path / "files")["records.jsonl"], packfmt.verify(pack).ok) == (True, True)


def test_a_field_follows_the_clip(tmp_path):
    with packfmt.Writer(tmp_path / "p", {"video": packfmt.Video(), "words": Subtitles(per_frame=True)}) as writer:
        writer.write({"video": [jpeg(0)] * 10, "words": list("0123456789")})
        with pytest.raises(packfmt.UsageError, match="in frame 0, it needs one word"):
            writer.write({"video": [jpeg(0)], "words": ["two words"]})
    pack = packfmt.open(tmp_path / "p")
    (batch,) = packfmt.Loader(pack, 4, clip=packfmt.Clip(3, stride=2, per_video=4))
    assert np.array_equal(np.array(batch["words"], int), batch["frame_index"])
    assert pack.read(0, frames=[7, 2])["words"] == ["7", "2"]


def test_a_codec_serves_writers_builds_and_every_reader(tmp_path):
    pixels = np.stack([synthetic_image(n) for n in range(6)])
    schema = {"image": packfmt.Image(codec="deflated"), "video": packfmt.Video(codec="deflated")}
    with packfmt.Writer(tmp_path / "written", schema) as writer:
        writer.write_batch({"image": pixels, "video": pixels[:, None]})
    packfmt.build([(image, image[None]) for image in pixels], tmp_path / "built", schema=schema, shuffle=False)
    pack = packfmt.open(packfmt.merge([tmp_path / "written", tmp_path / "built"], tmp_path / "p", shuffle=False))
    assert (pack.schema, pack.raw(8)["image"]) == (schema, zlib.compress(pixels[2]))
    (batch,) = packfmt.Loader(pack, 12, crop=packfmt.CenterCrop(20))
    expected = pixels[batch["index"] % 6, 10:30, 18:38]
    assert distance(batch["image"], expected) == distance(batch["video"][:, 0], expected) == 0


def test_a_reader_without_them_refuses_the_pack(tmp_path):
    with packfmt.Writer(
        tmp_path / "p", {"image": packfmt.Image(codec="deflated"), "words": Subtitles(per_frame=True)}
    ) as writer:
        writer.write({"image": synthetic_image(0), "words": ["a"]})
    script = "import sys, packfmt\ntry: packfmt.open(sys.argv[1])\nexcept packfmt.PackError as error: print(error)"
    assert "needs 'deflated', 'subtitles'" in run_python("-c", script, tmp_path / "p")


def test_a_field_names_only_a_codec_that_serves_it():
    for make in (lambda: packfmt.Mask(codec="deflated"), lambda: packfmt.Image(codec="h264")):
        with pytest.raises(packfmt.UsageError, match="must be registered first"):
            make()


class InMemory(Storage):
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

    def map(self, name, hold=False, editable=False):
        return np.frombuffer(self.files[name], np.uint8)


def test_a_store_needs_no_file_system(photo_pack, monkeypatch):
    monkeypatch.setattr(stored, "open_storage", lambda path, options: InMemory(files_in(photo_pack.path)))
    pack, crop = packfmt.open("nowhere"), packfmt.RandomResizedCrop(24)
    np.testing.assert_equal(list(pack), list(photo_pack))
    np.testing.assert_equal(*(list(packfmt.Loader(one, 8, crop=crop)) for one in (pack, photo_pack)))
    assert pack.path == "nowhere"
