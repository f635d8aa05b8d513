"""What a build makes of video files: containers, ranges, odd images, and the advice on size."""

import io
import shutil
from fractions import Fraction

import av
import numpy as np
import pytest
from helpers import built, by_key, command, files_in, grey_frame, jpeg, levels, moving_frames, video_file, write_files

import packfmt
from packfmt.codecs.image.encode import Encoding
from packfmt.codecs.video import ranges as video_cuts

RAMP = [grey_frame(10 * n) for n in range(25)]


def tagged_video(options=None, frames=RAMP[:4], **settings):
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="mp4") as output:
        stream = output.add_stream("libx264", rate=10, height=32, width=48, options=options)
        for name, value in settings.items():
            setattr(stream.codec_context, name, value)
        for pixels in frames:
            frame = av.VideoFrame.from_ndarray(pixels).reformat(format="yuv420p")
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "container", "codec"),
    [
        ("v.ts", "mpegts", "mpeg2video"),
        ("v.mxf", "mxf", "mpeg2video"),
        ("v.dat", "nut", "mpeg4"),
        ("v", "asf", "wmv2"),
        ("v.264", "h264", "libx264"),
        ("v.y4m", "yuv4mpegpipe", "rawvideo"),
        ("v.ogg", "ogg", "libvpx"),
        ("v.mjpeg", "mjpeg", "mjpeg"),
    ],
)
@pytest.mark.parametrize("in_archive", [False, True])
def test_any_container_under_any_name_is_a_video(tmp_path, name, container, codec, in_archive):
    others = {
        "notes.ts": "Get a = 1;\n" * 99,
        "about.nfo": "text\n" * 999,
        "w.pt": np.random.default_rng(0).bytes(9999),
    }
    src = write_files(tmp_path / "src", {name: video_file(RAMP, container, codec, rate=25), **others})
    summary = packfmt.build(shutil.make_archive(src, "gztar", src) if in_archive else src, tmp_path / "p")
    (record,) = packfmt.open(summary)
    assert (record["key"], levels(record["video"]), summary.report["ignored"]) == (
        name,
        [*range(25)],
        {"not videos": 3},
    )


def test_a_playlist_opens_no_other_file(tmp_path, monkeypatch):
    monkeypatch.chdir(write_files(tmp_path, {"outside.mp4": video_file(RAMP)}))
    files = {"good.mp4": video_file(RAMP), "list": "ffconcat version 1.0\nfile outside.mp4\n"}
    assert built(write_files(tmp_path / "src", files), tmp_path / "p").column("key").tolist() == ["good.mp4"]


@pytest.mark.parametrize("codec", ["libx264", "mpeg2video"])
def test_recordings_that_were_joined_are_sound(tmp_path, codec):
    joined = b"".join(video_file(part, "mpegts", codec) for part in (RAMP[:12], RAMP[12:]))
    assert levels(built(write_files(tmp_path / "src", {"v.ts": joined}), tmp_path / "p")[0]["video"]) == list(range(25))


def test_a_recording_that_starts_between_key_frames_is_stored_from_the_first(tmp_path):
    first, second = (video_file(part, "mpegts", "libx264") for part in (RAMP[:12], RAMP[12:]))
    src = write_files(tmp_path / "src", {"late.ts": first[188 * 9 :] + second})
    assert levels(built(src, tmp_path / "p")[0]["video"]) == list(range(12, 25))


def test_lost_packets_and_impossible_seeks_cost_only_their_own_file(tmp_path):
    frames = moving_frames(0, 40)
    stream, nut = video_file(frames, "mpegts", "libx264"), video_file(frames, "nut", "libx264")
    middle = len(stream) // 376 * 188
    files = {"good.mp4": video_file(RAMP), "hole.ts": stream[:middle] + stream[middle + 188 * 5 :]}
    summary = packfmt.build(
        write_files(tmp_path / "src", files | {"cut.nut": nut[: len(nut) * 6 // 10]}),
        tmp_path / "p",
        skip_bad=True,
        codec="h264",
    )
    assert ("good.mp4" in by_key(packfmt.open(summary)), [one["name"] for one in summary.report["skipped"]][-1]) == (
        True,
        "hole.ts",
    )


@pytest.mark.parametrize("codec", ["jpeg", "h264"])
@pytest.mark.parametrize(("aspect", "options", "size"), [(2, {}, (32, 96)), (0.5, {"short_side": 12}, (16, 12))])
def test_non_square_pixels_are_applied(tmp_path, codec, aspect, options, size):
    src = write_files(tmp_path / "src", {"v.mp4": tagged_video(sample_aspect_ratio=Fraction(aspect))})
    summary = packfmt.build(src, tmp_path / "p", codec=codec, **options)
    pack = packfmt.open(summary)
    assert (pack[0]["video"].shape[1:3], pack.column("original_width")[0]) == (size, 48)
    assert summary.report["converted"] == {"video with non-square pixels, resized to its aspect ratio": 1}


def ranges_of(tmp_path, rows, *flags, status=0):
    files = {"src/v.mp4": video_file(RAMP), "src/w.mp4": video_file(RAMP[::-1]), "list.csv": rows}
    write_files(tmp_path, files)
    arguments = (tmp_path / "src", tmp_path / "p", "--labels", tmp_path / "list.csv", "--no-shuffle", *flags)
    output = command("build", *arguments, status=status)
    return None if status else [levels(record["video"]) for record in packfmt.open(tmp_path / "p")], output


@pytest.mark.parametrize("codec", ["jpeg", "h264"])
@pytest.mark.parametrize(
    ("rows", "said"),
    [
        ("path,start,end\nv,22,24\nw,0,1\nv,3,5\nv,4,7", ", in frames"),
        ("Path,Offset,FRAMES\nv,22,3\nw,0,2\nv,3,3\nv,4,4", ", in frames"),
        ("path,start,end\nv,2.2,\nw,,0.2\nv,0.25,0.6\nv,0.4,0.8", ", in seconds"),
        ("path,start,end\nv,00:00:02.2,0:04\nw,0,0.2\nv,0:00.3,0:00.6\nv,0:00.4,0:00.8", ", in seconds"),
        ("path,start_seconds,end_seconds\nv,2.2,2.5\nw,0,0.2\nv,0.3,0.6\nv,0.4,0.8", "Built"),
    ],
)
def test_ranges_cut_video_files_in_one_pass(tmp_path, monkeypatch, codec, rows, said):
    opened, open_video = [], video_cuts.opened_video
    monkeypatch.setattr(video_cuts, "opened_video", lambda *given: opened.append(1) or open_video(*given))
    found, output = ranges_of(tmp_path, rows, "--codec", codec)
    assert (found, len(opened), said in output) == ([[22, 23, 24], [24, 23], [3, 4, 5], [4, 5, 6, 7]], 2, True)
    assert packfmt.open(tmp_path / "p").column("frame_number")[2].tolist() == [3, 4, 5]


def test_a_range_is_resampled_from_its_own_start(tmp_path):
    assert ranges_of(tmp_path, "path,start,end\nv,3,9", "--fps", 5)[0] == [[3, 5, 7, 9]]
    ntsc = video_file(RAMP * 3, rate=Fraction(30000, 1001))
    (video,) = video_cuts.prepare_ranges(io.BytesIO(ntsc), [video_cuts.Range(1, 2, True)], Encoding(), 5, str(tmp_path))
    assert video.numbers.tolist() == [30, 36, 42, 48, 54]


def test_a_range_is_the_same_whatever_shares_its_pass(tmp_path):
    rows = "path,start,end\n" + "".join(f"v,{n},{n + 9}\n" for n in range(6))
    ranges_of(tmp_path, rows, "--codec", "h264")
    options = {"labels": tmp_path / "list.csv", "codec": "h264", "shuffle": False}
    parts = [packfmt.build(tmp_path / "src", tmp_path / f"{n}", part=(n, 6), **options) for n in range(6)]
    assert files_in(packfmt.merge(parts, tmp_path / "m").path) == files_in(tmp_path / "p")


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("path,start,end\nv,0,9\nv,20,25", "frames 20 to 25, and it has the frames 0 to 24"),
        ("path,start,end\nv,30.0,40.0", "seconds 30 to 40, and it has the frames 0 to 24 in 2.50 seconds"),
        ("path,start,end\nv,2.2,4.6", "seconds 2.2 to 4.6, and it has the frames 0 to 24 in 2.50 seconds"),
        ("path,start,end\nv,0.31,0.32", "hold no frame"),
        ("path,start,end\nv,5,2", "line 2"),
        ("path,start,end\nv,soon,later", "'soon' is not a number"),
        ("path,start_seconds,frames\nv,1,2", "mixes frames and seconds"),
    ],
)
def test_a_range_that_cannot_be_cut_is_named(tmp_path, rows, message):
    assert message in ranges_of(tmp_path, rows, status=1)[1]


@pytest.mark.parametrize(
    ("rows", "flags", "count"),
    [
        ("path,time_start,time_end\nv,17,27", [], 1),
        ("path,frames\nv,9", [], 1),
        ("path,start,end\nv,1,2\nv,4,6", ["--group"], 1),
    ],
)
def test_columns_that_only_describe_a_video_leave_it_whole(tmp_path, rows, flags, count):
    assert ranges_of(tmp_path, rows, *flags)[0] == [list(range(25))] * count


def test_several_starts_that_cut_nothing_are_refused(tmp_path):
    assert "cuts nothing" in ranges_of(tmp_path, "path,start_frame,stop_frame\nv,1,2\nv,4,6", status=1)[1]


@pytest.mark.parametrize(("kind", "expected"), [("int", [1, 2]), ("float", list(range(10, 20)))])
def test_ranges_that_may_be_seconds_or_frames_need_a_type(tmp_path, kind, expected):
    rows = "path,start,end\nv,1,2"
    assert f"--types start={kind}" in ranges_of(tmp_path, rows, status=1)[1]
    assert ranges_of(tmp_path, rows, "--types", f"start={kind}")[0] == [expected]


@pytest.mark.parametrize("rows", ["v,0,2\nv,2,4", "v,0,1\nv,1,2\nv,2,20", "v,1,"])
def test_seconds_that_are_rounded_up_mistyped_or_open_are_not_cut_as_frames(tmp_path, rows):
    assert "--types start=float" in ranges_of(tmp_path, "path,start,end\n" + rows, status=1)[1]


@pytest.mark.parametrize(("row", "flags"), [("v,22,", []), ("v,2,", ["--types", "start=int"])])
def test_an_empty_end_leaves_the_start_a_frame_number(tmp_path, row, flags):
    assert ranges_of(tmp_path, "path,start,end\n" + row, *flags)[0] == [list(range(int(row[2:-1]), 25))]


def test_neither_one_decimal_point_nor_columns_settle_the_unit(tmp_path):
    assert "--types start=float" in ranges_of(tmp_path, "v,1,2", "--columns", "path,start,end", status=1)[1]
    rows = "path,start,end\nv,0,1\nv,1,2.0"
    assert "--types start=float" in ranges_of(tmp_path, rows, status=1)[1]
    assert ranges_of(tmp_path, rows, "--types", "start=int")[0] == [[0, 1], [1, 2]]


def test_frame_numbers_by_their_type_never_become_seconds(tmp_path):
    assert "whole numbers" in ranges_of(tmp_path, "path,start,end\nv,0,1.5", "--types", "start=int", status=1)[1]


@pytest.mark.parametrize("header", ["start_seconds,time_end", "time_start,end_seconds", "start_seconds,Duration"])
def test_half_of_a_range_is_not_left_unused(tmp_path, header):
    assert "cuts nothing" in ranges_of(tmp_path, f"path,{header}\nv,1,2", status=1)[1]


def test_seconds_cut_a_burst_whose_rate_is_known(tmp_path):
    write_files(tmp_path, {f"src/v/{n}.jpg": jpeg(n) for n in range(1, 9)} | {"l.csv": "path,start,end\nv,0.5,1.5\n"})
    options = {"kind": "frames", "labels": tmp_path / "l.csv"}
    assert built(tmp_path / "src", tmp_path / "p", fps=4, **options).column("frame_number")[0].tolist() == [3, 4, 5, 6]
    with pytest.raises(packfmt.PackError, match="seconds need --fps"):
        packfmt.build(tmp_path / "src", tmp_path / "q", **options)


def test_a_jpeg_build_that_will_be_large_says_so_first(tmp_path):
    src = write_files(tmp_path / "src", {"v.mp4": video_file(moving_frames(0, 60, 96, 128), codec="libx264", bits=1e4)})
    said, rest = command("build", src, tmp_path / "p").split("Built")
    growth = packfmt.open(tmp_path / "p").info()["bytes"] / (src / "v.mp4").stat().st_size
    assert ("--codec h264" in said, "--codec" in rest) == (True, False)
    assert 0.7 < int(said.split("about ")[1].split()[0]) / growth < 1.4
    assert "--codec" not in command("build", src, tmp_path / "small", "--fps", 0.2)
    assert packfmt.merge(tmp_path / "p", tmp_path / "q", codec="h264").report["notes"] == []
