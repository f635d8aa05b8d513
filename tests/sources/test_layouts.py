"""What a build understands of folders and archives, and what it says about that."""

import io
import os
import re
import struct
import tarfile

import numpy as np
import pytest
import zstandard
from helpers import (
    built,
    by_key,
    class_folders,
    command,
    encoded,
    files_in,
    jpeg,
    moving_frames,
    synthetic_image,
    tar_of,
    video_file,
    write_files,
)

import packfmt
from packfmt.base.text import quoted
from packfmt.sources.options import Options
from packfmt.sources.registry import LAYOUTS

IDS = np.kron(np.uint8([[0, 3], [9, 7]]), np.ones((20, 28), np.uint8))


def png(seed):
    return encoded(synthetic_image(seed), "PNG")


def npy(array):
    np.save(file := io.BytesIO(), array)
    return file.getvalue()


def test_the_summary_says_what_was_understood(tmp_path):
    src = write_files(class_folders(tmp_path / "src", 6), {"cat/notes.txt": "x", "readme": "x"})
    write_files(tmp_path, {"l.csv": "path,kind\ncat/000.jpg,K\xe4tzchen\ndog/001.jpg,Hund\n".encode("cp1252")})
    assert packfmt.build(src, tmp_path / "a").understood == {
        "layout": "files without a label list, since the source is a folder",
        "record": "each image file",
        "labels": "the names of the top folders or archives",
        "unused": "1 without a suffix, 1 .txt",
    }
    output = command("build", src, tmp_path / "b", "--labels", tmp_path / "l.csv", "--label", "kind")
    for line in (
        "Layout +files with a label list",
        "Labels +the column 'kind'",
        "Text .*l.csv as cp1252",
        " 4: not named",
    ):
        assert re.search(line, output)


def test_a_layout_refuses_the_options_of_others(photos, tmp_path):
    taken = {name for layout in LAYOUTS for name in layout.options}
    assert taken <= set(vars(Options()))
    write_files(tmp_path, {"t.csv": "a\n1\n", "t.jsonl": '{"a": 1}', "x.npy": npy(np.ones(60))})
    for source, options, message in [
        (tmp_path / "t.csv", {"side_files": True}, "--side-files does not apply to a CSV table"),
        (tmp_path / "t.jsonl", {"max_side": 9}, "--max-side does not apply to a JSON table"),
        (tmp_path / "x.npy", {"max_side": 9}, "--max-side does not apply to an array"),
        (photos, {"labels": tmp_path / "x.npy", "group": True}, "--group does not apply"),
        (photos, {"schema": {"a": int}}, "schema does not apply"),
        (photos, {"label": "a"}, "describes a label list"),
        (photos, {"encoding": "gbk"}, "reads none"),
        (photos, {"encoding": "base64"}, "no text encoding"),
        (photos, {"side_files": True}, "Leave out --side-files"),
        (photos, {"mask_key": "a=b"}, "with {} for what they share"),
    ]:
        with pytest.raises(packfmt.UsageError, match=message):
            packfmt.build(source, tmp_path / "p", **options)


@pytest.mark.parametrize("kind", ["photos", "shrunk", "bursts", "videos", "table", "array"])
def test_a_dry_run_writes_nothing_and_comes_near_the_size(tmp_path, monkeypatch, kind):
    monkeypatch.setattr("packfmt.sources.text.file._ROWS_IN_A_GLANCE", 3000)
    rng = np.random.default_rng(0)
    files, source, options = {
        "photos": lambda: ([f"{n % 3}/{n}.jpg" for n in range(300)], "", {}),
        "shrunk": lambda: ({f"{n}.jpg": jpeg(n, 200, 200) for n in range(20)}, "", {"max_side": 80}),
        "bursts": lambda: ([f"{n % 2}/{n // 2}.jpg" for n in range(200)], "", {"kind": "frames"}),
        "videos": lambda: ({"v.mp4": video_file(moving_frames(0, 90, 64, 64))}, "", {"codec": "h264"}),
        "table": lambda: ({"t": "a,b\n" + "".join(f"{x:.6f},{x > 0}\n" for x in rng.normal(size=30_000))}, "t", {}),
        "array": lambda: ({"x": npy(rng.random((500, 30)))}, "x", {}),
    }[kind]()
    src = write_files(tmp_path / "src", files) / source
    before, forecast = files_in(tmp_path), packfmt.build(src, tmp_path / "p", dry_run=True, **options)
    assert (files_in(tmp_path), os.listdir(tmp_path)) == (before, ["src"])
    summary = packfmt.build(src, tmp_path / "p", shuffle=False, **options)
    pack = packfmt.open(summary)
    assert (forecast.schema, forecast.classes, forecast.understood) == (
        pack.schema,
        summary.classes,
        summary.understood,
    )
    assert (forecast.size, forecast.records) == (pytest.approx(summary.size, 0.3), pytest.approx(len(pack), 0.2))
    first = {name: value.shape[-3:-1] if name in ("image", "video") else value for name, value in pack[0].items()}
    np.testing.assert_equal(forecast.first_records[0], first)


def test_the_command_shows_a_dry_runs_first_records(photos, photo_pack):
    output = command("build", photos, photo_pack.path, "--dry-run")
    assert re.search(r"60 records in 3 classes, about 1\d\d.\d KiB, in about \d+ s", output)
    assert ("image: 48x40, label: 'cat', key: 'cat/000.jpg'" in output, "needs --overwrite" in output) == (True, True)


@pytest.mark.parametrize(
    ("parts", "fields"),
    [
        (["right.png", "left.png"], {"image": "left.png", "right.png": "right.png"}),
        (["aux.png", "rgb.png"], {"image": "rgb.png", "aux.png": "aux.png"}),
        (["png", "webp"], {"image": "webp", "png": "png"}),
        (["flow.png", "view.png"], {"image": "view.png", "flow.png": "flow.png"}),
        (["cam0.png", "cam1.png"], {"cam0.png": "cam0.png", "cam1.png": "cam1.png"}),
    ],
)
@pytest.mark.parametrize("in_folder", [False, True])
def test_images_that_share_a_key_are_one_record(tmp_path, parts, fields, in_folder):
    files = {f"s{n}.{part}": png(2 * n + at) for n in range(3) for at, part in enumerate(parts)}
    src = write_files(tmp_path / "src", files) if in_folder else tar_of(tmp_path / "s.tar", files)
    pack = built(src, tmp_path / "p", shuffle=False, side_files=in_folder)
    assert (len(pack), list(pack.schema)) == (3, [*fields, "key"])
    assert {name: pack.raw(1)[name] for name in fields} == {name: files[f"s1.{part}"] for name, part in fields.items()}


def test_depth_and_captions_beside_images_in_img2datasets_folders(tmp_path):
    depth, files = IDS.astype(np.uint16) * 3000, {"00000.parquet": "PAR1"}
    for key in ("00000/000000001", "00001/000010001"):
        files |= {
            f"{key}.jpg": jpeg(0),
            f"{key}.depth.png": encoded(depth, "PNG"),
            f"{key}.txt": "кот".encode("cp1251"),
        }
    pack = built(write_files(tmp_path / "src", files), tmp_path / "p", side_files=True, encoding="cp1251")
    assert (len(pack), pack.classes, pack[0]["txt"]) == (2, None, "кот")
    assert np.array_equal(pack[0]["depth.png"][..., 0], depth)
    assert "--side-files" in command("build", tmp_path / "src", tmp_path / "q", status=1)


@pytest.mark.parametrize(
    "names", [["cat.0.jpg", "cat.1.jpg", "dog.0.jpg", "dog.1.jpg"], [f"a.rf.x{n}.jpg" for n in range(20)]]
)
def test_numbered_or_hashed_names_stay_records_of_their_own(tmp_path, names):
    archive = tar_of(tmp_path / "a.tar", {name: jpeg(n) for n, name in enumerate(names)})
    assert sorted(by_key(built(archive, tmp_path / "p"))) == sorted(names)


def test_numbered_parts_are_one_video_with_kind_frames(tmp_path):
    files = {f"{key}.{n}.jpg": jpeg(at + n) for at, key in enumerate("ab") for n in (10, 9, 8)} | {
        "a.cls": b"4",
        "b.cls": b"5",
    }
    pack = built(tar_of(tmp_path / "a.tar", files), tmp_path / "p", kind="frames", shuffle=False)
    assert [pack.raw(n) for n in (0, 1)] == [
        {"video": [jpeg(at + n) for n in (8, 9, 10)], "label": 4 + at, "key": key} for at, key in enumerate("ab")
    ]


@pytest.mark.parametrize(
    ("names", "classes"),
    [
        (["cat", "dog"], ["cat", "dog"]),
        (["n01440764", "n01443537"], ["n01440764", "n01443537"]),
        (["cat/0", "dog/0"], ["cat", "dog"]),
        (["train-00007", "train-00008"], None),
    ],
)
def test_an_archives_name_is_a_class_unless_it_numbers_a_shard(tmp_path, names, classes):
    (tmp_path / "tars").mkdir()
    for at, name in enumerate(names):
        tar_of(tmp_path / f"tars/{name}.tar", {f"{at}_{n}.jpg": jpeg(9 * at + n) for n in range(2)})
    pack = built(tmp_path / "tars", tmp_path / "p", shuffle=False)
    assert (pack.classes, [record.get("label") for record in pack]) == (
        classes,
        [0, 0, 1, 1] if classes else [None] * 4,
    )


@pytest.mark.parametrize("inner", ["", "frames/"])
def test_an_archive_of_frames_is_one_video(tmp_path, inner):
    for video in (1, 2):
        tar_of(
            tmp_path / f"tars/P01_0{video}.tar", {f"{inner}f_{n}.jpg": jpeg(9 * video + n) for n in range(video + 1)}
        )
    pack = built(tmp_path / "tars", tmp_path / "p", kind="frames", shuffle=False)
    assert [pack.raw(n) for n in (0, 1)] == [
        {"video": [jpeg(9 * video + n) for n in range(video + 1)], "key": f"P01_0{video}"} for video in (1, 2)
    ]


@pytest.mark.parametrize(
    ("image", "mask", "options"),
    [
        ("i/t/{}_photo.png", "m/t/{}_fine_ids.png", {"masks": "m", "mask_key": "{}_photo={}_fine_ids"}),
        ("i/{}_photo.png", "i/{}_fine_ids.png", {"mask_key": "{}_photo={}_fine_ids"}),
        ("i/{}_sat.png", "i/{}.png", {"mask_key": "{}_sat={}"}),
        ("i/img_{}.jpg", "m/other/gt_{}.bmp", {"masks": "m", "mask_key": "img_{}=gt_{}"}),
        ("i/{}.tif", "i/{}_mask.tif", {"masks": "i"}),
        ("i/{}.jpg", "i/{}.gif", {"masks": "i"}),
        ("i/{}.png", "m/{}.npy", {"masks": "m"}),
        ("i/{}.jpg", "m/{}.webp", {"masks": "m"}),
        ("i/{}_x.jpg", "m/{}_x.png", {"masks": "m"}),
    ],
)
def test_masks_pair_by_key_in_any_lossless_format(tmp_path, monkeypatch, image, mask, options):
    def file_of(pixels, name):
        kind = {"jpg": "JPEG", "tif": "TIFF"}.get(suffix := name.rpartition(".")[2], suffix.upper())
        return npy(pixels) if kind == "NPY" else encoded(pixels, kind, lossless=True, optimize=False)

    files = {image.format(n): file_of(synthetic_image(n), image) for n in range(3)}
    files |= {mask.format(n): file_of(IDS + n, mask) for n in range(3)}
    files |= {mask.format(n).replace("ids", "instances"): png(n) for n in range(3) if "ids" in mask}
    monkeypatch.chdir(write_files(tmp_path, files))
    pack = built("i", "p", shuffle=False, classes=["t"] if "/t/" in image else None, **options)
    np.testing.assert_equal([record["mask"] for record in pack], [IDS + n for n in range(3)])


def test_masks_that_are_lossy_unpaired_or_unasked_for_get_a_message(tmp_path):
    src = write_files(tmp_path / "src", {"a.jpg": jpeg(0), "a_mask.webp": encoded(IDS, "WEBP")})
    assert "lossy WEBP" in command("build", src, tmp_path / "p", "--masks", src, status=1)
    assert "--mask-key '{}_image" in command("build", src, tmp_path / "q", "--mask-key", "{}={}_gt", status=1)
    assert "--mask-key" in command("build", src, tmp_path / "r", status=1)


def test_classes_without_labels_and_a_lone_class_get_advice(tmp_path):
    src = write_files(tmp_path / "val", ["images/a.jpg", "images/b.jpg"])
    with pytest.warns(packfmt.PackWarning, match="'images', which is their only class.*--labels"):
        packfmt.build(src, tmp_path / "p")
    with pytest.warns(packfmt.PackWarning, match="no record has a label.*--labels"):
        packfmt.build(src / "images", tmp_path / "q", classes=["ant", "bee"])


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.tfrecord-00000-of-00008", bytes(99), "TFRecord.*Writer"),
        ("a.h5", b"\x89HDF\r\n\x1a\n", "HDF5.*packfmt.build\\(dataset"),
        ("a", b"7z\xbc\xaf\x27\x1c" + bytes(99), "7-Zip.*Unpack"),
        ("lmdb/data.mdb", bytes(99), "LMDB.*Writer"),
        ("scans/1.dcm", bytes(99), "DICOM.*Writer"),
        ("a", bytes(range(256)), "not a text file.*Writer"),
        ("phone/1.heic", b"\0\0\0\x18ftypheic" + bytes(99), "HEIC.*convert it"),
        ("scan/1.jpg", jpeg(0).replace(b"\xff\xc0\x00\x11\x08", b"\xff\xc1\x00\x11\x0c"), "12 bits.*convert it"),
        ("web/1.jxl", b"\xff\x0a" + bytes(99), "JPEG XL.*convert it"),
    ],
)
def test_a_format_that_is_not_read_is_named_and_not_called_damaged(tmp_path, name, data, message):
    output = command("build", write_files(tmp_path, {name: data}) / name.partition("/")[0], tmp_path / "p", status=1)
    assert (bool(re.search(message, output)), "damaged" in output) == (True, False)


@pytest.mark.parametrize("skippable", [False, True])
def test_zstd_in_several_frames(photos, tmp_path, skippable):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as tar:
        tar.add(photos, ".")
    frames = [zstandard.compress(file.getvalue()[at : at + 5000]) for at in range(0, file.tell(), 5000)]
    data = b"".join(struct.pack("<III", 0x184D2A50, 4, len(f)) + f if skippable else f for f in frames)
    assert len(built(write_files(tmp_path, {"a.tar.zst": data}) / "a.tar.zst", tmp_path / "p")) == 60


def test_ranges_and_globs(tmp_path):
    for name in ("a08", "a09", "b08", "b09"):
        tar_of(tmp_path / f"s/{name}.tar", {f"{name}.jpg": jpeg(0), f"{name}.cls": b"1"})
    assert sorted(by_key(built(tmp_path / "s/{a,b}{08..09}.tar", tmp_path / "p"))) == [
        "a08.jpg",
        "a09.jpg",
        "b08.jpg",
        "b09.jpg",
    ]
    assert "a10.tar does not exist" in command("build", tmp_path / "s/a{08..99}.tar", tmp_path / "q", status=1)
    assert "more than 1,000,000" in command("build", tmp_path / "s/a{0..99999999999}.tar", tmp_path / "q", status=1)
    src = write_files(tmp_path / "src", ["a/b/1.jpg", "a/[2].jpg", "a/.3.png"])
    for pattern, keys in {"*.*g": 3, "a/**.jpg": 2, "*/*": 2, "[!1]*": 2}.items():
        assert len(built(src, tmp_path / "r", pattern=pattern, classes=["a"], overwrite=True)) == keys


@pytest.mark.filterwarnings("ignore:Many images are named after another")
def test_images_that_share_a_name_by_chance_stay_apart(tmp_path):
    names = ["St.Louis.jpg", "St.Ives.jpg", "Mr.Bean.jpg", "Mr.T.jpg"]
    files = {f"{folder}/{name}": jpeg(0) for folder in "ab" for name in names}
    assert sorted(by_key(built(tar_of(tmp_path / "s.tar", files), tmp_path / "p"))) == sorted(files)


@pytest.mark.parametrize("names", [["0", "1"], ["shard_aa", "shard_ab"]])
def test_archives_named_like_shards_are_classes_only_if_listed(tmp_path, names):
    for name in names:
        tar_of(tmp_path / f"s/{name}.tar", {f"of {name}.jpg": jpeg(0)})
    (tmp_path / "s/README").write_text("words")
    summary = packfmt.build(tmp_path / "s", tmp_path / "p")
    assert (summary.classes, summary.report["ignored"]) == (None, {"beside the archives": 1})
    assert "list them with --classes" in summary.understood["archives"]
    pack = built(tmp_path / "s", tmp_path / "q", classes=names[::-1], shuffle=False)
    assert pack.column("label").tolist() == [1, 0]


def test_a_dry_run_says_that_bad_files_would_fail_the_build(tmp_path):
    arguments = "build", write_files(tmp_path / "src", {"a.jpg": jpeg(0), "b.jpg": b"cut"}), tmp_path / "p", "--dry-run"
    assert ("would fail" in command(*arguments), "would fail" in command(*arguments, "--skip-bad")) == (True, False)


def test_a_label_list_among_its_images_is_not_called_unused(tmp_path):
    src = write_files(tmp_path / "src", {"a.jpg": jpeg(0), "list.csv": "path,x,y\na.jpg,1,2\n"})
    summary = packfmt.build(src, tmp_path / "p", labels=src / "list.csv")
    assert ("unused" in summary.understood, summary.report.get("ignored", {})) == (False, {})
    assert "--label chooses" in summary.understood["labels"]


@pytest.mark.parametrize("empty", ["src", "masks", "labels"])
def test_an_empty_path_is_named(photos, tmp_path, empty):
    """As a shell gives it for a variable that is not set."""
    with pytest.raises(packfmt.PackError, match=rf"^({quoted('')} does not exist|'': No such file)"):
        packfmt.build(**{"src": photos, "dst": tmp_path / "p", empty: ""})
