"""The bytes: the golden pack, the reader written from spec.md, and how the format may grow."""

import io
import json
import re
import shutil

import golden_data
import numpy as np
import PIL.Image
import pytest
import spec_reader
from helpers import REPOSITORY, command, files_in, number_pack
from xxhash import xxh3_64_hexdigest

import packfmt

GOLDEN = REPOSITORY / "tests/golden/v1.pack"
EXPECTED = [golden_data.record(n) for n in range(golden_data.COUNT)]


def rewrite_manifest(path, change, version=1):
    document = json.loads((path / "manifest.json").read_text())
    del document["packfmt"], document["checksum"]
    change(document)
    rest = json.dumps(document)[1:].encode()
    first = f'{{"packfmt": {version}, "checksum": "{xxh3_64_hexdigest(rest, version)}",\n'
    (path / "manifest.json").write_bytes(first.encode() + rest)


def test_the_golden_pack_opens_whole():
    pack = packfmt.open(GOLDEN)
    assert (pack.schema, pack.classes) == (golden_data.SCHEMA, golden_data.CLASSES)
    np.testing.assert_equal([pack[n] for n in np.argsort(pack.column("position"))], EXPECTED)
    assert packfmt.verify(GOLDEN).ok


def test_the_golden_pack_keeps_its_order_and_crops():
    loader = packfmt.Loader(GOLDEN, 4, seed=5, crop=packfmt.RandomResizedCrop(2, flip=True), clip=packfmt.Clip(2))
    loader.load_state_dict(json.loads((GOLDEN.parent / "v1-state.json").read_text()))
    (batch,) = loader
    found = {name: batch[name].tolist() for name in ("index", "crop_box", "frame_index")}
    assert found == json.loads((GOLDEN.parent / "v1-batch.json").read_text())


def test_a_reader_written_from_the_spec_reads_the_golden_pack():
    def pixels(data):
        return np.asarray(PIL.Image.open(io.BytesIO(data)))

    records = sorted(spec_reader.read_pack(GOLDEN), key=lambda record: record["key"])
    for record in records:
        record |= {name: pixels(record[name]) for name in ("image", "mask")}
        record["video"] = np.stack(list(map(pixels, record["video"])))
        record["pixels"] = np.frombuffer(record["pixels"], np.uint8).reshape(2, 3, 3)
    np.testing.assert_equal(records, EXPECTED)


def test_that_reader_reads_what_is_written_today(tmp_path):
    with packfmt.Writer(tmp_path / "p", golden_data.SCHEMA, shard_size=2000) as writer:
        for record in EXPECTED:
            writer.write(record)
    pack = packfmt.open(tmp_path / "p")
    np.testing.assert_equal(spec_reader.read_pack(tmp_path / "p"), [pack.raw(n) for n in range(len(pack))])


def test_the_index_is_the_footers_joined(photo_pack):
    files = files_in(photo_pack.path)
    tables = {
        name: spec_reader.read_table(data, data[:8], name[-20:-4])[1]
        for name, data in sorted(files.items())
        if name.endswith(".bin")
    }
    index, *footers = tables.values()
    assert len(footers) > 1
    assert index == {name: b"".join(footer[name] for footer in footers) for name in footers[0]}


def test_the_example_in_the_spec_is_what_is_written(tmp_path, monkeypatch):
    spec = (REPOSITORY / "spec.md").read_text()
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", spec, re.S)[1], {})
    (shard,) = (tmp_path / "example.pack").glob("shard-*")
    lines = re.findall(r"^([0-9a-f]{4})  ((?:[0-9a-f]{2} )+)", spec, re.M)
    assert len(lines) > 8
    for offset, values in lines:
        assert shard.read_bytes()[int(offset, 16) :].startswith(bytes.fromhex(values)), offset
    assert shard.name in spec


def test_unknown_members_and_ignorable_features_are_ignored(tmp_path):
    path = shutil.copytree(GOLDEN, tmp_path / "p")
    rewrite_manifest(path, lambda document: document.update(ignorable_features=["thumbnails"], thumbnails=[1]))
    assert len(list(packfmt.open(path))) == golden_data.COUNT


@pytest.mark.parametrize("how", ["append", "merge", "repair"])
def test_a_writer_leaves_out_an_ignorable_feature_that_it_does_not_know(tmp_path, how):
    path = tmp_path / "p"
    np.save(tmp_path / "x.npy", np.arange(12).reshape(6, 2))
    packfmt.build(tmp_path / "x.npy", path)
    rewrite_manifest(path, lambda document: document.update(ignorable_features=["thumbnails"]))
    np.save(tmp_path / "y.npy", np.arange(8).reshape(4, 2))
    arguments = ("build", tmp_path / "y.npy", path, "--append") if how == "append" else (how, path, tmp_path / "q")
    new = path if how == "append" else tmp_path / "q"
    assert "'thumbnails', which this packfmt does not know" in command(*arguments)
    assert "thumbnails" not in (new / "manifest.json").read_text()
    assert (packfmt.verify(new).ok, len(packfmt.open(new))) == (True, 10 if how == "append" else 6)


@pytest.mark.parametrize(("version", "features", "message"), [(1, ["lz4"], "needs 'lz4'"), (2, [], "version 2")])
def test_what_a_newer_release_wrote_is_refused_by_name(tmp_path, version, features, message):
    path = shutil.copytree(GOLDEN, tmp_path / "p")
    rewrite_manifest(path, lambda document: document.update(required_features=features), version)
    with pytest.raises(packfmt.PackError, match=f"{message}.*Upgrade") as caught:
        packfmt.open(path)
    assert not isinstance(caught.value, packfmt.CorruptError)


@pytest.mark.parametrize(
    "change",
    [
        lambda document: document.update(index="../../etc/passwd"),
        lambda document: document["shards"][0].update(digest="../x"),
        lambda document: document.update(records=2**60),
        lambda document: document.update(report=json.loads("[" * 70 + "]" * 70)),
        lambda document: document["fields"][4].update(shape=[2**20, 2**20]),
        lambda document: document["fields"][4].update(dtype="object"),
    ],
)
def test_a_manifest_past_a_limit_or_leading_outside_is_refused(tmp_path, change):
    path = shutil.copytree(GOLDEN, tmp_path / "p")
    rewrite_manifest(path, change)
    with pytest.raises(packfmt.CorruptError, match="manifest"):
        packfmt.open(path)


def test_a_huge_manifest_is_refused_unread(tmp_path):
    number_pack(tmp_path / "p", 3)
    with open(tmp_path / "p/manifest.json", "r+b") as file:
        file.truncate(1 << 36)
    with pytest.raises(packfmt.CorruptError, match="larger than the limit"):
        packfmt.open(tmp_path / "p")


def test_offsets_beyond_4_gib(tmp_path, monkeypatch):
    from packfmt.writing.shards import ShardWriter

    start_shard = ShardWriter._start_shard

    def after_a_hole(self):
        file = start_shard(self)
        file.size = file._file.seek(5 << 30)
        return file

    monkeypatch.setattr(ShardWriter, "_start_shard", after_a_hole)
    pack = number_pack(tmp_path / "p", 50, shuffle=False, shard_size="8GiB")
    assert pack.column("n").tolist() == list(range(50))
