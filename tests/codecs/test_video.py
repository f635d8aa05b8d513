import struct
from collections import Counter

import av
import numpy as np
import pytest
from helpers import (
    built,
    by_key,
    command,
    damage_record,
    distance,
    encoded,
    files_in,
    grey_frame,
    jpeg,
    levels,
    synthetic_image,
    video_file,
    write_files,
)

import packfmt
from packfmt import core
from packfmt.codecs.image.codec import ImageCodec
from packfmt.codecs.video import frames as video


def burst(names, folder="clip"):
    return {f"{folder}/{name}": encoded(grey_frame(10 * at), "PNG") for at, name in enumerate(names)}


@pytest.mark.parametrize(
    ("pattern", "numbers"),
    [
        ("frame{}.png", [8, 9, 10, 11]),
        ("cam2_{}_v1.png", [0, 1, 2]),
        ("{:04}.png", [9998, 9999, 10000, 10001]),
        ("f{0}_t{0}5.png", [9, 10, 11]),
    ],
)
def test_frames_are_ordered_by_number(tmp_path, pattern, numbers):
    pack = built(
        write_files(tmp_path / "src", burst(map(pattern.format, numbers))), tmp_path / "p", kind="frames", fps=10
    )
    assert (pack.classes, pack[0]["key"], levels(pack[0]["video"])) == (None, "clip", list(range(len(numbers))))
    assert pack.column("frame_number")[0].tolist() == numbers
    assert pack.column("frame_time")[0][1] == 0.1


def test_class_folders_above_bursts_and_the_hint(tmp_path):
    names = [f"{n}.png" for n in range(5)]
    counts = {"run/a": 5, "jump/a": 5, "jump/b": 4}
    files = {
        f"{video}/{name}": encoded(synthetic_image(0) // 2 + at, "PNG")
        for video, count in counts.items()
        for at, name in enumerate(names[:count])
    }
    src = write_files(tmp_path / "src", files)
    pack = built(src, tmp_path / "p", kind="frames")
    assert {key: (r["label"], len(r["video"])) for key, r in by_key(pack).items()} == {
        "jump/a": (0, 5),
        "jump/b": (0, 4),
        "run/a": (1, 5),
    }
    assert "--kind frames" in command("build", src, tmp_path / "images", status=1)
    assert "--kind frames" not in command(
        "build",
        write_files(tmp_path / "cats", [f"{kind}/images/{n}.jpg" for kind in ("cat", "dog") for n in range(9)]),
        tmp_path / "c",
    )


def test_gaps_and_repeats_are_reported(tmp_path):
    src = write_files(
        tmp_path / "src", burst(["1.png", "2.png", "7.png"], "a") | burst(["01.png", "1.png", "2.png"], "b")
    )
    output = command("build", src, tmp_path / "p", "--kind", "frames")
    assert "gaps in 1 folder: 'a: 2 to 7'" in output
    assert "repeated in 1 folder, and all are kept: 'b: 1'" in output


@pytest.mark.parametrize("other", ["x_{}.png", "cam2_{}.png"])
def test_mixed_series_are_refused_until_a_pattern_chooses(tmp_path, other):
    src = write_files(tmp_path / "src", burst([name.format(n) for name in ("cam1_{}.png", other) for n in range(3)]))
    assert "--pattern" in command("build", src, tmp_path / "p", "--kind", "frames", status=1)
    assert levels(built(src, tmp_path / "p", kind="frames", pattern="cam1_*")[0]["video"]) == [0, 1, 2]


def test_mixed_sizes_are_refused(tmp_path):
    src = write_files(tmp_path / "src", {"a/1.jpg": jpeg(1), "a/2.jpg": jpeg(2, 20, 20)})
    assert "mixes frame sizes: frame 2 is 20x20" in command("build", src, tmp_path / "p", "--kind", "frames", status=1)


@pytest.mark.parametrize(
    ("suffix", "container", "codec"),
    [
        ("mp4", "mp4", "libx264"),
        ("avi", "avi", "mpeg4"),
        ("webm", "webm", "libvpx"),
        ("mkv", "matroska", "mpeg4"),
        ("mov", "mov", "mpeg4"),
    ],
)
def test_video_files(tmp_path, suffix, container, codec):
    src = write_files(
        tmp_path / "src", {f"v.{suffix}": video_file([grey_frame(10 * n) for n in range(20)], container, codec)}
    )
    pack = built(src, tmp_path / "all")
    assert (levels(pack[0]["video"]), pack.column("fps")[0], pack.column("frames")[0]) == (list(range(20)), 10, 20)
    pack = built(src, tmp_path / "half", fps=5, short_side=16, quality=80)
    assert (levels(pack[0]["video"]), pack[0]["video"].shape[1:]) == (list(range(0, 20, 2)), (16, 24, 3))
    assert (pack.column("frame_number")[0][3], pack.column("original_width")[0]) == (6, 48)
    assert pack.column("frame_time")[0][3] == pytest.approx(0.6)


@pytest.mark.parametrize("transfer", [1, 3], ids=["BT.709", "reserved"])
def test_hd_video_keeps_its_colours(tmp_path, transfer):
    green_in_bt709 = np.repeat(np.uint8([146, 70, 60]), [32 * 48, 16 * 24, 16 * 24]).reshape(48, 48)
    with av.open(str(write_files(tmp_path, {"src/v.mp4": ""}) / "src/v.mp4"), "w") as output:
        tags = {"x264-params": "colormatrix=bt709", "qp": "0"}
        stream = output.add_stream("libx264", rate=10, height=32, width=48, options=tags)
        stream.codec_context.colorspace, stream.codec_context.color_trc = 1, transfer
        frame = av.VideoFrame.from_ndarray(green_in_bt709, format="yuv420p")
        output.mux([*stream.encode(frame), *stream.encode()])
    assert np.abs(built(tmp_path / "src", tmp_path / "p")[0]["video"].mean((0, 1, 2)) - (30, 200, 29)).max() < 4


def test_metadata_that_is_not_utf_8_does_not_matter(tmp_path):
    data = video_file([grey_frame(90)] * 3, "avi").replace(b"Lavf", b"L\xe4vf")
    assert levels(built(write_files(tmp_path / "src", {"v.avi": data}), tmp_path / "p")[0]["video"]) == [9] * 3


def test_fps_follows_uneven_timestamps(tmp_path):
    data = video_file([grey_frame(10 * n) for n in range(5)], "matroska", stamps=[0, 1, 2, 7, 8])
    assert levels(built(write_files(tmp_path / "src", {"v.mkv": data}), tmp_path / "p", fps=10)[0]["video"]) == [
        0,
        1,
        2,
        2,
        2,
        3,
        3,
        3,
        4,
    ]


@pytest.mark.parametrize(("matrix", "turns"), [((0, 1, -1, 0), -1), ((-1, 0, 0, -1), 2), ((0, -1, 1, 0), 1)])
def test_rotation_metadata_is_applied(tmp_path, matrix, turns):
    frame = grey_frame(0)
    frame[:16, :16] = 255
    data = bytearray(video_file([frame] * 2))
    a, b, c, d = (value << 16 for value in matrix)
    struct.pack_into(">5i", data, data.index(b"tkhd") + 44, a, b, 0, c, d)
    pack = built(write_files(tmp_path / "src", {"v.mp4": data}), tmp_path / "p")
    assert distance(pack[0]["video"][0], np.rot90(frame, turns)) < 3


def test_videos_that_cannot_be_decoded_are_named(tmp_path):
    good = video_file([grey_frame(9)] * 9)
    playlist = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\ngood.mp4\n#EXT-X-ENDLIST\n"
    src = write_files(
        tmp_path / "src",
        {
            "good.mp4": good,
            "cut.mp4": good[:300],
            "cut.mkv": video_file([grey_frame(9)] * 99, "matroska")[:-500],
            "empty.avi": b"",
            "list.mp4": playlist,
        },
    )
    with pytest.raises(packfmt.BadFilesError) as caught:
        packfmt.build(src, tmp_path / "p")
    assert [name for name, _ in caught.value.files] == ["cut.mkv", "cut.mp4", "empty.avi", "list.mp4"]
    assert len(built(src, tmp_path / "p", skip_bad=True)) == 1


def test_long_videos_go_through_files_and_give_the_same_bytes(tmp_path, monkeypatch):
    src = write_files(tmp_path / "src", {f"{v}/{n}.jpg": jpeg(50 * v + n) for v in range(4) for n in range(30)})
    packfmt.build(src, tmp_path / "held", kind="frames")
    monkeypatch.setattr(video, "LONG_VIDEO_BYTES", 5000)
    monkeypatch.setattr("packfmt.reading.copying.LONG_VIDEO_BYTES", 5000)
    packfmt.build(src, tmp_path / "spooled", kind="frames", memory="64KiB")
    assert files_in(tmp_path / "held") == files_in(tmp_path / "spooled")


def chosen(pack, clip, label):
    batches = packfmt.Loader(pack.subset(pack.column("label") == label), 9, clip=clip, shuffle=False, decode=False)
    return next(iter(batches))["frame_index"].tolist()


@pytest.mark.parametrize(
    ("clip", "label", "expected"),
    [
        (packfmt.Clip(5), 0, [[0, 1, 2, 0, 1]]),
        (packfmt.Clip(4, stride=2, pad="last"), 1, [[0, 2, 4, 4]]),
        (packfmt.Clip(3, stride=2, start="center"), 4, [[3, 5, 7]]),
        (packfmt.Clip(2, start="first"), 4, [[0, 1]]),
        (packfmt.Clip(3, start="uniform", per_video=3), 4, [[0, 1, 2], [4, 5, 6], [8, 9, 10]]),
        (packfmt.Segments(3, random=False), 3, [[1, 4, 7]]),
        (lambda count, rng: [count - 1, 0, 0], 2, [[6, 0, 0]]),
        (None, 0, [[0, 1, 2]]),
    ],
)
def test_frames_are_chosen_as_described(video_pack, clip, label, expected):
    assert chosen(video_pack, clip, label) == expected


@pytest.mark.parametrize(
    "clip", [packfmt.Clip(4, 2, per_video=3), packfmt.Segments(4), lambda n, rng: rng.integers(n, size=(2, 3))]
)
def test_clips_hold_their_frames_under_one_crop(video_pack, clip):
    draws = Counter()
    for batch in packfmt.Loader(video_pack, 5, clip=clip, crop=packfmt.RandomCrop(20, flip=True)):
        draws.update(batch["index"].tolist())
        for at, (top, left, _, _, flipped) in enumerate(batch["crop_box"]):
            frames = video_pack[batch["index"][at]]["video"][batch["frame_index"][at]][
                ..., top : top + 20, left : left + 20, :
            ]
            assert np.array_equal(batch["video"][at], frames[..., ::-1, :] if flipped else frames)
    assert draws == dict.fromkeys(range(12), getattr(clip, "per_video", 1))


def timed_pack(path, rate, stamps, **options):
    data = video_file([grey_frame(9)] * len(stamps), "matroska", rate=rate, stamps=stamps)
    with packfmt.Writer(path, {"video": packfmt.Video(), "label": int}, **options) as writer:
        writer.write({"video": data, "label": 0})
    return packfmt.open(path)


@pytest.mark.parametrize(
    ("rate", "stamps", "clip", "expected"),
    [
        (30, range(30), packfmt.Clip(4, fps=7.5, start="first"), [0, 4, 8, 12]),
        (30, range(30), packfmt.Clip(5, fps=12, start="first"), [0, 2, 5, 7, 10]),
        (10, range(30), packfmt.Clip(5, fps=20, start="first"), [0, 0, 1, 1, 2]),
        (10, range(5), packfmt.Clip(4, fps=5), [0, 2, 4, 1]),
        (10, range(5), packfmt.Clip(4, fps=5, pad="last"), [0, 2, 4, 4]),
        (10, [0, 1, 2, 3, 4, 8, 12, 13, 14], packfmt.Clip(4, fps=2.5, start="first"), [0, 4, 5, 6]),
    ],
)
def test_a_clip_with_fps_steps_by_time(tmp_path, rate, stamps, clip, expected):
    assert chosen(timed_pack(tmp_path / "p", rate, stamps), clip, 0) == [expected]


@pytest.mark.parametrize("start", ["random", "center", "uniform"])
@pytest.mark.parametrize("stride", [1, 3, 9])
def test_a_rate_that_divides_the_videos_is_a_stride(tmp_path, start, stride):
    pack = timed_pack(tmp_path / "p", 30, range(40), fps=25)
    by_time, by_frames = (
        packfmt.Clip(6, start=start, per_video=9, **step) for step in ({"fps": 25 / stride}, {"stride": stride})
    )
    assert chosen(pack, by_time, 0) == chosen(pack, by_frames, 0)


def test_fps_is_refused_with_a_stride_or_an_unknown_rate(video_pack):
    for options in ({"fps": 5, "stride": 2}, {"fps": 0}, {"fps": "5"}, {"fps": float("nan")}):
        with pytest.raises(packfmt.UsageError, match="fps"):
            packfmt.Clip(4, **options)
    with pytest.raises(packfmt.UsageError, match=r"fps=5\.0\) needs each video's rate.*videos\.pack.*--fps"):
        packfmt.Loader(video_pack, 2, clip=packfmt.Clip(4, fps=5))


def test_a_clip_function_that_goes_out_of_range_is_refused(video_pack):
    with pytest.raises(packfmt.PackError, match="clip function returned"):
        list(packfmt.Loader(video_pack, 2, clip=lambda count, rng: [count]))


def test_only_chosen_frames_are_read_and_each_is_decoded_once(tmp_path, monkeypatch):
    pack = built(write_files(tmp_path / "src", [f"v/{n}.jpg" for n in range(6)]), tmp_path / "p", kind="frames")
    whole = pack[0]["video"]
    damage_record(pack.path, 0)
    assert np.array_equal(pack.frames(0, [5, 1, 1]), whole[[5, 1, 1]])
    assert pack.raw(0, frames=[2])["video"] == [jpeg(2)]
    calls, decode = [], ImageCodec.decode
    monkeypatch.setattr(core, "kernels", None)  # test_core.py has the same for the core
    monkeypatch.setattr(ImageCodec, "decode", lambda *arguments: calls.append(1) or decode(*arguments))
    (batch,) = packfmt.Loader(pack, 1, clip=lambda count, rng: [3, 4, 3, 3])
    assert (np.array_equal(batch["video"][0], whole[[3, 4, 3, 3]]), len(calls)) == (True, 2)
    with pytest.raises(packfmt.CorruptError):
        pack[0]


@pytest.mark.parametrize("clip", [packfmt.Clip(8, stride=4), packfmt.Clip(8, fps=2.5)], ids=repr)
def test_every_frame_of_a_short_video_gets_its_turn(tmp_path, clip):
    with packfmt.Writer(tmp_path / "p", {"video": packfmt.Video()}, fps=10) as writer:
        writer.write({"video": [jpeg(0)] * 10})
    (batch,) = packfmt.Loader(tmp_path / "p", 60, clip=clip, repeats=60, decode=False)
    assert (set(batch["frame_index"][:, 0]), set(batch["frame_index"].flat)) == ({0, 1, 2, 3}, set(range(10)))


@pytest.mark.parametrize("clip", [packfmt.Clip(3, stride=2), packfmt.Segments(3)], ids=repr)
def test_the_videos_of_a_record_show_the_same_times(tmp_path, clip):
    schema = dict.fromkeys(("front", "wrist"), packfmt.Video())
    with packfmt.Writer(tmp_path / "p", schema) as writer:
        for counts in ((20, 12), (9, 18)):
            writer.write(
                {name: [grey_frame(10 * n) for n in range(count)] for name, count in zip(schema, counts, strict=True)}
            )
    (batch,) = packfmt.Loader(tmp_path / "p", 40, clip=clip, repeats=20)
    assert np.array_equal(batch["front"], batch["wrist"])
    assert len(np.unique(batch["front"][:, 0, 0, 0, 0])) > 2
