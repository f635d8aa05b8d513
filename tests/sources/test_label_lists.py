import json
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import built, by_key, command, files_in, grey_frame, video_file, write_files

import packfmt

FILES = ["a/one.jpg", "a/my twö, too.jpg", "b/three.jpg", "b/unlisted.jpg"]
EXPECTED = {"a/one.jpg": 1, "a/my twö, too.jpg": 0, "b/three.jpg": 1}
CSV = 'path,label\na/one.jpg,dog\n"a/my twö, too.jpg",cat\nb/three.jpg,dog\n'
NAMES = dict(zip(FILES, ["dog", "cat", "dog"], strict=False))


@pytest.fixture
def build(tmp_path):
    def run(text, files=FILES, class_list=None, **options):
        write_files(tmp_path / "src", files)
        write_files(tmp_path, {"list": text, "classes": class_list or ""})
        options |= {"classes": tmp_path / "classes"} if class_list else {}
        return built(
            tmp_path / "src", tmp_path / "p", labels=tmp_path / "list", shuffle=False, overwrite=True, **options
        )

    return run


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        CSV.replace("\n", "\r\n").encode("utf-8-sig"),
        CSV.replace("\n", "\r"),
        CSV.encode("utf-16"),
        CSV.encode("utf-16-le"),
        CSV.encode("cp1252"),
        CSV.replace("ö", "o\u0308"),
        CSV.partition("\n")[2],
        "My labels,\n,\n" + CSV + ",\n\n",
        "sep=,\n" + CSV.replace("\n", ",,\n"),
        CSV.replace("path,label", "Datei,class_name"),
        CSV.replace("path,label", " File Name , Class ").replace(",dog", " , dog "),
        CSV.replace("/", "\\"),
        CSV.replace("a/", "./a/").replace("b/", "/mnt/old/src/b/"),
        CSV.replace("a/", "C:\\data\\a\\").replace("b/", "C:\\data\\b\\"),
        CSV.replace("a/", "").replace("b/", "").replace(".jpg", ""),
        CSV.replace(".jpg", ".JPG"),
        "".join(f"{name};{label}\n" for name, label in NAMES.items()),
        "".join(f"{label}\t{name}\n" for name, label in NAMES.items()),
        "# made by hand\n" + "".join(f"{name}   {label} \n" for name, label in NAMES.items()),
        json.dumps(NAMES, indent=2),
        json.dumps(list(NAMES.items())),
        json.dumps({"version": 1, "images": [{"file_name": name, "label": label} for name, label in NAMES.items()]}),
        "\n".join(json.dumps({"image": name, "label": label}) for name, label in NAMES.items()).encode("utf-16"),
    ],
)
def test_a_list_as_people_save_it_reads_like_a_clean_one(build, text):
    pack = build(text)
    assert (pack.classes, list(pack.schema)) == (["cat", "dog"], ["image", "label", "key"])
    assert {key: record["label"] for key, record in by_key(pack).items()} == EXPECTED


def test_a_delimiter_that_is_given(build):
    assert build("a/one.jpg:1\nb/three.jpg:0\n", delimiter=":").column("label").tolist() == [1, 0]
    with pytest.raises(packfmt.UsageError, match="Leave out --delimiter"):
        build(json.dumps(NAMES), delimiter=":")


def test_a_lone_column_of_another_name_is_a_field(build):
    with pytest.warns(packfmt.PackWarning, match="--label caption"):
        assert build(CSV.replace("label", "caption")).column("caption").tolist() == ["dog", "cat", "dog"]


def test_spellings_of_one_label(build):
    pack = build(json.dumps(dict(zip(FILES, ["\u00e9", "e\u0301 ", "\u00c9", ""], strict=True))))
    assert (pack.classes, pack.column("label").tolist()) == (["\u00c9", "\u00e9"], [1, 1, 0, None])
    assert build("a/one.jpg,1.0\nb/three.jpg,\n").schema["label"] is int


@pytest.mark.parametrize("row", ["{}.jpg {}", "{1} {0}.jpg"])
def test_a_label_that_is_also_the_name_of_a_file_stays_a_label(build, row):
    text = "\n".join(row.format(*pair) for pair in ((0, 3), (1, 2), (9, 0), (2, 0)))
    files = [f"{n}.jpg" for n in range(6)]
    pack = build(text, files, skip_bad=True)
    assert {record["key"]: record["label"] for record in pack} == {"0.jpg": 3, "1.jpg": 2, "2.jpg": 0}
    with pytest.raises(packfmt.PackError, match="both columns name files"):
        build("0 3\n1 2\n9 0\n", files)


def left_out(result):
    return [entry["name"] for entry in result.report["skipped"]]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("list.txt", "gone.jpg 4\na/one.jpg 5\nb/one.jpg 6\ngone.jpg 4\n"),
        ("src/metadata.csv", "file_name,label\ngone.jpg,4\na/one.jpg,5\nb/one.jpg,6\n"),
        (
            "coco.json",
            json.dumps(
                {
                    "images": [{"id": f, "file_name": f} for f in ("gone.jpg", "a/one.jpg", "b/one.jpg")],
                    "categories": [],
                }
            ),
        ),
    ],
)
def test_listed_files_that_are_missing_are_bad_files(tmp_path, name, text):
    src = write_files(tmp_path / "src", FILES)
    write_files(tmp_path, {name: text})
    options = {} if "metadata" in name else {"labels": tmp_path / name}
    with pytest.raises(packfmt.BadFilesError, match=f"(?s)--skip-bad.*gone.jpg: it is missing.*{name}") as caught:
        packfmt.build(src, tmp_path / "p", **options)
    assert [name for name, _ in caught.value.files] == ["gone.jpg", "b/one.jpg"]
    assert not (tmp_path / "p").exists()
    assert left_out(packfmt.build(src, tmp_path / "p", dry_run=True, **options)) == ["gone.jpg", "b/one.jpg"]
    summary = packfmt.build(src, tmp_path / "p", skip_bad=True, **options)
    assert (summary.records, left_out(summary)) == (1, ["gone.jpg", "b/one.jpg"])


def test_a_missing_file_counts_once_however_the_work_is_divided(tmp_path):
    src = write_files(tmp_path / "src", FILES)
    options = {"labels": write_files(tmp_path, {"list": CSV + "gone.jpg,cat\n"}) / "list"}
    with pytest.raises(packfmt.BadFilesError):
        packfmt.build(src, tmp_path / "no", part=(1, 2), **options)
    options["skip_bad"] = True
    parts = [packfmt.build(src, tmp_path / f"{n}", part=(n, 2), **options) for n in range(2)]
    with ThreadPoolExecutor(2) as executor:
        shared = packfmt.build(src, tmp_path / "shared", executor=executor, parts=2, **options)
    one, merged = packfmt.build(src, tmp_path / "one", **options), packfmt.merge(parts, tmp_path / "merged")
    assert left_out(one) == ["gone.jpg"]
    assert files_in(one.path) == files_in(merged.path) == files_in(shared.path)


def test_files_that_the_pattern_leaves_out_are_not_missing(build):
    assert build(CSV, pattern="a/*").info()["ignored"]["rows for files that --pattern or --split leaves out"] == 1
    assert len(build("v 1\nw 0\n", ["v/1.jpg", "w/1.jpg"], kind="frames", pattern="v/*")) == 1
    with pytest.raises(packfmt.BadFilesError, match=r"1 file.*\n.*b/gone.jpg"):
        build(CSV + "b/gone.jpg,cat\n", pattern="a/*")


def test_rows_for_other_folders_are_not_missing(build):
    assert len(build("src/a/one.jpg 0\nother/a/far.jpg 1\n")) == 1
    with pytest.raises(packfmt.BadFilesError, match=r"src/c/far\.jpg"):
        build("src/a/one.jpg 0\nsrc/c/far.jpg 1\n")


def test_files_outside_the_class_folders_are_bad_files(tmp_path):
    src = write_files(tmp_path / "src", [*FILES, "loose.jpg"])
    with pytest.raises(packfmt.BadFilesError, match=r"loose\.jpg: it lies outside"):
        packfmt.build(src, tmp_path / "p")
    assert left_out(packfmt.build(src, tmp_path / "p", skip_bad=True)) == ["loose.jpg"]


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a/one.jpg 5 3 5\n", {}, "line 1.*several ways.*--columns"),
        ("a/one.jpg 1\na/one.jpg 2\n", {}, "line 2.*another label.*--group"),
        ("one.jpg 1\n", {"files": ["a/one.jpg", "b/one.jpg"]}, "line 1.*could be 'a/one.jpg', 'b/one.jpg'"),
        ("x/a/one.jpg 1\ny/a/one.jpg 1\n", {}, "line 2.*both 'y' and 'x'"),
        ("nothing.jpg 1\n", {}, "no row names a file"),
        ("", {}, "no rows"),
        ("path,label\na/one.jpg,1,2\n", {}, "line 2.*3 cells"),
        ("path,label,label\na/one.jpg,1,2\n", {}, "line 1.*'label' 2 times"),
        ('[{"path": "a/one.jpg",\n "label": }]', {}, "line 2.*not valid JSON"),
        ("[" * 100 + "]" * 100, {}, "nested"),
        (CSV, {"label": "kind"}, "no column 'kind'"),
        (CSV, {"key": "{path.__class__}"}, "no column"),
        (CSV, {"class_list": "cat\neel\n"}, "line 2.*do not include 'dog'"),
        ("a/one.jpg 0\n", {"class_list": "1 cat\n2 dog\n"}, "line 1.*1 to 2.*do not include 0"),
    ],
)
def test_what_is_ambiguous_or_wrong_gets_a_message(build, text, options, message):
    with pytest.raises(packfmt.PackError, match=message):
        build(text, **options)


def test_a_list_for_another_split_does_not_leak(tmp_path):
    write_files(tmp_path / "val", ["cat/1.jpg", "cat/2.jpg"])
    write_files(tmp_path, {"list": "train/cat/1.jpg 0\ntrain/cat/2.jpg 0\nval/cat/2.jpg 5\n"})
    assert "2: rows for other folders" in command(
        "build", tmp_path / "val", tmp_path / "p", "--labels", tmp_path / "list"
    )
    assert [(record["key"], record["label"]) for record in packfmt.open(tmp_path / "p")] == [("cat/2.jpg", 5)]


@pytest.mark.parametrize(
    "class_list",
    [
        "dog\ncat\n",
        "\ufeffdog\r\ncat\r\n\r\n",
        "1 dog\n2 cat\n",
        "id,name\n1,cat\n0,dog\n",
        "dog;0\ncat;1\n",
        "id,name,remarks\n0.0,dog,good\n1.0,cat,\n",
        '{"dog": "0", "cat": "1"}',
        '["dog", "cat"]',
        '{"1": "cat", "0": "dog"}',
        "# Pets\n3: dog\n7: cat\n",
        "{0: 'dog',\n 1: 'cat'}",
        "nc: 2\nnames: [dog, cat]\n",
        '{"id2label": {"0": "dog", "1": "cat"}}',
        'item {\n  id: 2\n  name: \'cat\'\n}\nitem { name: "/m/0" id: 1 display_name: "dog" }\n',
    ],
)
def test_class_lists(build, class_list):
    pack = build(CSV, class_list=class_list)
    assert (pack.classes, pack.column("label").tolist()) == (["dog", "cat"], [0, 1, 0])


def test_ucf101(build):
    videos = dict.fromkeys(["Run/v_1.avi", "Jump/v_2.avi"], video_file([grey_frame(0)] * 2, "avi"))
    for text in ("Run/v_1.avi 1\r\nJump/v_2.avi 2\r\n", "Run/v_1.avi\r\nJump/v_2.avi\r\n"):
        pack = build(text, videos, class_list="1 Run\r\n2 Jump\r\n")
        assert (pack.classes, pack.column("label").tolist()) == (["Run", "Jump"], [0, 1])
    assert build("Run/v_1.avi 1\nJump/v_2.avi 2\n", videos).column("label").tolist() == [1, 2]


def test_a_pack_passes_on_a_numbering_from_1(build, tmp_path):
    build("a/one.jpg 1\n", class_list="1 a\n2 b\n3 c\n")
    assert built(tmp_path / "src", tmp_path / "val", labels=tmp_path / "list", classes=tmp_path / "p")[0]["label"] == 0
    with pytest.raises(packfmt.PackError, match="seems to count from 1"):
        build("a/one.jpg 1\nb/three.jpg 2\n", class_list="a\nb\nc\n")


def test_names_of_several_words_and_with_numbers(build):
    pack = build("a/one.jpg Grade 1\n", class_list="Grade 2\nGrade 1\n", columns="path,label")
    assert (pack.classes, pack[0]["label"]) == (["Grade 2", "Grade 1"], 1)


def test_kinetics(build):
    text = "label,youtube_id,time_start,time_end,split\nrun,--6bJ,17,27,val\n"
    pack = build(
        text,
        {"--6bJ_000017_000027.mp4": video_file([grey_frame(0)] * 2)},
        key="{youtube_id}_{time_start:06d}_{time_end:06d}",
    )
    assert (pack.classes, pack[0]["time_end"], pack[0]["youtube_id"]) == (["run"], 27, "--6bJ")


def test_jester_and_something_something(build):
    frames = ["2/1.jpg", "34/1.jpg", "5/1.jpg"]
    pack = build("34;Thumb Up\n2;No gesture\n", frames, class_list="Thumb Up\nNo gesture\n", kind="frames")
    assert (pack.column("key").tolist(), pack.column("label").tolist()) == (["34", "2"], [0, 1])
    assert list(build("5\n2\n", frames, kind="frames").schema) == ["video", "key"]
    text = '[{"id": "5", "label": "closing jar", "template": "Closing [something]", "placeholders": ["jar"]}]'
    with pytest.warns(packfmt.PackWarning, match="stored as 'label_'"):
        pack = build(
            text,
            frames,
            class_list='{"Opening something": "0", "Closing something": "1"}',
            kind="frames",
            label="template",
        )
    assert (pack[0]["label"], pack[0]["label_"], pack[0]["placeholders"]) == (1, "closing jar", ["jar"])


@pytest.mark.parametrize(
    ("text", "columns", "numbers", "labels"),
    [
        ("v 2 4 7\nv 4 5 8\n", "path,start,end,label", [[2, 3, 4], [4, 5]], [7, 8]),
        ("v 2 3 7\n", "path,offset,frames,label", [[3, 4, 5]], [7]),
        ("v 2 1\nv 3 3 5\n", "path,frames,labels", [[1, 2], [1, 2, 3]], [[1], [3, 5]]),
        ("v 9 0\n", "path _ label", [[1, 2, 3, 4, 5, 6]], [0]),
    ],
)
def test_frame_ranges_and_several_labels(build, text, columns, numbers, labels):
    pack = build(text, [f"v/img_{n}.jpg" for n in range(1, 7)], kind="frames", columns=columns)
    np.testing.assert_equal(list(pack.column("frame_number")), numbers)
    np.testing.assert_equal(list(pack.column("label")), labels)


def test_a_range_beyond_the_frames_is_a_bad_record(build):
    with pytest.raises(packfmt.BadFilesError, match=r"start 0, end 2.*numbered 1 to 3"):
        build("v 0 2 0\n", [f"v/{n}.jpg" for n in (1, 2, 3)], kind="frames", columns="path,start,end,label")


def test_youtube_bb_with_its_boxes(build):
    text = "id,ms,class_name,index,xmin,xmax\nq,0,cat,007,0.1,0.5\nq,0,dog,1,0.2,0.6\nq,1000,cat,2,0,\n"
    options = {
        "files": ["q_0.jpg", "q_1000.jpg"],
        "key": "{id}_{ms}.jpg",
        "label": "class_name",
        "stack": "box=xmin..xmax",
    }
    with pytest.warns(packfmt.PackWarning) as caught:
        rows, grouped = build(text, **options), build(text, group=True, **options)
    assert any("'index_'" in str(warning.message) for warning in caught)
    np.testing.assert_equal((rows.column("box"), rows[0]["index_"]), ([[0.1, 0.5], [0.2, 0.6], [0, np.nan]], "007"))
    np.testing.assert_equal(
        (len(grouped), grouped[0]["label"], grouped[0]["box"]), (2, [0, 1], [[0.1, 0.5], [0.2, 0.6]])
    )


def test_a_class_files_ids_are_matched_to_the_lists_numbers(build):
    pack = build("a/one.jpg 4\nb/three.jpg 1\n", class_list="1: wave\n3: sit down\n4: hop\n")
    assert (pack.classes, pack.column("label").tolist()) == (["wave", "sit down", "hop"], [2, 0])
    with pytest.raises(packfmt.PackError, match="line 3: this line is not `id: name`"):
        build(CSV, class_list="1: dog\n2: cat\n3 eel\n")


@pytest.mark.parametrize("heading", ["class", "Class name", "label_names", "id,name", "```text"])
def test_a_heading_above_plain_class_names_is_not_class_0(build, heading):
    with pytest.raises(packfmt.PackError, match="line 1: this line does not look like a class"):
        build("a/one.jpg 0\nb/three.jpg 1\n", class_list=f"{heading}\ndog\ncat\n")


SIX = [f"{kind}/{n}.jpg" for kind in ("gull", "tern") for n in range(3)]


@pytest.mark.parametrize(
    ("row", "field", "values"),
    [
        ("{n} {path}", "row_number", [1, 2]),
        ("{path},{n}", "row_number", [1, 2]),
    ],
)
def test_row_numbers_are_no_classes(build, row, field, values):
    text = "\n".join(row.format(n=n, path=path) for n, path in enumerate(SIX, 1))
    with pytest.warns(packfmt.PackWarning, match=f"stored as '{field}'.*no classes"):
        pack = build(text, SIX)
    assert (pack.classes, pack.column("label").tolist()) == (["gull", "tern"], [0, 0, 0, 1, 1, 1])
    assert pack.column(field).tolist()[:2] == values


def test_one_image_for_each_class_keeps_its_label(build):
    files = [f"{n}x.jpg" for n in range(6)]
    assert build("\n".join(f"{n}x.jpg {n}" for n in range(6)), files).column("label").tolist() == list(range(6))


@pytest.mark.parametrize(
    ("cells", "options"),
    [
        (["fog|road", "road", ""], {}),
        (["fog; road", "road", ""], {}),
        (["\"['fog', 'road']\"", "['road']", "[]"], {}),
        (["fog road", "road", ""], {"class_list": "fog\nroad\n"}),
        (['"fog,road"', "road", ""], {"label_separator": ","}),
    ],
)
@pytest.mark.parametrize("column", ["label", "labels"])
def test_several_names_in_a_cell_are_several_labels(build, tmp_path, cells, options, column):
    text = f"path,{column}\n" + "".join(f"{path},{cell}\n" for path, cell in zip(SIX, cells, strict=False))
    pack = build(text, SIX, **options)
    options = {"classes": ["fog", "road"]} if "class_list" in options else options
    table = built(tmp_path / "list", tmp_path / "t", label=column, **options)
    for one in (pack, table):
        assert (one.classes, [record["label"].tolist() for record in one]) == (["fog", "road"], [[0, 1], [1], []])


def test_names_with_spaces_stay_whole_unless_they_may_be_several(build):
    assert build("path,label\ngull/0.jpg,hot dog\ngull/1.jpg,dog\n", SIX).classes == ["dog", "hot dog"]
    text = "path,label\ngull/0.jpg,fog road\ngull/1.jpg,road fog\n"
    with pytest.raises(packfmt.PackError, match="--label-separator ' '"):
        build(text, SIX)
    assert build(text, SIX, types="label=str").classes == ["fog road", "road fog"]


@pytest.mark.parametrize(
    ("header", "options"),
    [
        ("3\nimage_id Hat Smile", {}),
        ("3\nHat Smile", {}),
        ("3\nHat Smile", {"columns": "path,Hat,Smile"}),
        ("3", {"columns": "path,Hat,Smile"}),
    ],
)
def test_a_count_above_the_header_is_no_record(build, header, options):
    pack = build(f"{header}\n000001.jpg -1  1\n000003.jpg  1 -1\n", [f"00000{n}.jpg" for n in (1, 2, 3)], **options)
    assert [(r["key"], r["Hat"], r["Smile"]) for r in pack] == [("000001.jpg", -1, 1), ("000003.jpg", 1, -1)]


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1251", "кошка собака"),
        ("cp1253", "γάτα σκύλος"),
        ("cp1250", "żółw łoś"),
        ("cp1254", "kuş balık"),  # noqa: RUF001
        ("gbk", "猫咪 小狗"),
        ("shift_jis", "ねこ いぬ"),
    ],
)
def test_another_code_page_is_asked_for_with_a_guess(build, encoding, names):
    text = "a/one.jpg,{}\nb/three.jpg,{}\n".format(*names.split()).encode(encoding)
    with pytest.raises(packfmt.PackError, match="give --encoding") as caught:
        build(text)
    guess = re.search(r"--encoding (\w+)", str(caught.value))[1]
    assert build(text, encoding=guess).classes == sorted(names.split())


def test_a_column_of_starts_that_cuts_nothing_is_refused(build):
    text, frames = "path,start_frame,label\nv,1,0\nv,2,1\n", ["v/1.jpg", "v/2.jpg"]
    with pytest.raises(packfmt.PackError, match=r"line 3.*'start_frame'.*--columns"):
        build(text, frames, kind="frames")
    assert build(text, frames, kind="frames", group=True)[0]["start_frame"].tolist() == [1, 2]


def test_an_empty_metadata_file_or_a_null_class_name_is_named(build, tmp_path):
    with pytest.raises(packfmt.PackError, match="not a list of names"):
        build("a/one.jpg 0\n", class_list='{"0": null, "1": "cat"}')
    with pytest.raises(packfmt.PackError, match=r"metadata\.csv: it is empty"):
        packfmt.build(write_files(tmp_path / "src", {"metadata.csv": ""}), tmp_path / "q")
