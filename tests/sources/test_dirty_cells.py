"""A dirty cell never changes what the clean rows mean, in a label list or a table of any format."""

import json

import numpy as np
import pytest
from helpers import built, write_files

import packfmt

NUMBERS = [0, 1, 2, 10, 11, 3]
FORMATS = {
    "csv": lambda rows: "\n".join(",".join(map(str, row)) for row in [list(rows[0]), *(r.values() for r in rows)]),
    "json": json.dumps,
    "jsonl": lambda rows: "\n".join(map(json.dumps, rows)),
}


def write(tmp_path, form, **columns):
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return write_files(tmp_path, {"rows": FORMATS[form](rows)}) / "rows"


@pytest.fixture(params=[("csv", "list"), ("json", "list"), ("csv", "table"), ("jsonl", "table")], ids="-".join)
def build(request, tmp_path):
    form, role = request.param

    def run(labels, other=None, **options):
        files = [f"p{n}.jpg" for n in range(len(labels))]
        path = write(tmp_path, form, path=files, label=labels, v=other or [7] * len(labels))
        options |= {"overwrite": True, "shuffle": False}
        if role == "table":
            return built(path, tmp_path / "p", label="label", **options)
        return built(write_files(tmp_path / "src", files), tmp_path / "p", labels=path, **options)

    return run


def labels_of(pack):
    return pack.classes, pack.column("label").tolist()


def test_marks_among_numbers_are_nulls(build):
    cells = ["?", *NUMBERS, "-", "#DIV/0!", "#N/A"]
    pack, expected = build(cells, cells), [None, *NUMBERS, None, None, None]
    assert (labels_of(pack), pack.column("v").tolist()) == ((None, expected), expected)


def test_a_word_among_numbers_is_named(build):
    cells = [*NUMBERS, "unknown"]
    with pytest.raises(packfmt.PackError, match=r"'label' holds numbers.*'unknown'.*--types label=str"):
        build(cells)
    with pytest.raises(packfmt.PackError, match=r"'v' holds numbers.*'12 kg'.*--types v=str"):
        build([0] * 8, [*NUMBERS, "12 kg", "tbd"], stack="x")
    assert build(cells, types="label=str").classes == sorted(map(str, cells))
    assert labels_of(build(cells, classes=cells))[1] == list(range(7))


@pytest.mark.parametrize("cells", [["S", "M", 42, 40, 38], [*range(10), *"ABC?-+"], [*range(100, 120), "A17", "B4"]])
def test_true_mixtures_need_no_flag(build, cells):
    pack = build(cells, cells)
    assert [pack.classes[label] for label in pack.column("label")] == list(map(str, cells))
    assert [str(record["v"]) for record in pack] == list(map(str, cells))


def test_a_mark_among_names_is_no_class_unless_the_user_says_so(build):
    assert labels_of(build(["dog", "#REF!", "cat"])) == (["cat", "dog"], [1, None, 0])
    with pytest.raises(packfmt.PackError, match=r"(line \d|'p1.jpg'): the label '\?'.*--classes"):
        build(["dog", "?", "cat"])
    assert labels_of(build(["dog", "?", "cat"], classes=["cat", "dog"])) == (["cat", "dog"], [1, None, 0])
    assert build(["dog", "?", "cat"], types="label=str").classes == ["?", "cat", "dog"]


def test_a_second_spelling_is_no_class_unless_the_user_says_so(build):
    with pytest.raises(packfmt.PackError, match="may be one class"):
        build(["dog", "cat", "Dog"])
    assert labels_of(build(["dog", "cat", "Dog"], classes=["cat", "dog"]))[1] == [1, 0, 1]
    with pytest.raises(packfmt.PackError, match="'07' is written as a code"):
        build([*NUMBERS, "07"])


def test_a_stack_keeps_a_column_with_a_mark(build):
    np.testing.assert_equal(build([0, 1, 0], [1.5, "?", 2], stack="x").column("x"), [[1.5], [np.nan], [2]])


@pytest.mark.parametrize("form", FORMATS)
def test_totals_and_repeated_headers_are_no_records_of_a_table(tmp_path, form):
    names = ["a", "sum", "name", "Subtotal", "b", "total"]
    path = write(tmp_path, form, name=names, v=[1, 2, "v", 3, 4, 7])
    with pytest.raises(packfmt.PackError, match=r"'Subtotal' looks like a total.*--skip-bad.*--types name=str"):
        packfmt.build(path, tmp_path / "p")
    pack = built(path, tmp_path / "p", skip_bad=True)
    assert (pack.column("v").tolist(), pack.info()["ignored"]) == ([1, 2, 4], {"repeated headers": 1, "totals": 2})
    assert built(path, tmp_path / "q", types="name=str").column("v").tolist() == [1, 2, 3, 4, 7]


def test_a_message_has_the_right_line_below_rows_that_are_left_out(tmp_path):
    path = write_files(tmp_path, {"t": 'a,b\n1,2\n\ufeff"a",b\n3,4\n5,?\n'}) / "t"
    with pytest.raises(packfmt.PackError, match=r"line 5: the column 'b'.*--dtype"):
        packfmt.build(path, tmp_path / "p", stack="x")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("path,label\na.jpg,2\npath,label\nb.jpg,10\nc.jpg,1\nTotal,13\n", [2, 10, 1]),
        ("label,path\n2,a.jpg\n#N/A,b.jpg\n10,c.jpg\n", [2, None, 10]),
        ("path,label\na.jpg,2 10\nb.jpg,?\nc.jpg,1\n", [[2, 10], [], [1]]),
        ("path,label\na.jpg,2\nb.jpg,nan\nc.jpg,1\n", [2, None, 1]),
    ],
)
def test_dirty_label_lists(tmp_path, text, expected):
    src, labels = write_files(tmp_path / "src", ["a.jpg", "b.jpg", "c.jpg"]), write_files(tmp_path, {"l": text}) / "l"
    pack = built(src, tmp_path / "p", labels=labels, shuffle=False)
    np.testing.assert_equal([record["label"] for record in pack], expected)


@pytest.mark.parametrize("text", ["2\n10\noops\n", "2\n10\n?\n", "cat\ndog\n?\n"])
def test_dirty_labels_of_an_array_are_named(tmp_path, text):
    np.save(tmp_path / "x.npy", np.zeros(3))
    with pytest.raises(packfmt.PackError, match=r"line 3|record 2"):
        packfmt.build(tmp_path / "x.npy", tmp_path / "p", labels=write_files(tmp_path, {"y": text}) / "y")


def test_one_cell_of_several_numbers_renumbers_no_label(tmp_path):
    path = write(tmp_path, "csv", label=[*NUMBERS, "2|10"])
    with pytest.raises(packfmt.PackError, match=r"line 8.*'2\|10'.*--label-separator"):
        packfmt.build(path, tmp_path / "p", label="label")


@pytest.mark.parametrize("odd", ["cta", "dogg", 3])
def test_a_lone_slip_among_common_classes_is_named(build, odd):
    cells = [*["cat", "dog"] * 6, odd]
    with pytest.raises(packfmt.PackError, match=f"'{odd}' occurs once.*--classes"):
        build(cells)
    assert len(build(cells, types="label=str").classes) == 3


@pytest.mark.parametrize("cells", [[*["cat", "dog"] * 6, "bat"], ["form", "from", "dog"], [*["v1", "v2"] * 6, "v12"]])
def test_a_rare_class_needs_no_flag(build, cells):
    assert build(cells).classes == sorted(set(cells))


@pytest.mark.parametrize(
    ("delimiter", "clean", "odd", "flag"),
    [(";", "1,100", "1.5", ","), (",", "1.100", "1,5", "."), (",", "1,100", "1,5", "."), (";", "1.100", "1.5", ",")],
)
def test_one_cell_does_not_choose_between_decimals_and_thousands(tmp_path, delimiter, clean, odd, flag):
    text = "\n".join(f'a{delimiter}"{cell}"' for cell in ["v", *[clean] * 10, odd])
    for options in ({}, {"decimal": flag}):
        with pytest.raises(packfmt.PackError, match=f"line 12: '{odd}'.*--decimal"):
            packfmt.build(write_files(tmp_path, {"t": text}) / "t", tmp_path / "p", **options)
    assert built(tmp_path / "t", tmp_path / "p", decimal=odd[1])[-1]["v"] == 1.5


def test_one_row_in_another_encoding_is_named(tmp_path):
    text = "a,label\n1,café\n2,thé\n".encode() + "3,crème\n".encode("cp1252")
    with pytest.raises(packfmt.PackError, match=r"not all utf-8.*3,cr.*Save it as UTF-8"):
        packfmt.build(write_files(tmp_path, {"t": text}) / "t", tmp_path / "p")


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("last", [("", 22.5, ""), ("合計", 22.5, 27)])
def test_a_last_row_of_sums_is_no_record(tmp_path, form, last):
    path = write(tmp_path, form, name=[*"abcdef", last[0]], v=[0, 1.5, 3, 4.5, 6, 7.5, last[1]], n=[*NUMBERS, last[2]])
    with pytest.raises(packfmt.PackError, match=r"looks like a total.*--skip-bad.*--types name=str"):
        packfmt.build(path, tmp_path / "p")
    pack = built(path, tmp_path / "p", skip_bad=True)
    assert (pack.column("n").tolist(), pack.info()["ignored"]) == (NUMBERS, {"totals": 1})
    assert len(built(path, tmp_path / "q", types="name=str")) == 7


@pytest.mark.parametrize("cells", [[1, 2, 3], [1, 2, 3, 6], [1, -1, 1, -1, 1, -1, 1, 1], [0] * 9])
def test_a_last_row_that_is_a_sum_by_chance_is_a_record(tmp_path, cells):
    assert built(write(tmp_path, "csv", v=cells), tmp_path / "p").column("v").tolist() == cells


def test_a_long_whole_number_does_not_make_text_of_the_floats_beside_it(tmp_path):
    table = write_files(tmp_path, {"t.csv": "v\n2.5\n12345678901234568\n"}) / "t.csv"
    with pytest.raises(packfmt.PackError, match=r"line 3: .* --types v=float"):
        packfmt.build(table, tmp_path / "p")
    assert built(table, tmp_path / "p", types="v=float").column("v").tolist() == [2.5, 12345678901234568.0]
