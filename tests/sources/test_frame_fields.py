"""Builds of fields that are per frame: masks, side arrays, further cameras, and rows of a label list."""

import io

import av
import numpy as np
import pytest
from helpers import built, by_key, command, encoded, grey_frame, levels, video_file, write_files

import packfmt
from packfmt import Array, Boxes, Json, Mask, Video


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def bursts(folder="", first=0):
    return {
        f"{folder}{name}/{first + n:05d}.jpg": encoded(grey_frame(10 * n))
        for name, count in (("a", 6), ("b", 9))
        for n in range(count)
    }


@pytest.fixture
def davis(tmp_path):
    masks = {
        name.replace(".jpg", ".png"): encoded(np.full((32, 48), int(name[-9:-4]), np.uint8), "PNG")
        for name in bursts("masks/")
    }
    return write_files(tmp_path, bursts("frames/") | masks | {"ranges.txt": "b 2 5 0\n"})


@pytest.mark.parametrize("options", [{}, {"short_side": 16}, {"codec": "h264"}, {"codec": "tiles"}, {"raw": "8x8"}])
def test_each_frame_gets_its_mask(davis, options):
    pack = built(davis / "frames", davis / "p", kind="frames", masks=davis / "masks", **options)
    assert pack.schema["mask"] == Mask(per_frame=True, codec="tiles" if "tiles" in options.values() else None)
    for record in pack:
        assert record["mask"].shape == record["video"].shape[:3]
        assert record["mask"][:, 0, 0].tolist() == levels(record["video"]) == list(range(len(record["mask"])))


def test_masks_follow_a_range_and_a_missing_one_is_named(davis):
    flags = ["--kind", "frames", "--masks", davis / "masks"]
    assert "one for each frame" in command("build", davis / "frames", davis / "p", *flags, "--dry-run")
    command(
        "build",
        davis / "frames",
        davis / "p",
        *flags,
        "--labels",
        davis / "ranges.txt",
        "--columns",
        "path,start,end,label",
    )
    assert packfmt.open(davis / "p")[0]["mask"][:, 0, 0].tolist() == [2, 3, 4, 5]
    (davis / "masks/b/00004.png").unlink()
    assert "b: it has no mask '00004'" in command("build", davis / "frames", davis / "q", *flags, status=1)


@pytest.fixture
def episodes(tmp_path):
    files = {"ranges.csv": "path,start,end\n1.front.mp4,3,8\n"}
    for number, count in enumerate((12, 18)):
        frames = [grey_frame(10 * n) for n in range(count)]
        files |= {
            f"src/{number}.front.mp4": video_file(frames, rate=12),
            f"src/{number}.wrist.mp4": video_file(frames[::2], rate=6),
        }
        files |= {
            f"src/{number}.action.npy": npy(np.arange(count)[:, None] * [1.0, -1]),
            f"src/{number}.goal.npy": npy(np.ones(7)),
        }
    return write_files(tmp_path, files)


def test_side_files_give_cameras_and_rows_for_each_frame(episodes):
    pack = built(episodes / "src", episodes / "p", side_files=True, fps=6, shuffle=False)
    fields = {"front.mp4": Video(), "action.npy": Array("float64", (2,), per_frame=True), "wrist.mp4": Video()}
    assert pack.schema == fields | {"goal.npy": Array("float64", (None,)), "key": str}
    for batch in packfmt.Loader(pack, 4, clip=packfmt.Clip(2, start="all")):
        for front, wrist, action in zip(batch["front.mp4"], batch["wrist.mp4"], batch["action.npy"], strict=True):
            assert levels(front) == levels(wrist) == action[:, 0].tolist()
    kept = built(episodes / "src", episodes / "q", side_files=True, fps=6, keep_as_is="action.npy", shuffle=False)
    assert len(kept[0]["action.npy"]) == 12


def test_they_follow_a_range_and_a_wrong_count_is_a_bad_file(episodes):
    write_files(episodes, {"ranges.csv": "path,start_seconds,end_seconds\n1.front.mp4,0.5,1\n"})
    (record,) = built(episodes / "src", episodes / "p", side_files=True, labels=episodes / "ranges.csv")
    assert (levels(record["front.mp4"]), levels(record["wrist.mp4"])) == ([6, 7, 8, 9, 10, 11], [6, 8, 10])
    assert record["action.npy"][:, 0].tolist() == [6, 7, 8, 9, 10, 11]
    write_files(episodes, {"ranges.csv": "path,start,end\n1.front.mp4,6,11\n"})
    np.testing.assert_equal(
        built(episodes / "src", episodes / "r", side_files=True, labels=episodes / "ranges.csv")[0]["wrist.mp4"],
        record["wrist.mp4"],
    )
    write_files(episodes, {f"src/{n}.action.npy": npy(np.ones((count - 1, 2))) for n, count in enumerate((12, 18))})
    output = command("build", episodes / "src", episodes / "q", "--side-files", status=1)
    assert (
        "1.action.npy: it has 17 frames, and the video has 18; give it a row for each frame, or give --keep" in output
    )


def test_an_array_beside_a_folder_of_frames_follows_its_range(tmp_path):
    write_files(tmp_path / "src", bursts(first=1) | {"a.npy": npy(np.arange(6)), "b.npy": npy(np.arange(9))})
    write_files(tmp_path, {"ranges.csv": "path,start,end\nb,3,5\n"})
    (record,) = built(tmp_path / "src", tmp_path / "p", kind="frames", side_files=True, labels=tmp_path / "ranges.csv")
    assert record["npy"].tolist() == levels(record["video"]) == [2, 3, 4]


TRACKS = """video,frame,track,kind,x,y,w,h
a{0},3,7,car,3,0,9,9
b{0},1,1,bus,1,0,9,9
a{0},1,7,car,1,0,9,9
a{0},3,8,bus,30,0,9,9
"""
BOXES = ["--group", "--stack", "boxes:xywh=x,y,w,h"]


@pytest.mark.parametrize("are_files", [False, True])
def test_a_list_with_frames_gives_tracks(tmp_path, are_files):
    videos = {f"{name}.mp4": video_file([grey_frame(10 * n) for n in range(6)]) for name in "ab"}
    write_files(tmp_path / "src", videos if are_files else bursts(first=1))
    write_files(tmp_path, {"tracks.csv": TRACKS.format(".mp4" * are_files)})
    build = ["build", tmp_path / "src", tmp_path / "p", "--labels", tmp_path / "tracks.csv", *BOXES]
    if are_files:
        assert "--first-frame 0 or --first-frame 1" in command(*build, status=2)
    build += ["--first-frame", 1] if are_files else ["--kind", "frames"]
    command(*build, "--dry-run")
    command(*build, "--short-side", 16)
    pack = packfmt.open(tmp_path / "p")
    assert pack.schema["boxes"] == Boxes("xywh", companions=["track", "kind"], per_frame=True)
    assert (pack.schema["kind"], "frame" in pack.schema) == (Json(per_frame=True), False)
    record = by_key(pack)["a.mp4" if are_files else "a"]
    assert [one[:, 0].tolist() for one in record["boxes"]] == [[0.5], [], [1.5, 15], [], [], []]
    assert (record["track"][2].tolist(), record["kind"][:3]) == ([7, 8], [["car"], [], ["car", "bus"]])
    write_files(tmp_path, {"tracks.csv": TRACKS.format(".mp4" * are_files).replace(",3,8", ",33,8")})
    assert "names its frame 3" in command(*build, "--overwrite", status=1)


def test_a_list_with_one_row_for_each_frame_gives_arrays(tmp_path):
    rows = [f"{name},{n},{n},{-n},{n / 2}\n" for name, count in (("a", 6), ("b", 9)) for n in reversed(range(count))]
    write_files(tmp_path / "src", bursts())
    write_files(tmp_path, {"log.csv": "episode,frame_index,x,y,reward\n" + "".join(rows)})
    pack = built(
        tmp_path / "src", tmp_path / "p", kind="frames", labels=tmp_path / "log.csv", group=True, stack="action=x,y"
    )
    (batch,) = packfmt.Loader(pack, 2, clip=packfmt.Clip(3))
    assert batch["action"].shape == (2, 3, 2)
    np.testing.assert_equal((batch["action"][..., 0], 2 * batch["reward"]), (batch["frame_index"],) * 2)


def test_the_summary_counts_the_videos_with_sound(tmp_path):
    write_files(tmp_path / "src", {"silent.mp4": video_file([grey_frame(0)] * 3)})
    with av.open(str(tmp_path / "src/loud.mkv"), "w") as output:
        video, sound = (
            output.add_stream("mpeg4", rate=10, height=32, width=48),
            output.add_stream("pcm_s16le", rate=8000, layout="mono"),
        )
        samples = av.AudioFrame.from_ndarray(np.zeros((1, 800), np.int16), layout="mono")
        samples.rate = 8000
        for stream, frame in ((video, av.VideoFrame.from_ndarray(grey_frame(0))), (sound, samples)):
            output.mux([*stream.encode(frame), *stream.encode()])
    assert "sound, which is not stored" in command("build", tmp_path / "src", tmp_path / "p")
    assert packfmt.open(tmp_path / "p").info()["converted"] == {"video with sound, which is not stored": 1}


@pytest.mark.parametrize("odd", ["a", "c"])
def test_one_short_array_is_a_bad_file_and_the_others_stay_per_frame(tmp_path, odd):
    files = {f"f/{key}/{n}.jpg": encoded(grey_frame(n)) for key in "abcde" for n in range(9)}
    files |= {f"x/{key}.npy": npy(np.ones((4 if key == odd else 9, 2))) for key in "abcde"}
    fields = {"video": "f/{}:frames", "x": "x/{}.npy"}
    pack = built(write_files(tmp_path / "s", files), tmp_path / "p", fields=fields, skip_bad=True)
    assert (sorted(by_key(pack)), pack.schema["x"].per_frame) == ([key for key in "abcde" if key != odd], True)


def test_a_further_camera_that_would_be_out_of_step_is_a_bad_file(tmp_path):
    files = bursts("left/") | bursts("right/") | {f"v/{key}.mp4": video_file([grey_frame(0)] * 6) for key in "ab"}
    del files["right/b/00002.jpg"]
    src = write_files(tmp_path / "s", files | {"r.csv": "path,start,end\na,1,3"})
    with pytest.raises(packfmt.BadFilesError, match="b: the files of 'right' are numbered unlike"):
        packfmt.build(src, tmp_path / "p", fields=["left=left/{}:frames", "right=right/{}:frames"])
    with pytest.raises(packfmt.BadFilesError, match=r"a: .*first --field"):
        packfmt.build(src, tmp_path / "q", fields=["left=left/{}:frames", "v=v/{}.mp4"], labels=src / "r.csv")
