"""Video stored as H.264. The reference is FFmpeg's own decoding of each whole video."""

import io
import json
import pickle
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import partial

import av
import numpy as np
import pytest
from helpers import (
    REPOSITORY,
    before_reads,
    built,
    command,
    distance,
    encoded,
    files_in,
    flip_bit,
    moving_frames,
    needs_core,
    played,
    video_file,
    write_files,
)
from hypothesis import given
from hypothesis import strategies as st

import packfmt
from packfmt import core
from packfmt.base.arrays import objects
from packfmt.codecs import libraries
from packfmt.codecs.render import native
from packfmt.codecs.video import frames as video
from packfmt.codecs.video import h264
from packfmt.codecs.video.h264_encoder import H264Encoder
from packfmt.format.records import Needed

GOLDEN = REPOSITORY / "tests/golden/h264.pack"
H264 = packfmt.Video(codec="h264")
CLIPS = [
    None,
    packfmt.Clip(6),
    packfmt.Clip(4, stride=5, per_video=3),
    packfmt.Clip(12, pad="last", start="center"),
    packfmt.Clip(5, fps=4),
    packfmt.Segments(3),
    lambda count, rng: rng.integers(count, size=(2, 3)),
]


def nearest(frames, among):
    return [int(np.argmin([distance(frame, other) for other in among])) for frame in frames]


def pack_of(path, videos, **options):
    with packfmt.Writer(path, {"video": H264}, **options) as writer:
        writer.write_batch({"video": videos})
    return packfmt.open(path)


def packet_of(pack, record, frame):
    """Its shard, offset and size."""
    stored = pack.selection.packs[0].first
    extent = stored.frame_offsets("video")[record] + frame
    shard = stored.contents.shards[stored.shards_of(np.array([record]))[0]]
    return f"{pack.path}/{shard.name}", *(int(stored.extent_array("video", p)[extent]) for p in ("offset", "size"))


def test_frames_come_back_in_their_order_and_colours(h264_pack):
    for record in h264_pack:
        frames, original = record["video"], moving_frames(record["label"], 3 + 3 * record["label"], 45, 63)
        assert nearest(frames, original) == list(range(len(original)))
        assert distance(frames, original) < 4
        assert np.abs(frames.mean((0, 1, 2)) - original.mean((0, 1, 2))).max() < 0.5
    stream = h264_pack.raw(5)["video"]
    assert played(stream).shape[1:] == (46, 64, 3)
    assert distance(played(stream)[:, :45, :63], h264_pack[5]["video"]) < 1


@pytest.mark.parametrize("clip", CLIPS)
@pytest.mark.parametrize("weighted", [False, True])
def test_every_clip_has_exactly_the_frames_that_it_names(h264_pack, clip, weighted):
    pack = h264_pack.subset([*range(8)] * 3)
    whole, options = [record["video"] for record in pack], {"weights": [99, 99, *[1] * 22]} if weighted else {}
    loader = packfmt.Loader(pack, 3, clip=clip, crop=packfmt.RandomCrop(21, flip=True), **options)
    for batch in loader:
        for found, index, frames, box in zip(*(batch[key] for key in ("video", "index", "frame_index", "crop_box"))):  # noqa: B905
            expected = whole[index][frames][..., box[0] : box[0] + 21, box[1] : box[1] + 21, :]
            assert np.array_equal(found, expected[..., :: -1 if box[4] else 1, :])
    assert bool(loader.stats().core_pictures) == bool(core.kernels) != bool(loader.stats().plain_pictures)
    assert bool(loader._reader.cached.size) == weighted


@pytest.mark.parametrize("clip", CLIPS)
def test_a_clips_bytes_play_on_their_own(h264_pack, clip):
    whole = [played(h264_pack.raw(number)["video"]) for number in range(len(h264_pack))]
    for batch in packfmt.Loader(h264_pack, 4, clip=clip, decode=False):
        for stream, index, frames in zip(batch["video"], batch["index"], batch["frame_index"], strict=True):
            stream = pickle.loads(pickle.dumps(stream))
            assert np.array_equal(played(stream)[stream.picks], whole[index][frames])
            assert len(played(stream)) == stream.picks.max() + 1


@pytest.mark.parametrize("pixels_at_once", [1, 9000, 1 << 20])
def test_views_and_augmentations_are_those_of_the_same_pixels_stored_raw(
    h264_pack, tmp_path, monkeypatch, pixels_at_once
):
    monkeypatch.setattr(h264, "_PIXELS_AT_ONCE", pixels_at_once)
    with packfmt.Writer(tmp_path / "raw", {"video": packfmt.Video((45, 63))}) as writer:
        writer.write_batch({"video": [record["video"] for record in h264_pack]})
    jitter = [packfmt.augment.ColorJitter(0.4, 0.4, 0.4, 0.1)]
    views = {
        "a": packfmt.View(packfmt.RandomResizedCrop(24, flip=True, interpolation="bicubic"), jitter, count=2),
        "b": packfmt.View(packfmt.Letterbox(32)),
    }
    (ours,), (raw,) = (
        packfmt.Loader(pack, 99, clip=CLIPS[-1], views=views, shuffle=False) for pack in (h264_pack, tmp_path / "raw")
    )
    assert [np.array_equal(ours[view], raw[view]) for view in views] == [True, True]


def test_the_plain_path_gives_the_cores_pixels_but_for_rounding(h264_pack, monkeypatch):
    options = {"clip": packfmt.Clip(5, 2), "crop": packfmt.RandomResizedCrop(30, flip=True)}
    (fast,) = packfmt.Loader(h264_pack, 99, **options)
    monkeypatch.setattr(core, "kernels", None)
    (plain,) = loader = packfmt.Loader(h264_pack, 99, **options)
    assert loader.stats().plain_pictures == 5 * len(h264_pack)
    assert distance(fast["video"], plain["video"]) < 0.7


@given(st.lists(st.tuples(st.integers(1, 9), st.lists(st.integers(0, 30), max_size=6)), max_size=4))
def test_a_frame_needs_its_group_up_to_itself(videos):
    frames = objects(np.array(chosen, np.int64) for _, chosen in videos)
    needed = Needed.of(frames, {"gop": np.array([gop for gop, _ in videos], np.int32)})
    assert needed.numbers[needed.picks].tolist() == [n for _, chosen in videos for n in chosen]
    for at, (gop, chosen) in enumerate(videos):
        own = slice(*needed.offsets[at : at + 2])
        assert needed.numbers[own].tolist() == sorted({m for n in chosen for m in range(n - n % gop, n + 1)})
        assert np.array_equal(needed.is_key[own], needed.numbers[own] % gop == 0)


@pytest.mark.posix
def test_only_the_frames_from_the_key_frame_on_are_read_and_checked(tmp_path, monkeypatch):
    pack = pack_of(tmp_path / "p", [moving_frames(0, 20), moving_frames(1, 4)], gop=5)
    whole, reads = pack[0]["video"], []
    for frame in (4, 13):
        flip_bit(*packet_of(pack, 0, frame)[:2])
    with monkeypatch.context() as patch:
        before_reads(patch, lambda fd, offset, size: reads.append((offset, offset + size)))
        assert np.array_equal(pack.frames(0, range(7, 13)), whole[7:13])
    assert reads == [(packet_of(pack, 0, 5)[1], packet_of(pack, 0, 13)[1])]
    assert np.array_equal(pack.frames(0, [19, 3, 3]), whole[[19, 3, 3]])
    assert pack.frames(0, []).shape == (0, 32, 48, 3)
    with pytest.raises(packfmt.CorruptError, match="record 0"):
        pack.frames(0, [14])
    assert [loss["record"] for loss in packfmt.repair(pack.path, tmp_path / "q").damaged_records] == [0]
    assert packfmt.open(tmp_path / "q").raw(0) == pack.raw(1)
    assert packfmt.verify(tmp_path / "q").ok


@pytest.mark.parametrize("forgery", ["noise", "empty", "cut", "no key frame", "other size", "two frames"])
def test_packets_that_pass_their_checksums_but_are_wrong_give_an_error(tmp_path, monkeypatch, forgery):
    other = pack_of(tmp_path / "other", [moving_frames(0, 1, 400, 400)]).raw(0)["video"]
    encode, packets = H264Encoder.encode, []

    def forged(encoder, frame):
        packet = encode(encoder, frame)
        packets.append(packet.data)
        if len(packets) != 5:
            return packet
        wrong = {
            "noise": bytes(range(256)),
            "empty": b"",
            "cut": packet.data[: len(packet.data) // 2],
        }
        wrong |= {"no key frame": packets[3], "other size": bytes(other), "two frames": packets[3] + packets[2]}
        return type(packet)(wrong[forgery], packet.size, packet.original_size)

    with monkeypatch.context() as patch:
        patch.setattr(H264Encoder, "encode", forged)
        pack = pack_of(tmp_path / "p", [moving_frames(0, 8), moving_frames(1, 8)], gop=4)
    with pytest.raises(packfmt.CorruptError, match=r"record 0.*H\.264"):
        pack.frames(0, [1, 5])
    with pytest.warns(packfmt.PackWarning, match="record 0"):
        (batch,) = packfmt.Loader(pack, 2, on_error="skip")
    assert np.array_equal(batch["video"], [pack[1]["video"]] * 2)


@pytest.mark.parametrize("size", [(1, 1), (2, 3), (17, 1), (15, 33), (2, 16384)])
def test_any_frame_size_works(tmp_path, size):
    frames = np.broadcast_to(np.uint8([[200, 40, 90], [20, 160, 220]])[:, None, None], (2, *size, 3))
    assert distance(pack_of(tmp_path / "p", [frames], crf=10)[0]["video"], frames) < 2


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda _: packfmt.Video(codec="av1"), "codec must be .jpeg. or .h264."),
        (lambda _: packfmt.Video((8, 8), codec="h264"), "Choose one"),
        (lambda path: packfmt.Writer(path, {"v": packfmt.Video()}, gop=4), "are for H.264"),
        (lambda path: packfmt.Writer(path, {"v": H264}, quality=80), "give crf"),
        (lambda path: packfmt.Writer(path, {"v": H264}, crf=52), "crf must be 0 to 51"),
        (lambda path: packfmt.Writer(path, {"n": int}, fps=5), "fps needs"),
        (lambda path: pack_of(path, [np.zeros((1, 2, 16386, 3), np.uint8)]), "--max-side"),
        (lambda path: pack_of(path, [[np.zeros((4, n, 3), np.uint8) for n in (4, 6)]]), "mixes frame sizes"),
        (lambda path: packfmt.build(".", path, crf=0), "Add --codec h264"),
        (lambda path: packfmt.build(".", path, codec="h264", gop=0), "gop must be"),
        (lambda path: packfmt.build(".", path, codec="h264", quality=80), "give --crf"),
        (lambda path: packfmt.build(".", path, codec="h264", raw="8x8"), "Choose one of --raw and --codec"),
        (lambda path: packfmt.build(write_files(path / "in", ["a.jpg"]), path / "p", codec="h264"), "does not apply"),
        (lambda path: packfmt.merge(GOLDEN.parent / "pixel-types.pack", path, codec="h264"), "is for video"),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, make, message):
    with pytest.raises(packfmt.UsageError, match=message):
        make(tmp_path / "p")


@pytest.fixture
def bursts(tmp_path):
    frames = {f"{v % 2}/{v}/{n + 3}.png": f for v in range(4) for n, f in enumerate(moving_frames(v, 20))}
    return write_files(tmp_path / "src", {name: encoded(pixels, "PNG") for name, pixels in frames.items()})


def test_the_bytes_depend_on_no_workers_memory_or_parts(bursts, tmp_path, monkeypatch):
    options = {"kind": "frames", "codec": "h264", "gop": 6}
    packfmt.build(bursts, tmp_path / "plain", workers=1, **options)
    monkeypatch.setattr(video, "LONG_VIDEO_BYTES", 500)
    monkeypatch.setattr("packfmt.reading.copying.LONG_VIDEO_BYTES", 500)
    monkeypatch.setattr("packfmt.storage.local.LIMITS", packfmt.storage.protocol.ReadLimits(300, 0))
    packfmt.build(bursts, tmp_path / "tight", workers=3, memory="64KiB", **options)
    packfmt.merge([packfmt.build(bursts, tmp_path / f"{n}", part=(n, 2), **options) for n in (0, 1)], tmp_path / "m")
    assert files_in(tmp_path / "plain") == files_in(tmp_path / "tight") == files_in(tmp_path / "m")


def test_gop_and_crf_take_effect(bursts, tmp_path):
    def pack_with(*flags):
        command("build", bursts, tmp_path / "p", "--kind", "frames", "--codec", "h264", "--overwrite", *flags)
        stream = packfmt.open(tmp_path / "p").raw(0)["video"]
        with av.open(io.BytesIO(stream)) as container:
            return len(stream), [n for n, frame in enumerate(container.decode()) if frame.key_frame]

    (usual, keys), (better, _), (_, rare) = pack_with(), pack_with("--crf", 10), pack_with("--gop", 15)
    assert (keys, rare, better > 1.3 * usual) == ([0, 8, 16], [0, 15], True)


def test_merge_changes_the_codec_and_keeps_all_else(bursts, tmp_path):
    build = partial(built, bursts, kind="frames", fps=10)
    pngs, direct = build(tmp_path / "pngs"), build(tmp_path / "direct", codec="h264", gop=5)
    assert "4: video encoded anew" in command("merge", pngs.path, tmp_path / "m", "--codec", "h264", "--gop", 5)
    merged = packfmt.open(tmp_path / "m")
    assert [merged.raw(n) for n in range(4)] == [direct.raw(n) for n in range(4)]
    for column in ("fps", "frame_number", "frame_time", "gop", "original_width"):
        np.testing.assert_equal(list(merged.column(column)), list(direct.column(column)))
    both = packfmt.open(packfmt.merge([direct.path, pngs.path], tmp_path / "both", codec="h264", shuffle=False))
    assert both.column("gop").tolist() == [5] * 4 + [8] * 4
    back = packfmt.open(packfmt.merge(direct.path, tmp_path / "back", codec="jpeg"))
    assert (back.schema["video"], distance(back[1]["video"], direct[1]["video"]) < 3) == (packfmt.Video(), True)


def test_extract_gives_files_that_play_at_the_sources_times(tmp_path):
    data = video_file(moving_frames(0, 12), "matroska", stamps=[*range(6), *range(10, 16)])
    pack = built(
        write_files(tmp_path / "src", {"run/a.b.mkv": data}), tmp_path / "p", codec="h264", gop=5, classes=["run"]
    )
    packfmt.extract(pack, tmp_path / "out")
    files = files_in(tmp_path / "out")
    assert json.loads(files.pop("records.jsonl")) == {"label": 0, "key": "run/a.b.mkv", "video": "run/a.b.mp4"}
    assert np.array_equal(played(files["run/a.b.mp4"]), played(pack.raw(0)["video"]))
    with av.open(io.BytesIO(files["run/a.b.mp4"])) as container:
        packets = [packet for packet in container.demux() if packet.size]
    assert [round(packet.pts * packet.time_base * 10) for packet in packets] == [*range(6), *range(10, 16)]
    assert [n for n, packet in enumerate(packets) if packet.is_keyframe] == [0, 5, 10]


def test_preview_shows_the_frames(tmp_path):
    frames = np.repeat(np.arange(8, dtype=np.uint8) * 30, 32 * 32 * 3).reshape(8, 32, 32, 3)
    sheet = np.asarray(packfmt.preview(pack_of(tmp_path / "p", [frames])))
    assert np.rint(sheet[86, 86::166, 0] / 30).tolist() == list(range(8))


def test_bytes_are_read_and_checked_without_pyav(h264_pack):
    script = """
import sys; sys.modules["av"] = None
import packfmt
print(packfmt.verify(sys.argv[1]).ok, len(list(packfmt.Loader(sys.argv[1], 99, decode=False))))
list(packfmt.Loader(sys.argv[1], 99))
"""
    result = subprocess.run([sys.executable, "-c", script, h264_pack.path], capture_output=True, text=True)
    assert (result.stdout, "pip install av" in result.stderr) == ("True 1\n", True)


def test_the_golden_pack_keeps_its_frames_and_its_order(tmp_path, short_videos_start_at_0):
    pack = packfmt.open(GOLDEN)
    assert json.loads((GOLDEN / "manifest.json").read_text())["required_features"] == ["h264"]
    assert (pack.schema, packfmt.verify(GOLDEN).ok) == ({"video": H264, "label": int}, True)
    expected = json.loads((GOLDEN.parent / "h264.json").read_text())
    assert distance([record["video"][-1, ::4, ::4] for record in pack], expected["last_frames"]) < 0.7
    for clip, (frames, indices) in zip(CLIPS[1:-1], expected["epochs"], strict=True):
        (batch,) = packfmt.Loader(pack, 99, clip=clip, decode=False)
        assert (batch["frame_index"].tolist(), batch["index"].tolist()) == (frames, indices)
    assert [pack.selection.placement(list(pack.schema), clip).costs.total for clip in CLIPS[:-1]] == expected["costs"]
    with packfmt.Writer(shutil.copytree(GOLDEN, tmp_path / "p"), pack.schema, append=True) as writer:
        writer.write({"video": moving_frames(0, 2), "label": 9})
    assert [record["label"] for record in packfmt.open(tmp_path / "p")] == [*pack.column("label"), 9]


def frames_or_damage(pack):
    try:
        return [pack.frames(number, [9, 2, 3]).tobytes() for number in range(len(pack))]
    except packfmt.CorruptError:
        return None


@needs_core
def test_the_core_decodes_what_pyav_does_and_refuses_the_same(tmp_path, monkeypatch):
    if libraries.ffmpeg() is None:
        pytest.skip("the core does not know this version of FFmpeg")
    rng, encode, verdicts = np.random.default_rng(0), h264.H264Codec.encode, []

    def spoilt(codec, *arguments):
        image = encode(codec, *arguments)
        data = bytearray(image.data)
        if verdicts and rng.random() < 0.1:
            data[rng.integers(len(data))] ^= 1 << rng.integers(8)
        return replace(image, data=bytes(data))

    monkeypatch.setattr(h264.H264Codec, "encode", spoilt)
    for number in range(60):
        pack = pack_of(tmp_path / str(number), [moving_frames(0, 10)])
        with monkeypatch.context() as patch:
            if not verdicts:
                patch.delattr(h264, "_decoded")  # so that the core is known to have done it
            verdicts.append(frames_or_damage(pack))
        with monkeypatch.context() as patch:
            patch.setattr(native, "ffmpeg", lambda: None)
            assert frames_or_damage(pack) == verdicts[-1]
    assert (verdicts[0] is not None, verdicts.count(None) > 5) == (True, True)
