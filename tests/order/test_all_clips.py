"""A sample for every start of a clip, and for every range."""

from collections import Counter
from itertools import islice

import numpy as np
import pytest
from helpers import distance, encoded, grey_frame, levels, needs_core, pack_of, synthetic_image
from hypothesis import given, settings
from hypothesis import strategies as st

import packfmt
from packfmt import Array, Clip, UsageError, Video
from packfmt.format.read_plan import ReadPlan
from packfmt.loading.buffer import shuffle_buffer

LENGTHS = [1, 2, 7, 8, 23, 40, 61, 5]
STEPS = {"step": Array("int64", (2,), per_frame=True)}


def steps_of(episode, length):
    return np.column_stack([np.full(length, episode), np.arange(length)])


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    records = ({"step": steps_of(*one)} for one in enumerate(LENGTHS))
    return pack_of(tmp_path_factory.mktemp("steps") / "p", STEPS, *records, fps=10)


def starts_in(batches):
    return [tuple(step) for batch in batches for step in batch["step"][batch.get("valid", slice(None)), 0].tolist()]


def expected_starts(frames, stride, step):
    for episode, length in enumerate(LENGTHS):
        for start in range(0, length, step):
            yield episode, start
            if start + (frames - 1) * stride >= length - 1:
                break


@given(st.integers(1, 9), st.integers(1, 3), st.integers(1, 12), st.sampled_from(["loop", "last"]))
def test_the_starts_go_up_to_the_first_clip_that_reaches_the_end(pack, frames, stride, step, pad):
    for options in ({"stride": stride}, {"fps": 10 / stride}):
        clip = Clip(frames, start="all", step=step, pad=pad, **options)
        (batch,) = loader = packfmt.Loader(pack, 200, clip=clip, shuffle=False)
        assert (starts_in([batch]), len(loader)) == (list(expected_starts(frames, stride, step)), 1)
        wanted, lengths = batch["step"][:, :1, 1] + stride * np.arange(frames), np.array(LENGTHS)[batch["index"], None]
        padded = wanted % lengths if pad == "loop" else np.minimum(wanted, lengths - 1)
        np.testing.assert_equal(
            (batch["step"][..., 1], batch["frame_index"], batch["frame_valid"]), (padded, padded, wanted < lengths)
        )


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.integers(1, 4), st.integers(1, 9), st.integers(0, 9)), max_size=3),
    st.booleans(),
    st.integers(1, 2),
)
def test_each_comes_once_over_ranks_and_resumes(pack, stages, shuffle, repeats):
    options = {"clip": Clip(3, start="all"), "shuffle": shuffle, "pad_last": True, "repeats": repeats}
    state, seen, both = None, [], packfmt.concat([pack[4:], pack[:4]])
    for world_size, batch_size, batches in [*stages, (3, 4, None)]:
        for rank in range(world_size):
            loader = packfmt.Loader(both, batch_size, rank=rank, world_size=world_size, **options)
            if state:
                loader.load_state_dict(state)
            seen += starts_in(islice(loader, batches))
        state = loader.state_dict()
        if state["epoch"]:
            break
    assert Counter(seen) == dict.fromkeys(expected_starts(3, 1, 1), repeats)


def test_a_resume_gives_the_very_same_batches(pack):
    loader, resumed = (packfmt.Loader(pack, 8, clip=Clip(3, start="all"), seed=5) for _ in range(2))
    batches = iter(loader)
    list(islice(batches, 6))
    resumed.load_state_dict(loader.state_dict())
    np.testing.assert_equal(list(resumed), list(batches))
    with pytest.raises(UsageError, match="clip"):
        packfmt.Loader(pack, 8, clip=Clip(3, start="all", step=2), seed=5).load_state_dict(resumed.state_dict())


@pytest.mark.filterwarnings("ignore:The window of")
@pytest.mark.parametrize("lengths", [[500] * 64, [32_000]])
def test_data_beyond_the_window_is_mixed_and_read_about_once(tmp_path, monkeypatch, lengths):
    schema = STEPS | {"state": Array("uint8", (2048,), per_frame=True)}
    records = ({"step": steps_of(at, n), "state": np.zeros((n, 2048), np.uint8)} for at, n in enumerate(lengths))
    pack, reads = pack_of(tmp_path / "p", schema, *records), []
    accept = ReadPlan.accept
    monkeypatch.setattr(
        ReadPlan, "accept", lambda plan, read, *more: reads.append(read.size) or accept(plan, read, *more)
    )
    loader = packfmt.Loader(pack, 64, clip=Clip(4, start="all"), window="32MiB")
    monkeypatch.setattr(shuffle_buffer, "_BYTES_BEYOND_THE_WINDOW", 4 << 20)
    monkeypatch.setattr(shuffle_buffer.ShuffleBuffer, "_read_alone", only_this_epoch())
    starts = np.array(starts_in(loader))
    assert (len(set(map(tuple, starts))), loader._has_overflowed) == (sum(lengths) - 3 * len(lengths), False)
    assert 1 <= sum(reads) / (2064 * sum(lengths)) < 1.25
    stretches = (starts @ (500, 1) // 500)[: len(starts) // 64 * 64].reshape(-1, 64)
    assert np.median([len(set(batch)) for batch in stretches]) > 20  # of 64; a full shuffle has 40


def only_this_epoch(real=shuffle_buffer.ShuffleBuffer._read_alone):
    def read(buffer, plan, *more):
        if plan.start.epoch:
            raise packfmt.PackError("not counted")
        return real(buffer, plan, *more)

    return read


@pytest.fixture(scope="module")
def ranges(tmp_path_factory):
    schema = {"video": Video(), "start": Array("float64", (None,)), "end": Array("float64", (None,))}
    schema |= {"first": Array("int64", (None,)), "last": Array("int64", (None,))}
    video = [grey_frame(10 * n) for n in range(20)]
    records = [
        {
            "video": video,
            "start": [0.2, 1.0, 1.92],
            "end": [0.5, np.nan, 1.95],
            "first": [2, 10, 19],
            "last": [4, 19, 19],
        },
        {"video": video, "start": [], "end": [], "first": [], "last": []},
        {"video": video, "start": [0], "end": [0.4], "first": [0], "last": [3]},
    ]
    return pack_of(tmp_path_factory.mktemp("ranges") / "p", schema, *records, fps=10)


@pytest.mark.parametrize(
    "within", [{"within": ("start", "end"), "unit": "seconds"}, {"within": ("first", "last"), "unit": "frames"}]
)
def test_each_range_is_a_sample(ranges, within):
    (batch,) = packfmt.Loader(ranges, 9, clip=Clip(4, start="center", pad="last", **within), shuffle=False)
    assert (batch["index"].tolist(), batch["range"].tolist()) == ([0, 0, 0, 2], [0, 1, 2, 0])
    assert list(map(levels, batch["video"])) == [[2, 3, 4, 4], [13, 14, 15, 16], [19] * 4, [0, 1, 2, 3]]
    assert batch["frame_valid"].sum(axis=1).tolist() == [3, 4, 1, 4]
    (batch,) = packfmt.Loader(ranges, 400, clip=Clip(2, per_video=100, **within))
    assert set(batch["frame_index"][batch["range"] == 1, 0]) == set(range(10, 19))
    (batch,) = packfmt.Loader(ranges, 99, clip=Clip(3, start="all", step=3, **within), shuffle=False)
    assert batch["frame_index"][:, 0].tolist() == [2, 10, 13, 16, 19, 19, 0, 3]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: {"clip": Clip(2, within=("start", "end"))}, "unit="),
        (lambda: {"clip": Clip(2, within=("first", "last"), unit="seconds")}, "record 0 .* 2 to 4 lies outside"),
        (lambda: {"clip": Clip(2, within=("start", "end"), unit="frames")}, "not whole numbers"),
        (lambda: {"clip": Clip(2, within=("last", "first"), unit="frames")}, "does not lie before"),
        (lambda: {"clip": Clip(2, within=("start", "stop"), unit="seconds")}, "'stop'"),
        (lambda: {"clip": Clip(2, step=2)}, "stride"),
        (lambda: {"clip": Clip(2, start="all", per_video=2)}, "repeats"),
        (lambda: {"clip": Clip(2, start="all"), "weights": [1, 1, 1]}, "Choose one"),
        (lambda: {"clip": Clip(2, offsets={"start": [1]})}, "offsets names 'start'"),
        (lambda: {"clip": Clip(2, offsets={"video": [0.5]})}, "offset"),
    ],
)
def test_what_cannot_work_is_refused(ranges, make, message):
    with pytest.raises(UsageError, match=message):
        packfmt.Loader(ranges, 2, **make())


def test_frames_that_a_function_or_segments_repeat_are_not_valid(pack):
    (batch,) = packfmt.Loader(pack[1:2], 1, clip=packfmt.Segments(4, random=False))
    assert (batch["frame_index"].tolist(), batch["frame_valid"].tolist()) == ([[0, 0, 1, 1]], [[True, False] * 2])
    (batch,) = packfmt.Loader(
        pack[2:4], 2, clip=lambda count, rng: np.minimum([3, 1, 3] + [1] * (count - 7), count - 1), shuffle=False
    )
    np.testing.assert_equal(batch["frame_valid"], [[True, True, False], [True, True, False, False]])


@pytest.mark.parametrize("codec", ["jpeg", "h264", "tiles"])
@pytest.mark.parametrize("crop", [packfmt.CenterCrop(48, 48), packfmt.RandomResizedCrop(48, flip=True)])
def test_clips_that_share_frames_get_the_pixels_that_they_get_alone(tmp_path, each_path, codec, crop):
    scene = synthetic_image(0, 400, 460)
    frames = [encoded(scene[:, 4 * at : 4 * at + 400]) for at in range(11)]
    pack = pack_of(tmp_path / "p", {"video": Video(codec=codec)}, {"video": frames}, {"video": frames[::-1]})
    together, alone = (packfmt.Loader(pack, size, clip=Clip(3, start="all"), crop=crop) for size in (18, 1))
    found, expected = (np.concatenate([batch["video"] for batch in loader]) for loader in (together, alone))
    assert (distance(found, expected), together.stats().path) == (0, each_path)


@needs_core
def test_overlapping_clips_are_decoded_once(h264_pack, monkeypatch):
    real, decoded = packfmt.core.native.render, []

    def render(kernels, images, *more):
        is_key, picks, *_ = images["video"]
        decoded.append(len({at for pick in picks for at in range(np.flatnonzero(is_key[: pick + 1])[-1], pick + 1)}))
        assert len(set(images["originals"])) == len(set(picks))
        return real(kernels, images, *more)

    monkeypatch.setattr(packfmt.core.native, "render", render)
    list(packfmt.Loader(h264_pack, 500, clip=Clip(3, start="all"), threads=3))
    assert (sum(decoded), len(decoded)) == (h264_pack.column("frames").sum(), 3)


def test_ranges_may_be_written_as_times_but_not_end_long_after_their_video(tmp_path):
    record = {"step": steps_of(0, 700), "start": ["00:01:00.5", "1"], "end": ["00:01:11", ""], "late": [62, 73]}
    pack = pack_of(tmp_path / "p", STEPS | dict.fromkeys(("start", "end", "late"), packfmt.Json()), record, fps=10)
    (batch,) = packfmt.Loader(
        pack, 2, clip=Clip(1, start="first", within=("start", "end"), unit="seconds"), shuffle=False
    )
    assert batch["frame_index"].tolist() == [[605], [10]]
    with pytest.raises(UsageError, match="1 to 73 lies outside"):
        packfmt.Loader(pack, 2, clip=Clip(1, within=("start", "late"), unit="seconds"))
