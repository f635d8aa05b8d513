"""Fields with a value for each frame. Every value here tells which frame it belongs to."""

import json

import numpy as np
import PIL.Image
import pytest
from helpers import REPOSITORY, before_reads, command, grey_frame, levels, pack_of, video_file

import packfmt
from packfmt import Array, Boxes, Clip, InstanceMasks, Json, Keypoints, Mask, UsageError, Video
from packfmt import augment as A
from packfmt.format import series
from packfmt.reading import copying

GOLDEN = REPOSITORY / "tests/golden/per-frame.pack"
SCHEMA = {
    "video": Video(codec="tiles"),
    "depth": Video(channels=1, dtype="uint16", codec="tiles"),
    "mask": Mask(per_frame=True),
    "boxes": Boxes(per_frame=True, companions=["track", "points", "shapes", "names"]),
    "track": Array("int64", (None,), per_frame=True),
    "points": Keypoints(per_frame=True),
    "shapes": InstanceMasks(per_frame=True),
    "names": Json(per_frame=True),
    "action": Array("float32", (2,), per_frame=True),
    "label": int,
}


def frame(number):
    """A square that moves to the right, but is away in every fourth frame."""
    shape = np.zeros((32, 48), bool)
    shape[8:20, 2 * number : 2 * number + 12] = is_there = int(number) % 4 != 3
    objects = {"boxes": (2 * number, 8, 2 * number + 12, 20), "track": number, "points": [(2 * number + 6, 14, 2)]}
    objects |= {"shapes": shape, "names": str(number)}
    pixels = {
        "video": np.uint8(255 * np.dstack([shape] * 3)),
        "depth": np.uint16(1000 * shape),
        "mask": shape * (number + 1),
    }
    return pixels | {name: [value] * is_there for name, value in objects.items()} | {"action": (number, -number)}


def episode(count, label=0):
    frames = [frame(number) for number in range(count)]
    return {name: [one[name] for one in frames] for name in frames[0]} | {"label": label}


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(series, "_BLOCK_BYTES", 40)
        return pack_of(
            tmp_path_factory.mktemp("frames") / "p", SCHEMA, *(episode(5 + 4 * n, n) for n in range(4)), fps=10
        )


def assert_of_the_frames(record, numbers):
    expected = [frame(number) for number in numbers]
    for name in SCHEMA.keys() - {"label"}:
        assert [np.ravel(one).tolist() for one in record[name]] == [np.ravel(one[name]).tolist() for one in expected], (
            name
        )


def assert_on_the_square(sample, numbers):
    """For the frames of one clip, under any crop."""
    for at, number in enumerate(numbers):
        shown = sample["mask"][at] == number + 1
        assert set(np.unique(sample["mask"][at])) <= {0, number + 1, 99}
        assert np.array_equal(sample["depth"][at][..., 0] == 1000, shown)
        assert np.array_equal(sample["shapes"][at].any(axis=0), shown)
        assert ((sample["video"][at][..., 0] > 127) != shown).mean() < 0.03
        assert (sample["track"][at].tolist(), sample["names"][at]) == (
            [number] * len(sample["boxes"][at]),
            [str(number)] * len(sample["points"][at]),
        )
        if shown.any():
            (rows, columns), (box,) = np.nonzero(shown), sample["boxes"][at]
            assert (box[:2] - 1 <= (columns.min(), rows.min())).all()
            assert (box[2:] >= (columns.max(), rows.max())).all()


def test_a_record_comes_back_whole_or_by_frames(pack):
    assert (pack.schema, pack[0]["mask"].shape, pack[0]["action"].shape) == (SCHEMA, (5, 32, 48), (5, 2))
    for record in pack:
        assert_of_the_frames(record, range(5 + 4 * record["label"]))
    assert_of_the_frames(pack.read(3, frames=[16, 3, 3, 7]), [16, 3, 3, 7])
    assert [len(one) for one in pack.column("action")] == pack.column("action.frames").tolist() == [5, 9, 13, 17]


@pytest.mark.parametrize(
    "clip", [None, Clip(6, 2), Clip(4, fps=4), packfmt.Segments(3), lambda count, rng: [count - 1, 0]]
)
def test_all_follow_the_clip(pack, each_path, clip):
    for options in ({}, {"weights": [1, 1, 1, 30], "repeats": 3}, {"transform": lambda sample, rng: sample}):
        for batch in packfmt.Loader(pack, 3, clip=clip, **options):
            for at, numbers in enumerate(batch["frame_index"]):
                assert_of_the_frames({name: values[at] for name, values in batch.items()}, numbers)
    (alone,), (together,) = (packfmt.Loader(pack, 4, clip=clip, fields=fields) for fields in (["action"], None))
    np.testing.assert_equal(alone["action"], together["action"])


@pytest.mark.parametrize("augment", [[], [A.RandomAffine(20, (0.1, 0.1))]])
def test_all_follow_the_crop_in_each_view_of_each_clip(pack, each_path, augment):
    crop = packfmt.RandomResizedCrop(40, (0.4, 1), flip="both", turn=True, mask_fill=99)
    (batch,) = packfmt.Loader(pack, 4, clip=Clip(4), crop=crop, augment=augment)
    for at, numbers in enumerate(batch["frame_index"]):
        assert_on_the_square({name: values[at] for name, values in batch.items()}, numbers)
    views, clip = {"a": packfmt.View(crop, augment, 2)}, lambda count, rng: rng.integers(count, size=(3, 2))
    (batch,) = packfmt.Loader(pack, 4, clip=clip, views=views)
    assert np.array_equal(batch["action"][..., 0], batch["frame_index"])
    for at, number, view in np.ndindex(4, 3, 2):
        keys = {name: f"a_{name}" for name in list(SCHEMA)[1:-2]} | {"video": "a"}
        assert_on_the_square(
            {name: batch[key][at][number][view] for name, key in keys.items()}, batch["frame_index"][at, number]
        )


def test_a_mosaic_joins_the_objects_frame_by_frame(pack):
    (batch,) = packfmt.Loader(pack, 4, clip=Clip(4, start="first"), crop=packfmt.Mosaic(96, (0.5, 0.5), mask_fill=99))
    for shapes, mask, track in zip(batch["shapes"], batch["mask"], batch["track"], strict=True):
        assert [np.array_equal(shapes[at].any(axis=0), mask[at] == at + 1) for at in range(4)] == [True] * 4
        assert (len(track[0]) > 1, set(track[2]), len(track[3])) == (True, {2}, 0)


def test_offsets_give_a_field_frames_of_its_own(pack):
    clip = Clip(2, start="all", pad="last", offsets={"action": range(-1, 4), "boxes": [2], "depth": [-9, 0]})
    (batch,) = packfmt.Loader(pack[:1], 9, clip=clip, shuffle=False)
    wanted = np.arange(4)[:, None] + np.arange(-1, 4)
    np.testing.assert_equal(
        (batch["action"][..., 0], batch["action_valid"]), (wanted.clip(0, 4), (wanted >= 0) & (wanted < 5))
    )
    np.testing.assert_equal(batch["track"], [[[2]], [[]], [[4]], [[4]]])
    assert batch["boxes_valid"].ravel().tolist() == [True, True, True, False]
    assert (batch["depth"][:, 0, ..., 0] == frame(0)["depth"]).all()
    assert batch["frame_index"].tolist() == [[0, 1], [1, 2], [2, 3], [3, 4]]


def test_torch_and_dali_give_the_same(pack):
    torch = pytest.importorskip("torch")
    import packfmt.torch

    sample = packfmt.torch.Dataset(pack, clip=Clip(7))[0]
    assert_of_the_frames(sample, sample["frame_index"])
    assert sample["frame_valid"].tolist() == [True] * 5 + [False] * 2
    dali = pytest.importorskip("nvidia.dali")
    for loader in (packfmt.torch.Loader, packfmt.dali.Loader):
        (batch,) = loader(pack, 4, clip=Clip(3), crop=packfmt.CenterCrop(30), device="cpu")
        assert (batch["mask"].dtype, batch["mask"].shape, batch["depth"].shape) == (
            torch.int64,
            (4, 3, 30, 30),
            (4, 1, 3, 30, 30),
        )
        assert torch.equal(batch["action"][..., 0].long(), batch["frame_index"])
        assert batch["boxes"][0][0].shape[1:] == (4,)
    with packfmt.dali.Source(
        pack, 4, ["mask", "action", "track", "frame_index", "frame_valid"], clip=Clip(3)
    ) as source:
        with dali.Pipeline(source.pipeline_batch_size, 1, None) as pipeline:
            pipeline.set_outputs(*source.outputs())
        for mask, action, track, number, is_valid in zip(*(map(np.array, one) for one in pipeline.run()), strict=True):
            expected = frame(number.item())
            np.testing.assert_equal(
                (mask[..., 0], action[0], track, is_valid), (expected["mask"], number, expected["track"], True)
            )


def test_they_follow_fps_whichever_frames_they_are_given_for(tmp_path):
    file, whole = video_file([grey_frame(10 * n) for n in range(12)], rate=12), episode(12)
    thinned = {name: values if name == "label" else values[::3] for name, values in whole.items()}
    pack = pack_of(tmp_path / "p", SCHEMA, whole | {"video": file}, thinned | {"video": file}, fps=4)
    for record in pack:
        assert levels(record["video"]) == [0, 3, 6, 9]
        assert_of_the_frames(record | {"video": [frame(n)["video"] for n in (0, 3, 6, 9)]}, [0, 3, 6, 9])
    with pytest.raises(
        UsageError, match=r"Record 0: 'action' is per frame, but it has 11 frames, and the video has 12, of which 4"
    ):
        pack_of(tmp_path / "q", SCHEMA, whole | {"video": file, "action": whole["action"][1:]}, fps=4)
    with pytest.raises(UsageError, match=r"field 'depth'.* it has 11 frames"):
        pack_of(tmp_path / "q", SCHEMA, whole | {"video": file, "depth": whole["depth"][1:]}, fps=4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"mask": np.zeros((4, 32, 48), np.uint8)}, "Record 0, field 'mask'.* 4 frames, and the video has 5"),
        ({"mask": np.zeros((5, 48), np.uint8)}, r"\[T, H, W\]"),
        ({"boxes": [[]] * 6}, "Record 0: 'boxes' is per frame, but it has 6 frames"),
        ({"boxes": [[(1, 2, 3)]] * 5}, "field 'boxes'.* in frame 0, it needs the shape"),
        ({"track": [[1]] * 5}, "in frame 3, its companion 'track' must have a row for each"),
        ({"action": None}, "'action' is per frame, but it is missing"),
        ({"action": 3}, "a value for each frame"),
    ],
)
def test_wrong_values_are_refused(tmp_path, change, message):
    with pytest.raises(UsageError, match=message):
        pack_of(tmp_path / "p", SCHEMA, episode(5) | change)


@pytest.mark.parametrize(
    ("schema", "message"),
    [
        ({"image": packfmt.Image(), "boxes": Boxes(per_frame=True)}, "must be a Video"),
        (SCHEMA | {"track": Array("int64", (None,))}, "both be per_frame"),
    ],
)
def test_wrong_schemas_are_refused(tmp_path, schema, message):
    with pytest.raises(UsageError, match=message):
        packfmt.Writer(tmp_path / "p", schema)


def test_a_list_for_the_whole_record_is_no_forgotten_companion(tmp_path):
    pack = pack_of(tmp_path / "p", SCHEMA | {"end": Array("int64", (None,))}, episode(3) | {"end": [2]})
    (batch,) = packfmt.Loader(pack, 1, crop=packfmt.RandomResizedCrop(8))
    assert batch["end"].tolist() == [[2]]


def test_a_frame_or_a_record_may_lack_its_annotations(tmp_path):
    record, names = episode(3), ["boxes", "track", "points", "shapes", "names"]
    gaps = record | {name: [None, *record[name][1:]] for name in names}
    pack = pack_of(tmp_path / "p", SCHEMA, gaps, record | dict.fromkeys(names))
    (batch,) = packfmt.Loader(pack, 2, shuffle=False, crop=packfmt.Resize((16, 24)))
    for name in names:
        assert [[value is None for value in frames] for frames in batch[name]] == [[True, False, False], [True] * 3]
        assert pack[1][name] == [None] * 3


def test_tokens_need_no_video_and_a_clip_reads_only_its_own(tmp_path, monkeypatch):
    pack = pack_of(tmp_path / "p", {"tokens": Array("int32", per_frame=True)}, {"tokens": np.arange(1_000_000)})
    reads = []
    before_reads(monkeypatch, lambda fd, offset, size: reads.append(size))
    assert pack.read(0, frames=range(5000, 6200))["tokens"].tolist() == list(range(5000, 6200))
    assert 4800 <= sum(reads) <= 3 * 4096
    batches = list(packfmt.Loader(pack, 50, clip=Clip(1024, start="all", step=1024, pad="last")))
    tokens = np.concatenate([batch["tokens"][batch["frame_valid"]] for batch in batches])
    assert (np.array_equal(np.sort(tokens), np.arange(1_000_000)), tokens[0] != 0) == (True, True)
    with pytest.raises(UsageError, match="has 2 frames, and 'a' has 3"):
        pack_of(tmp_path / "q", dict.fromkeys("ab", Array("int8", per_frame=True)), {"a": [1, 2, 3], "b": [1, 2]})


@pytest.mark.parametrize("are_long", [False, True])
def test_the_tools_keep_them(pack, tmp_path, monkeypatch, are_long):
    monkeypatch.setattr(copying, "LONG_VIDEO_BYTES", 50 if are_long else 1 << 30)
    packfmt.merge([pack, pack], tmp_path / "merged", shuffle=True)
    packfmt.build(pack, tmp_path / "again", schema=pack.schema)
    for name in ("merged", "again"):
        assert packfmt.verify(tmp_path / name).ok
        for record in packfmt.open(tmp_path / name):
            assert_of_the_frames(record, range(5 + 4 * record["label"]))
    assert "Mask(per_frame=True)" in command("info", pack.path)
    packfmt.extract(pack, tmp_path / "files")
    row = json.loads(next((tmp_path / "files").glob("*.jsonl")).read_text().splitlines()[1])
    masks = [PIL.Image.open(path) for path in sorted((tmp_path / "files" / row["mask"]).iterdir())]
    np.testing.assert_equal(np.array(masks), pack[1]["mask"])
    np.testing.assert_equal(np.load(tmp_path / "files" / row["action"]), pack[1]["action"])
    assert (row["track"][2:5], row["shapes"][0][0]["size"]) == ([[2], [], [4]], [32, 48])


def test_preview_draws_each_frames_own(tmp_path):
    for name in ("mask", "boxes"):
        schema = {"video": Video(), name: Mask(per_frame=True) if name == "mask" else Boxes(per_frame=True)}
        pack = pack_of(tmp_path / name, schema, {"video": [grey_frame(0)] * 8, name: episode(8)[name]})
        sheet = np.asarray(packfmt.preview(pack))[:166, 6:]
        lefts = [
            np.flatnonzero((np.ptp(tile, axis=2) > 50).any(axis=0))[:1].tolist() for tile in np.split(sheet, 8, axis=1)
        ]
        assert [[round(left * 48 / 160 / 2) for left in one] for one in lefts] == [[0], [1], [2], [], [4], [5], [6], []]


def test_a_block_that_was_stored_wrong_is_damage(tmp_path, monkeypatch):
    schema = {"a": Array("int8", (None,), per_frame=True), "b": Array("int8", per_frame=True)}
    monkeypatch.setattr(series, "_bytes_of", lambda values, real=series._bytes_of: real(values) + b"x")
    pack = pack_of(tmp_path / "p", schema, {"a": [[1], []], "b": [1, 2]})
    for name in schema:
        with pytest.raises(packfmt.CorruptError, match="a block"):
            pack.read(0, [name])
    assert not packfmt.verify(pack.path).ok


def test_the_golden_pack_opens_and_needs_its_feature():
    golden = packfmt.open(GOLDEN)
    assert (golden.schema, "per_frame" in golden.selection.packs[0].contents.required_features) == (SCHEMA, True)
    assert_of_the_frames(golden[0], range(7))
