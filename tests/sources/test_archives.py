import io
import json
import shutil
import tarfile
import zipfile

import numpy as np
import pytest
import zstandard
from helpers import built, by_key, command, encoded, files_in, flip_bit, grey_frame, jpeg, tar_of, video_file

import packfmt


@pytest.mark.parametrize("kind", ["tar", "gztar", "bztar", "xztar", "zip", "zst"])
@pytest.mark.parametrize("wrapped", [False, True])
def test_an_archive_gives_the_pack_that_its_folder_gives(photos, tmp_path, kind, wrapped):
    where = (photos.parent, photos.name) if wrapped else (photos,)
    archive = shutil.move(
        shutil.make_archive(tmp_path / "a", kind.replace("zst", "tar"), *where), tmp_path / "no-suffix"
    )
    if kind == "zst":
        archive.write_bytes(zstandard.compress(archive.read_bytes()))
    packfmt.build(photos, tmp_path / "expected")
    packfmt.build(archive, tmp_path / "p", memory="64KiB")
    assert files_in(tmp_path / "p") == files_in(tmp_path / "expected")


@pytest.mark.posix
def test_a_folder_inside_an_archive(tmp_path):
    names = ["data/train/cat/1.jpg", "data/train/dog/1.jpg", "data/test/cat/2.jpg", "__MACOSX/data/train/._1.jpg"]
    archive = tar_of(tmp_path / "a.tar.gz", {name: jpeg(n) for n, name in enumerate(names)})
    assert f"a.tar.gz/train {tmp_path / 'p'}" in command("build", archive, tmp_path / "p", status=1)
    assert "'data/test', 'data/train'" in command("build", archive / "val", tmp_path / "p", status=1)
    for inside in ("train", "data/train"):
        assert sorted(by_key(built(archive / inside, tmp_path / "p", overwrite=True))) == ["cat/1.jpg", "dog/1.jpg"]


def test_frames_and_videos_from_archives(tmp_path):
    archive = tar_of(tmp_path / "a.tar.gz", {f"{v}/{n}.jpg": jpeg(10 * v + n) for n in (2, 0, 1) for v in (1, 2)})
    pack = built(archive, tmp_path / "p", kind="frames", shuffle=False)
    assert [pack.raw(v - 1)["video"] for v in (1, 2)] == [[jpeg(10 * v + n) for n in range(3)] for v in (1, 2)]
    archive = tar_of(tmp_path / "v.tar", {"a.mp4": video_file([grey_frame(0)] * 4), "a.cls": b"3"})
    assert [(len(record["video"]), record["label"]) for record in built(archive, tmp_path / "v")] == [(4, 3)]


@pytest.mark.parametrize("stem", ["{}", "img.v1.{}"])
@pytest.mark.parametrize("source", ["shards", "shards/{0..1}.tar", "shards/*.tar"])
def test_webdataset_shards_with_side_files(tmp_path, stem, source):
    def sample(n):
        array = io.BytesIO()
        np.save(array, np.arange(n, dtype=np.int16))
        parts = {
            "jpg": jpeg(n),
            "cls": b"%d\n" % (n % 3),
            "json": json.dumps({"n": n}).encode(),
            "npy": array.getvalue(),
        }
        return {
            f"{stem.format(n)}.{suffix}": data
            for suffix, data in (parts | {"txt": "é".encode()} if n else parts).items()
        }

    for shard in range(2):
        tar_of(
            tmp_path / f"shards/{shard}.tar",
            {name: data for n in range(4) for name, data in sample(4 * shard + n).items()},
        )
    pack = built(tmp_path / source, tmp_path / "p", shuffle=False)
    expected = [
        {
            "image": jpeg(n),
            "label": n % 3,
            "json": {"n": n},
            "npy": np.arange(n),
            "txt": "é" if n else None,
            "key": f"{stem.format(n)}.jpg",
        }
        for n in range(8)
    ]
    np.testing.assert_equal([pack.raw(n) for n in range(8)], expected)


def test_a_webdataset_mask_is_a_mask(tmp_path):
    ids = np.full((40, 56), 9, np.uint8)
    archive = tar_of(
        tmp_path / "a.tar",
        {
            f"{n}.{suffix}": data
            for n in range(3)
            for suffix, data in (("jpg", jpeg(n)), ("seg.png", encoded(ids, "PNG")))
        },
    )
    assert np.array_equal(built(archive, tmp_path / "p")[0]["seg.png"], ids)


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz"])
def test_an_archive_that_is_cut_short_is_refused(tmp_path, name):
    archive = tar_of(tmp_path / name, {f"{n}.jpg": jpeg(n).ljust(2048, b"\0") for n in range(4)})
    whole = archive.read_bytes()
    for length in (5, 700, 2560, len(whole) // 3, *([len(whole) - 5] if name.endswith("gz") else [])):
        archive.write_bytes(whole[:length])
        assert "not a sound archive" in command("build", archive, tmp_path / "p", status=1)


def test_a_damaged_member_of_a_zip_is_a_bad_file(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for n in range(2):
            archive.writestr(f"{n}.jpg", jpeg(n))
    flip_bit(tmp_path / "a.zip", 900)
    assert "0.jpg: it cannot be unpacked" in command("build", tmp_path / "a.zip", tmp_path / "p", status=1)


def test_links_in_a_tar_lead_only_to_its_own_members(tmp_path):
    (tmp_path / "secret.jpg").write_bytes(jpeg(9))
    with tarfile.open(tar_of(tmp_path / "a.tar", {"a.jpg": jpeg(0)}), "a") as tar:
        for name, kind, target in (
            ("b.jpg", tarfile.LNKTYPE, "a.jpg"),
            ("c.jpg", tarfile.SYMTYPE, str(tmp_path / "secret.jpg")),
        ):
            link = tarfile.TarInfo(name)
            link.type, link.linkname = kind, target
            tar.addfile(link)
    pack = built(tmp_path / "a.tar", tmp_path / "p", skip_bad=True)
    assert [pack.raw(n)["image"] for n in range(len(pack))] == [jpeg(0)] * 2
