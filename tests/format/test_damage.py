"""A damaged pack gives the right value or an error, and `repair` saves all that is sound."""

import contextlib
import errno
import json
import os
import random
import resource
import shutil
import signal
import struct
import subprocess
import sys
from pathlib import Path

import golden_data
import numpy as np
import pytest
import zstandard
from helpers import REPOSITORY, before_reads, command, damage_record, files_in, flip_bit, jpeg, number_pack
from xxhash import xxh3_64_hexdigest as xxh3

import packfmt
from packfmt.format.layout import Layout
from packfmt.format.rows import Group

pytestmark = pytest.mark.filterwarnings("ignore::packfmt.PackWarning")


@pytest.fixture
def small(tmp_path):
    schema = {"image": packfmt.Image(raw=(2, 2)), "text": str, "label": int}
    with packfmt.Writer(tmp_path / "p", schema, shard_size=1, shuffle=True) as writer:
        for n in range(3):
            writer.write({"image": golden_data.ramp(n, 2, 2, 3), "text": "ab" * 15, "label": n})
    return tmp_path / "p"


def check_reads(path, expected, damaged_file):
    """Each record has a shard of its own, so a damaged shard costs one record at most."""
    assert_damaged(path)
    sound = []
    with contextlib.suppress(packfmt.PackError):
        pack = packfmt.open(path)
        assert len(pack) == len(expected)
        for number, record in enumerate(expected):
            with contextlib.suppress(packfmt.CorruptError):
                assert pack.raw(number) == record
                sound.append(number)
    if damaged_file.startswith("shard-"):
        assert set(range(len(expected))) - set(sound) <= {int(damaged_file.split("-")[1])}


def assert_damaged(path):
    with contextlib.suppress(packfmt.CorruptError):
        assert not packfmt.verify(path).ok


def raw_records(path):
    pack = packfmt.open(path)
    return [pack.raw(number) for number in range(len(pack))]


@pytest.mark.slow
def test_a_flipped_bit_in_every_byte(small):
    expected = raw_records(small)
    for path in sorted(small.iterdir())[:3]:
        for offset in range(path.stat().st_size):
            flip_bit(path, offset, offset % 8)
            check_reads(small, expected, path.name)
            flip_bit(path, offset, offset % 8)
    assert packfmt.verify(small).ok


@pytest.mark.slow
def test_files_cut_at_every_length_or_extended(small):
    expected = raw_records(small)
    for path in sorted(small.iterdir())[:3]:
        whole = path.read_bytes()
        for data in (*(whole[:length] for length in range(len(whole))), whole + b"\0", whole * 2):
            path.write_bytes(data)
            check_reads(small, expected, path.name)
        path.write_bytes(whole)


def test_files_swapped_removed_or_replaced_by_pipes(small):
    expected, files = raw_records(small), files_in(small)
    for name, data in files.items():
        for other in (other for other in files.values() if other != data):
            (small / name).write_bytes(other)
            check_reads(small, expected, name)
        (small / name).unlink()
        check_reads(small, expected, name)
        os.mkfifo(small / name)
        with contextlib.suppress(packfmt.PackError):
            check_reads(small, expected, name)
        (small / name).unlink()
        (small / name).write_bytes(data)


def test_verify_names_exactly_the_damaged_records_and_repair_leaves_them_out(photo_pack, tmp_path):
    path = shutil.copytree(photo_pack.path, tmp_path / "p")
    for number in (7, 41):
        damage_record(path, number)
    before, report = files_in(path), json.loads(command("verify", path, "--json", status=1))
    assert [(loss["record"], loss["key"]) for loss in report["damaged_records"]] == [
        (n, photo_pack[n]["key"]) for n in (7, 41)
    ]
    assert photo_pack[41]["key"] in command("repair", path, tmp_path / "fixed", status=1)
    assert raw_records(tmp_path / "fixed") == [photo_pack.raw(n) for n in range(60) if n not in (7, 41)]
    assert (files_in(path), len(packfmt.open(tmp_path / "fixed").info()["skipped"])) == (before, 2)


@pytest.mark.parametrize("lost", [["index*"], ["manifest*"], ["index*", "manifest*"], []])
def test_repair_rebuilds_a_lost_index_manifest_or_footer(photo_pack, tmp_path, lost):
    path = shutil.copytree(photo_pack.path, tmp_path / "p")
    for pattern in lost:
        next(path.glob(pattern)).unlink()
    if lost:
        assert "packfmt repair" in command("info", path, status=1)
    else:
        flip_bit(shard := next(path.glob("shard*")), shard.stat().st_size - 30)
    command("verify", path, status=1)
    command("repair", path, tmp_path / "fixed")
    assert files_in(tmp_path / "fixed") == files_in(photo_pack.path)


def test_repair_counts_a_shard_lost_with_everything_that_described_it(tmp_path):
    expected = number_pack(tmp_path / "p", 100, shuffle=False, shard_size=5000).column("n").tolist()
    for pattern in ("index*", "manifest*", "shard-00001*"):
        next((tmp_path / "p").glob(pattern)).unlink()
    findings = packfmt.repair(tmp_path / "p", tmp_path / "fixed")
    lost = [loss["record"] for loss in findings.damaged_records]
    assert lost
    assert not findings.complete
    assert packfmt.open(tmp_path / "fixed").column("n").tolist() == [n for n in expected if n not in lost]


def test_a_bad_sector_costs_one_record(photo_pack, monkeypatch):
    first = min(Path(photo_pack.path).glob("shard-*")).stat().st_ino

    def failing(fd, offset, size):
        if os.fstat(fd).st_ino == first and offset <= 100 < offset + size:
            raise OSError(errno.EIO, "Input/output error")

    before_reads(monkeypatch, failing)
    assert [loss["record"] for loss in packfmt.verify(photo_pack.path).damaged_records] == [0]


def test_an_extract_that_runs_out_of_room_leaves_nothing_and_works_again(photos, photo_pack, tmp_path):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max(map(len, files_in(photos).values())) - 1, before[1]))
    try:
        with pytest.raises(packfmt.PackError, match="run the same command again"):
            packfmt.extract(photo_pack, tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert os.listdir(tmp_path) == []
    assert (packfmt.extract(photo_pack, tmp_path), files_in(tmp_path)) == (60, files_in(photos))


@pytest.mark.parametrize(("event", "nth"), [("open", 30), ("os.rename", 2)])
def test_a_killed_extract_works_again_and_spares_the_users_files(photos, photo_pack, tmp_path, event, nth):
    script = f"""
import itertools, os, sys, packfmt
count = itertools.count()
def hook(event, arguments):
    if event == {event!r} and str(arguments[0]).startswith({str(tmp_path)!r}) and next(count) == {nth}:
        os.kill(os.getpid(), 9)
sys.addaudithook(hook)
packfmt.extract({photo_pack.path!r}, {str(tmp_path)!r})
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    expected = files_in(photos)
    finished = {name: data for name, data in files_in(tmp_path).items() if ".partial/" not in name}
    assert (finished.items() <= expected.items(), len(finished)) == (True, 0 if event == "open" else 20)
    (mine := tmp_path / min({"cat", "dog", "eel"} - set(os.listdir(tmp_path)))).write_text("mine")
    command("extract", photo_pack.path, tmp_path, status=1)
    assert mine.read_text() == "mine"
    mine.unlink()
    assert (packfmt.extract(photo_pack, tmp_path), files_in(tmp_path)) == (60, expected)


def test_extract_writes_only_inside_its_folder(tmp_path):
    keys = ["../up.jpg", str(tmp_path / "absolute.jpg"), "a", "a/b.jpg", "a", "", "x\0y", "n" * 300, "records.jsonl"]
    with packfmt.Writer(tmp_path / "p", {"image": packfmt.Image(), "key": str, "score": float}) as writer:
        writer.write_batch({"image": list(map(jpeg, range(9))), "key": keys, "score": np.arange(9)})
    packfmt.extract(tmp_path / "p", tmp_path / "deep/out")
    assert (sorted(os.listdir(tmp_path)), os.listdir(tmp_path / "deep")) == (["deep", "p"], ["out"])
    rows = map(json.loads, (tmp_path / "deep/out/records.jsonl").read_text().splitlines())
    assert [(row["key"], (tmp_path / "deep/out" / row["image"]).read_bytes()) for row in rows] == [
        (key, jpeg(n)) for n, key in enumerate(keys)
    ]


def test_extract_gives_deep_long_and_repeated_keys_back(tmp_path, monkeypatch):
    keys = ["x/" * 1100 + "y.jpg", ("n" * 200 + "/") * 30 + "y.jpg", *["frame.jpg"] * 200]
    with packfmt.Writer(tmp_path / "p", {"image": packfmt.Image(), "key": str}) as writer:
        writer.write_batch({"image": [jpeg(0)] * len(keys), "key": keys})
    lstat, tried = os.lstat, []
    monkeypatch.setattr(os, "lstat", lambda path, **how: tried.append(path) or lstat(path, **how))
    packfmt.extract(tmp_path / "p", tmp_path / "out")
    monkeypatch.undo()
    rows = list(map(json.loads, (tmp_path / "out/records.jsonl").read_text().splitlines()))
    assert [row["key"] for row in rows] == keys
    assert [(tmp_path / "out" / path).read_bytes() for path in {row["image"] for row in rows}] == [jpeg(0)] * len(keys)
    assert len(tried) < 5 * len(keys)


def test_extract_gives_every_field_back(tmp_path):
    pack = packfmt.open(REPOSITORY / "tests/golden/v1.pack")
    packfmt.extract(pack.path, tmp_path)
    assert np.array_equal(np.load(tmp_path / "x.npy"), pack.column("x"))
    for number, row in enumerate(map(json.loads, (tmp_path / "records.jsonl").read_text().splitlines())):
        assert [data for _, data in sorted(files_in(tmp_path / row["video"]).items())] == pack.raw(number)["video"]
        assert (row["caption"], bytes.fromhex(row["blob"])) == (pack[number]["caption"], pack[number]["blob"])


def test_a_group_that_claims_a_huge_size_is_not_decompressed():
    bomb = zstandard.compress(bytes(65 << 20))
    with pytest.raises(ValueError, match="past the limit"):
        Group(Layout({"x": bytes}, ()), memoryview(bomb), 65 << 20, 1)


ODD_VALUES = [None, -1, 0, 1, 2**31, 2**64, 0.5, "", "x", "video", True, [], [None], [0, 0], {}, [2**40, 2**40, "0"]]


def mutated(value, chance):
    """The same JSON with one value replaced or removed."""
    if not isinstance(value, dict | list) or not value or chance.random() < 0.1:
        return chance.choice(ODD_VALUES)
    copy, key = value.copy(), chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if chance.random() < 0.1:
        del copy[key]
    else:
        copy[key] = mutated(value[key], chance)
    return copy


def forge(path, chance):
    """Change the index, a group or the manifest, and make all checksums fit, so that the parsers are reached."""
    manifest = json.loads((path / "manifest.json").read_text())
    index = next(path.glob("index*"))
    data = bytearray(index.read_bytes())
    start = len(data) - 24 - struct.unpack("<Q", data[-24:-16])[0]
    directory, choice = json.loads(data[start:-24]), chance.randrange(6)

    def array(name, dtype):
        offset, size, _ = directory["arrays"][name]
        return np.frombuffer(data, dtype, size // np.dtype(dtype).itemsize, offset)

    if choice < 3:
        values = array(chance.choice(list(directory["arrays"])), np.uint8)
        values[chance.randrange(len(values))] = chance.choice([0, 1, 127, 128, 255])
    elif choice == 3:
        owner, shard = chance.choice(["group", "group", "0", "2", "3"]), next(path.glob("shard-00000*"))
        offset, size = int(array(f"{owner}.offset", "<u8")[0]), int(array(f"{owner}.size", "<u4")[0])
        flip_bit(shard, offset + chance.randrange(size), chance.randrange(8))
        array(f"{owner}.checksum", "<u8")[0] = int(xxh3(shard.read_bytes()[offset : offset + size], offset), 16)
    for entry in directory["arrays"].values():
        entry[2] = xxh3(data[entry[0] : entry[0] + entry[1]], entry[0])
    text = json.dumps(
        {**directory, "arrays": mutated(directory["arrays"], chance)} if choice == 4 else directory
    ).encode()
    index.unlink()
    manifest["index"] = digest = xxh3(text, start)
    (path / f"index-{digest}.bin").write_bytes(
        data[:start] + text + struct.pack("<QQ", len(text), int(digest, 16)) + data[:8]
    )
    del manifest["packfmt"], manifest["checksum"]
    rest = json.dumps(mutated(manifest, chance) if choice == 5 else manifest)[1:].encode()
    (path / "manifest.json").write_bytes(f'{{"packfmt": 1, "checksum": "{xxh3(rest, 1)}",\n'.encode() + rest)


@pytest.mark.slow
@pytest.mark.parametrize("compress", ["zstd", "none"])
def test_forged_packs_raise_only_pack_errors(tmp_path, compress):
    with packfmt.Writer(
        tmp_path / "sound", golden_data.SCHEMA, compress=compress, shard_size=2500, shuffle=True
    ) as writer:
        for n in range(golden_data.COUNT):
            writer.write(golden_data.record(n))
    path, out, refused = tmp_path / "p", tmp_path / "out", 0
    uses = [
        lambda: list(packfmt.open(path)),
        lambda: packfmt.open(path).info(),
        lambda: packfmt.open(path).mmap("x")[:],
        lambda: list(packfmt.Loader(path, 3, clip=packfmt.Clip(2), crop=packfmt.Resize((3, 3)))),
        lambda: packfmt.repair(path, out),
        lambda: packfmt.merge([path], out),
        lambda: packfmt.extract(path, out),
    ]
    for seed in range(int(os.environ.get("PACKFMT_FUZZ_CASES", "120"))):
        shutil.rmtree(path, ignore_errors=True)
        forge(shutil.copytree(tmp_path / "sound", path), random.Random(seed))
        for use in uses:
            shutil.rmtree(out, ignore_errors=True)
            try:
                use()
            except packfmt.PackError:
                refused += 1
            except Exception as error:
                raise AssertionError(f"seed {seed}") from error
    assert refused > 100
