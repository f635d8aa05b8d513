import golden_data
import numpy as np
import PIL.Image
import pytest
from helpers import distance, files_in, grey_frame, jpeg, number_pack, synthetic_image, video_file
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import packfmt

VALUES = {
    "i": (int, st.integers(-(2**63), 2**63 - 1)),
    "f": (float, st.floats()),
    "b": (bool, st.booleans()),
    "s": (str, st.text()),
    "key": (str, st.text()),
    "y": (bytes, st.binary()),
    "j": (
        packfmt.Json(),
        st.recursive(st.integers() | st.text(), lambda inner: st.lists(inner, max_size=3), max_leaves=5),
    ),
    "a": (packfmt.Array("float16", (3,)), arrays.arrays(np.float16, 3)),
    "v": (
        packfmt.Array("uint64", (None, None)),
        arrays.arrays(np.uint64, arrays.array_shapes(min_dims=2, max_dims=2, min_side=0)),
    ),
}


@given(st.data(), st.lists(st.sampled_from(list(VALUES)), min_size=1, unique=True), st.sampled_from(["zstd", "none"]))
def test_any_values_come_back(tmp_path_factory, data, names, compress):
    records = data.draw(
        st.lists(st.fixed_dictionaries({name: VALUES[name][1] | st.none() for name in names}), max_size=8)
    )
    path = tmp_path_factory.mktemp("any") / "p"
    with packfmt.Writer(path, {name: VALUES[name][0] for name in names}, compress=compress, shard_size=100) as writer:
        for record in records:
            writer.write(record)
    pack = packfmt.open(path)
    np.testing.assert_equal(list(pack), records)
    np.testing.assert_equal([pack[n] for n in range(len(pack))], records)
    assert packfmt.verify(path).ok


@pytest.mark.parametrize("shuffle", [False, True])
def test_bytes_depend_on_neither_batching_nor_memory(tmp_path, shuffle):
    schema, x = {"x": packfmt.Array("float32", (40,)), "label": int}, np.random.default_rng(0).random((3000, 40))
    with packfmt.Writer(tmp_path / "a", schema, shuffle=shuffle, shard_size="100KiB") as writer:
        writer.write_batch({"x": x, "label": np.arange(3000)})
    with packfmt.Writer(tmp_path / "b", schema, shuffle=shuffle, shard_size="100KiB", memory="64KiB") as writer:
        for number, row in enumerate(x):
            writer.write({"x": row.tolist(), "label": np.int16(number)})
    assert files_in(tmp_path / "a") == files_in(tmp_path / "b")
    assert (packfmt.open(tmp_path / "a").column("label") == np.arange(3000)).all() != shuffle


@pytest.mark.parametrize(
    ("field", "value"),
    [
        (int, 1.5),
        (int, 2**63),
        (int, "3"),
        (bool, 2),
        (float, "x"),
        (str, b"x"),
        (str, "\ud800"),
        (bytes, "x"),
        (packfmt.Json(), {1, 2}),
        (packfmt.Array("uint8", (2,)), [1, 256]),
        (packfmt.Array("uint64", (2,)), [1, -1]),
        (packfmt.Array("int32", (2,)), [1, np.nan]),
        (packfmt.Array("float16", (1,)), [1e9]),
        (packfmt.Array("float32", (2, None)), np.zeros((3, 1))),
        (packfmt.Image(), b"no image"),
        (packfmt.Image(), np.zeros((4, 4, 3))),
        (packfmt.Image(), None),
        (packfmt.Mask(), np.full((2, 2), -1)),
        (packfmt.Video(), []),
        (packfmt.Video(), [grey_frame(0), grey_frame(0, 8, 8)]),
    ],
)
def test_a_value_that_would_change_is_refused(tmp_path, field, value):
    with packfmt.Writer(tmp_path / "p", {"v": field}) as writer:
        with pytest.raises(packfmt.PackError, match="Record 0, field 'v'"):
            writer.write({"v": value})
        with pytest.raises(packfmt.PackError, match="Record 0, field 'v'"):
            writer.write_batch({"v": [value]})
    assert len(packfmt.open(tmp_path / "p")) == 0


def test_a_reused_buffer_is_copied(tmp_path):
    buffer = np.zeros(2, np.float32)
    with packfmt.Writer(tmp_path / "p", {"x": packfmt.Array("float32", (2,))}, shuffle=True) as writer:
        for n in range(3):
            buffer[:] = n
            writer.write({"x": buffer})
            writer.write_batch({"x": buffer[None]})
    assert sorted(packfmt.open(tmp_path / "p").column("x")[:, 0]) == [0, 0, 1, 1, 2, 2]


def test_images_in_every_form(tmp_path):
    (tmp_path / "a.jpg").write_bytes(jpeg(1))
    pixels = synthetic_image(2)
    with packfmt.Writer(tmp_path / "p", {"image": packfmt.Image()}) as writer:
        for value in (
            tmp_path / "a.jpg",
            str(tmp_path / "a.jpg"),
            jpeg(1),
            pixels,
            PIL.Image.fromarray(pixels),
            pixels[..., 0],
        ):
            writer.write({"image": value})
    pack = packfmt.open(tmp_path / "p")
    assert [pack.raw(n)["image"] for n in range(3)] == [jpeg(1)] * 3
    np.testing.assert_equal([pack[n]["image"] for n in (3, 4, 5)], [pixels, pixels, pixels[..., [0, 0, 0]]])


def test_videos_in_every_form(tmp_path):
    frames = np.stack([grey_frame(40 * n) for n in range(5)])
    (tmp_path / "v.mp4").write_bytes(video_file(frames))
    with packfmt.Writer(tmp_path / "p", {"video": packfmt.Video()}) as writer:
        for value in (frames, list(frames), iter(frames), tmp_path / "v.mp4", video_file(frames)):
            writer.write({"video": value})
    assert [distance(record["video"], frames) < 2 for record in packfmt.open(tmp_path / "p")] == [True] * 5


def test_an_exception_publishes_nothing_and_harms_nothing(tmp_path):
    number_pack(tmp_path / "old", 5)
    before = files_in(tmp_path)
    for name, options in (("new", {}), ("old", {"overwrite": True}), ("old", {"append": True})):
        with (
            pytest.raises(ZeroDivisionError),
            packfmt.Writer(tmp_path / name, {"n": int, "padding": bytes}, shard_size=10, **options) as writer,
        ):
            writer.write_batch({"n": [1, 2, 3], "padding": [b"x" * 99] * 3})
            raise ZeroDivisionError
        assert files_in(tmp_path) == before
        assert [path.name for path in tmp_path.iterdir()] == ["old"]
        with pytest.raises(packfmt.PackError, match="published nothing"):
            writer.close()


def test_names_are_checked(tmp_path):
    with pytest.raises(packfmt.PackError, match="reserved"):
        packfmt.Writer(tmp_path / "p", {"index": int})
    with packfmt.Writer(tmp_path / "p", golden_data.SCHEMA) as writer:
        with pytest.raises(packfmt.PackError, match="lacks 'image'"):
            writer.write({"label": 1})
        with pytest.raises(packfmt.PackError, match="'other', which the schema lacks"):
            writer.write({**golden_data.record(0), "other": 1})
    assert list(packfmt.Loader(tmp_path / "p", 4)) == []


def test_a_subclass_of_a_field_is_stored_as_its_base(tmp_path):
    photo, points = type("Photo", (packfmt.Image,), {}), type("Points", (packfmt.Array,), {})
    for _ in range(2):
        with packfmt.Writer(tmp_path / "p", {"image": photo(), "x": points("int8", 1)}, append=True) as writer:
            writer.write({"image": jpeg(0), "x": [1]})
    pack = packfmt.open(tmp_path / "p")
    assert (len(pack), pack.schema) == (2, {"image": packfmt.Image(), "x": packfmt.Array("int8", 1)})


def test_a_description_past_the_limit_is_refused_before_any_record(tmp_path):
    with pytest.raises(packfmt.UsageError, match="limit is 128 MiB"):
        packfmt.Writer(tmp_path / "p", {"label": int}, classes=[f"{n}{'x' * 10**6}" for n in range(140)])
    assert not list(tmp_path.iterdir())


def test_tensors_are_taken_as_arrays(tmp_path):
    torch = pytest.importorskip("torch")
    with packfmt.Writer(tmp_path / "p", {"x": packfmt.Array("float32", (2,))}) as writer:
        writer.write({"x": torch.ones(2, requires_grad=True)})
    assert packfmt.open(tmp_path / "p")[0]["x"].tolist() == [1, 1]


@pytest.mark.posix
def test_input_past_a_limit_is_refused_before_it_is_read(tmp_path):
    with open(tmp_path / "huge.png", "wb") as file:
        file.truncate(1 << 40)  # sparse, and too large for any memory
    frames = np.broadcast_to(np.zeros((1, 1, 3), np.uint8), ((1 << 26) + 1, 1, 1, 3))
    array = np.broadcast_to(np.float32(0), (1 << 40,))
    cases = [
        (packfmt.Image(), tmp_path / "huge.png"),
        (packfmt.Video(), frames),
        (packfmt.Array("float32", (None,)), array),
    ]
    for number, (field, value) in enumerate(cases):
        with (
            packfmt.Writer(tmp_path / f"{number}", {"x": field}) as writer,
            pytest.raises(packfmt.UsageError, match="limit"),
        ):
            writer.write({"x": value})
