import bz2
import datetime
import gzip
import json
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard
from helpers import built, files_in, write_files
from hypothesis import given
from hypothesis import strategies as st

import packfmt
from packfmt.sources.tables import csv_rows
from packfmt.sources.text import cells
from packfmt.sources.text.file import Delimited, TextFile

CSV = 'id,price,code,ok,name,tokens\n1,1.5,007,true,"Müller, ""A""\nB","[1, 2]"\n-2,,010,False,NA,[]\n3,2e3,9,,,[7]\n'
ROWS = [
    {"id": 1, "price": 1.5, "code": "007", "ok": True, "name": 'Müller, "A"\nB', "tokens": [1, 2]},
    {"id": -2, "price": None, "code": "010", "ok": False, "name": "NA", "tokens": []},
    {"id": 3, "price": 2000.0, "code": "9", "ok": None, "name": "", "tokens": [7]},
]
SCHEMA = {"id": int, "price": float, "code": str, "ok": bool, "name": str, "tokens": packfmt.Array("int64", (None,))}
SEMICOLONS = (
    'id;price;code;ok;name;tokens\n1;1,5;007;TRUE;"Müller, ""A""\nB";[1, 2]\n-2;;010;FALSE;NA;[]\n3;2000;9;;;[7]\n'
)


@pytest.fixture
def build(tmp_path):
    return lambda text, **options: built(
        write_files(tmp_path, {"table": text}) / "table", tmp_path / "p", overwrite=True, **options
    )


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        CSV.rstrip(),
        CSV.encode("utf-8-sig"),
        CSV.encode("utf-16"),
        CSV.encode("cp1252"),
        gzip.compress(CSV.encode(), mtime=0),
        bz2.compress(CSV.encode()),
        zstandard.compress(CSV.encode()),
        CSV.replace("\n", "\r\n").replace('""\r\n', '""\n'),
        "Prices of 2026\n\n" + CSV.replace("\n3", "\n\n,,,,,\n  \n3") + "\n\n",
        "Prices,,,,,\n,,,,,\n" + CSV,
        CSV.replace("\n", ",\n").replace('"",\n', '""\n'),
        SEMICOLONS,
        "sep=;\n" + SEMICOLONS.replace(";2000;", ";2.000,0;"),
        SEMICOLONS.replace(";", "\t").encode("utf-16-be"),
        "\n".join(map(json.dumps, ROWS)),
        "\ufeff" + json.dumps(ROWS, indent=1),
    ],
)
def test_a_table_as_people_save_it_reads_like_a_clean_one(build, text):
    pack = build(text)
    assert pack.schema == SCHEMA
    np.testing.assert_equal(list(pack), ROWS)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("a\n1,5\n2\n", {}, [1.5, 2]),
        ("a;b\n1,234;x\n", {}, [1.234]),
        ("a;b\n1 234,5;x\n\u22122\u00a0000;y\n", {}, [1234.5, -2000]),
        ("b, a\n1, 007\n", {}, ["007"]),
        ("b,a\n1,x\n  \n2, y\n", {}, ["x", " y"]),
        ("a;b\n1.234;0.5\n", {}, [1.234]),
        ("a;b\n1.234;x\n", {"decimal": ","}, [1234]),
        ("NA,abc\n1,def\n", {"columns": "a,b"}, [None, 1]),
        ("1,,\n2,3,4\n", {"columns": "a,b,c"}, [1, 2]),
        ("# 1 fan,x\nok,y\n", {"columns": "a,b"}, ["# 1 fan", "ok"]),
        ('a\tb\n"Hi there\t1\nbye" he said\t0\n', {}, ['"Hi there', 'bye" he said']),
        ("Sales,Q1,\n,,\nname,a,b\nx,1,2\ny,2,3\n", {}, [1, 2]),
        ('a,b\n"1,234",x\n', {"decimal": "."}, [1234]),
        ('a,b\n"1,234.5",x\n', {}, [1234.5]),
        ("a,b\n007,x\n", {"types": "a=int"}, [7]),
        ("a,b\n7,x\n", {"types": {"a": str}}, ["7"]),
        ("a\n9223372036854775807\n-9223372036854775808\n", {}, [2**63 - 1, -(2**63)]),
        ("a\n9223372036854775808\n", {}, ["9223372036854775808"]),
        ("1,2\n3,4\n", {"columns": "a,b"}, [1, 3]),
        ("a,b\n3,4\n", {"columns": "a,b"}, [3]),
        ("bob,unknown\nann,?\ncid,31\n", {"columns": "a,b", "types": "b=str"}, ["bob", "ann", "cid"]),
        ('b, a\n1, "x, y"\n', {}, ["x, y"]),
        ("a:b\n1:2\n", {"delimiter": ":"}, [1]),
        ("b  a\n 1   2 \n", {"delimiter": " "}, [2]),
        ("b;c,a\nx;y,2\n", {"delimiter": ","}, [2]),
        ("b\ta\nx\t2\n", {"delimiter": "\\t"}, [2]),
        ('a,b\n5" nail,1\n6" nail,2\n7" nail,3\n', {}, ['5" nail', '6" nail', '7" nail']),
    ],
)
def test_cells(build, text, options, expected):
    assert build(text, **options).column("a").tolist() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n\n3\n4,5\n", "line 4.*1 cells"),
        ("a,b\n1,2\n3,4,5\n", "line 3.*3 cells"),
        ('a,b\n1,2\n3,"4\n5,6\n', "line 3"),
        ('a,b\n5,x\n"1,234",y\n', "line 3.*--decimal"),
        ("a;b\n1,5;1.234\n", "line 2.*--decimal"),
        ("a;b\n1,5;x\n2.5;y\n", "line 3.*mixes decimal points and commas"),
        ("1,2\n3,4\n", "line 1.*--columns"),
        ("a,a\n1,2\n", "line 1.*2 times"),
        ("a,b\n", "no rows"),
        ("a;b\nx;980\ny;1.234\n", "line 3.*--decimal"),
        ('a,b\n"Hi" she said,1\n', "line 2.*text after"),
        ("a,b\nkg,m\n1,2\n3,4\n", "line 2.*units"),
        ('// rows\n{"a": 1, "b": 2}\n{"a": 1, "b": 2}\n', "line 1.*JSON"),
        ("", "empty"),
        ("a\nкошка\nсобака\n".encode("cp1251"), "--encoding"),  # noqa: RUF001
        ('{"a": 1}\n{"a": \n', "line 2"),
        (b"PAR1 and no more", "Parquet"),
        (b"\x01\x00\x02\xff\xfe\xfd\x03\x04\x05", "not a text file"),
    ],
)
def test_what_is_ambiguous_gets_a_message_with_the_line(build, text, message):
    with pytest.raises(packfmt.PackError, match=message):
        build(text)


def test_no_row_is_left_out_without_a_word(build):
    with pytest.raises(packfmt.PackError, match=r"line 1: 'unknown'.*--skip-bad.*--types age=str"):
        build("bob,unknown\nann,?\ncid,31\n", columns="name,age")
    assert build("who,years\nann,?\ncid,31\n", columns="name,age", skip_bad=True).column("age").tolist() == [None, 31]
    assert list(build("x,y\n1,2\nx,y\n3,4\n", columns="a,b")) == [{"a": 1, "b": 2}, {"a": 3, "b": 4}]
    assert build("Prices of 2026\n\n" + CSV).info()["ignored"] == {"rows above the header": 1}
    assert build(CSV).info()["ignored"] == {}


@pytest.mark.parametrize("text", ["a,b\n1,2\n,\n\n3,4\n,\n", "a, b\n1, 2\n, \n3, 4\n,\n", 'a\n1\n""\n3\n""\n'])
def test_empty_rows_within_a_table_are_counted(build, text):
    pack = build(text)
    assert (pack.column("a").tolist(), pack.info()["ignored"]) == ([1, 3], {"empty rows": 1})


def test_a_seed_that_does_nothing_is_refused(build):
    with pytest.raises(packfmt.UsageError, match="--shuffle"):
        build(CSV, seed=3)


def test_a_type_that_shows_only_at_the_end(build):
    text = "a,b,c\n" + "1,2,\n" * 100_000 + "1.5,x,3\n"
    with pytest.raises(packfmt.PackError, match=r"line 100002.*'b' holds numbers"):
        build(text)
    pack = build(text, types="b=str")
    assert (pack.schema, pack[0], pack[-1]) == (
        {"a": float, "b": str, "c": int},
        {"a": 1, "b": "2", "c": None},
        {"a": 1.5, "b": "x", "c": 3},
    )


def test_stacking_labels_and_reserved_names(build):
    with pytest.warns(packfmt.PackWarning, match="'index_'"):
        pack = build("index,f0,f1,kind\n5,1,0.5,dog\n6,,2,cat\n", stack="x=f*", label="kind")
    (batch,) = packfmt.Loader(pack, 2, shuffle=False)
    np.testing.assert_equal(batch, {"index_": [5, 6], "x": [[1, 0.5], [np.nan, 2]], "label": [1, 0], "index": [0, 1]})
    assert (pack.classes, batch["x"].dtype) == (["cat", "dog"], np.float32)


def test_stacking_leaves_out_row_numbers_and_rounds_no_whole_number(build):
    assert build(",a,b\n0,1.5,2\n", stack="x")[0]["x"].tolist() == [1.5, 2]
    with pytest.raises(packfmt.PackError, match="would round 1700000001"):
        build("a,b\n1.5,1700000001\n", stack="x")


def test_a_table_too_wide_for_a_field_each_can_be_stacked(build):
    text = ",".join(f"c{n}" for n in range(17_000)) + "\n" + "1," * 16_999 + "1\n"
    with pytest.raises(packfmt.PackError, match=r"17,000 columns.*--stack"):
        build(text)


def test_appended_text_takes_the_packs_types(build, tmp_path):
    build("a,b\n1.5,01\n")
    pack = built(write_files(tmp_path, {"more": "a,b\n3,12\n"}) / "more", tmp_path / "p", append=True)
    assert list(pack) == [{"a": 1.5, "b": "01"}, {"a": 3.0, "b": "12"}]


def test_parquet(tmp_path):
    columns = {
        "small": pa.array([1, None], pa.int8()),
        "f": pa.array([0.5, None], pa.float32()),
        "tokens": pa.array([None, [1, 2]], pa.list_(pa.int32())),
        "fixed": pa.array([[1, 2], [3, 4]], pa.list_(pa.float32(), 2)),
        "holes": [[1], [None]],
        "kind": pa.array(["a", None]).dictionary_encode(),
        "day": [datetime.date(2026, 1, 2), None],
        "blob": [b"\0", None],
        "s": [{"a": 1, "b": ["x"]}, None],
    }
    pq.write_table(pa.table(columns), tmp_path / "t", row_group_size=1)
    first = {
        "small": 1,
        "f": 0.5,
        "tokens": None,
        "fixed": [1, 2],
        "holes": [1],
        "kind": "a",
        "day": "2026-01-02",
        "blob": b"\0",
        "s.a": 1,
        "s.b": ["x"],
    }
    second = dict.fromkeys(first) | {"tokens": [1, 2], "fixed": [3, 4], "holes": [None]}
    np.testing.assert_equal(list(built(tmp_path / "t", tmp_path / "p")), [first, second])


@pytest.mark.parametrize(
    ("kind", "values", "field"),
    [
        (pa.binary(2), [b"\0a", None, b"bc"], bytes),
        (pa.binary_view(), [b"\0a", None, b""], bytes),
        (pa.string_view(), ["ü", None, ""], str),
        (pa.list_view(pa.int32()), [[1], None, [2, 3]], packfmt.Array("int32", (None,))),
    ],
    ids=str,
)
def test_parquets_other_types_for_the_same_values(tmp_path, kind, values, field):
    try:
        pq.write_table(pa.table({"a": pa.array(values, kind)}), tmp_path / "t")
    except pa.ArrowNotImplementedError:
        pytest.skip("this Arrow cannot write the type")
    pack = built(tmp_path / "t", tmp_path / "p")
    assert pack.schema == {"a": field}
    np.testing.assert_equal([record["a"] for record in pack], values)


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 2, 3, 1)])
def test_parquet_tensors_keep_their_shape(tmp_path, axes):
    tensors = np.arange(120, dtype=np.float32).reshape(5, 2, 3, 4)
    permutation = [axis - 1 for axis in axes[1:]]
    kind = pa.fixed_shape_tensor(pa.float32(), (2, 3, 4), permutation=permutation)
    flat = pa.FixedSizeListArray.from_arrays(tensors.ravel(), 24)
    pq.write_table(pa.table({"a": pa.ExtensionArray.from_storage(kind, flat)}), tmp_path / "t", row_group_size=2)
    assert np.array_equal(built(tmp_path / "t", tmp_path / "p").column("a"), tensors.transpose(axes))


def test_bytes_that_become_text_get_a_note(tmp_path):
    pq.write_table(pa.table({"a": [[b"\0a"]]}), tmp_path / "t")
    with pytest.warns(packfmt.PackWarning, match="hexadecimal"):
        assert built(tmp_path / "t", tmp_path / "p")[0] == {"a": ["0061"]}


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_table_in_parts_or_in_little_memory_gives_the_same_bytes(tmp_path, shuffle):
    table = (
        write_files(tmp_path, {"t.csv": "n,text\n" + "".join(f"{n or ''},row {n}\n" for n in range(20_000))}) / "t.csv"
    )
    packfmt.build(table, tmp_path / "one", shuffle=shuffle)
    parts = [packfmt.build(table, tmp_path / f"{n}", shuffle=shuffle, part=(n, 3), memory="256KiB") for n in range(3)]
    packfmt.merge(parts, tmp_path / "merged")
    assert files_in(tmp_path / "one") == files_in(tmp_path / "merged")
    assert packfmt.open(tmp_path / "one").info()["bytes"] < table.stat().st_size * (1.5 if shuffle else 0.5)


@given(st.lists(st.text("0019.,-+e []\n\x01", max_size=7) | st.integers().map(str), max_size=5))
def test_the_shapes_of_cells_allow_the_readings_that_the_cells_do(column):
    fast, plain = cells.Evidence("a", None), cells.Evidence("a", None)
    fast.see(column)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cells, "count_shapes", Counter)
        plain.see(column)
    assert fast == plain
    assert sorted(cells.count_shapes(["12.50", "98.76", "007", "1e5", "2e6"]).values()) == [1, 2, 2]


@given(st.text("\u2212\u00a0\u00c3\u00a9\u732b\U0001f431\u00b0 ;1a", min_size=1).filter(str.strip))
def test_utf_8_is_never_taken_for_another_encoding(text):
    assert TextFile("t", None, text.encode()).text() == text


@pytest.mark.parametrize("words", ["niño pájaro", "José Peña", "Müller Bär", "très où", "città perché", "5€ 20°C"])
@pytest.mark.parametrize("rows_before", [0, 30_000])
def test_windows_1252_needs_no_flag(words, rows_before):
    text = "a,b\n" * rows_before + words
    file = TextFile("t", None, text.encode("cp1252"))
    assert (file.text(), file.guess) == (text, "cp1252")


@pytest.mark.parametrize("encoding", ["mac_roman", "cp850"])
def test_older_western_code_pages_do_not_pass_for_windows_1252(encoding):
    with pytest.raises(packfmt.PackError, match="--encoding"):
        TextFile("t", None, "café Größe niño".encode(encoding)).text()


@pytest.mark.parametrize("text", ["a\n\x1b[0m\x1a", "a\n\x1b$B$3\x1b(B", '<meta charset="koi8-r">é', "é\x7f\x01"])
def test_utf_8_with_odd_content_stays_utf_8(text):
    assert TextFile("t", None, text.encode()).text() == text


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_lines_that_are_split_in_bulk_give_what_the_csv_module_gives(tmp_path, monkeypatch, ending):
    lines = ["n,x,note", *(f"{n},{n / 8},caf\xe9 {n}" for n in range(1000))]
    lines[64], lines[300], lines[384], lines[700] = '63,1,"two\nlines"', "299,,null", ",,", "n,x,note"
    (tmp_path / "t.csv").write_bytes(ending.join(lines).encode())
    monkeypatch.setattr(csv_rows, "_BYTES_AT_A_TIME", 1)
    split, results = Delimited.plain_columns, []
    monkeypatch.setattr(Delimited, "plain_columns", lambda *args: results.append(split(*args)) or results[-1])
    packfmt.build(tmp_path / "t.csv", tmp_path / "fast")
    monkeypatch.setattr(Delimited, "plain_columns", lambda *_: None)
    packfmt.build(tmp_path / "t.csv", tmp_path / "plain")
    fast = packfmt.open(tmp_path / "fast")
    assert (any(results), len(fast), fast[63]["note"], fast[299]["x"]) == (ending != "\r", 998, "two\nlines", None)
    assert list(fast) == list(packfmt.open(tmp_path / "plain"))
