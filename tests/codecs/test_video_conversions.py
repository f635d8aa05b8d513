"""The images that come of HDR video, interlaced video, several streams and frame sizes that change."""

import io
import struct
from fractions import Fraction

import av
import numpy as np
import pytest
from helpers import built, grey_frame, jpeg, levels, moving_frames, video_file, write_files

import packfmt
from packfmt.codecs.image.encode import Encoding
from packfmt.codecs.video.files import opened_video
from packfmt.codecs.video.ranges import Range, prepare_ranges

PQ, HLG = 16, 18
LUMA_2020, LUMA_709 = np.array([0.2627, 0.678, 0.0593]), np.array([0.2126, 0.7152, 0.0722])
TO_2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]])  # BT.2087


def frames_of(data):
    """Before they are encoded again."""
    with opened_video(io.BytesIO(data)) as video:
        return np.stack([frame.pixels for frame in video.frames()])


def pq(nits):
    power = (np.asarray(nits) / 10_000) ** 0.1593017578125
    return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375


def hlg(nits):
    """For a display of 1,000 nits."""
    scene = nits / 1000 * max(nits @ LUMA_2020 / 1000, 1e-9) ** (-0.2 / 1.2)
    bright = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), bright)


def rolled_off(nits):
    """The EETF of BT.2408 from 1,000 nits to 203, as a level of SDR, for a colour with BT.709 primaries."""
    signal, top = min(pq(nits.max()) / pq(1000), 1), pq(203) / pq(1000)
    knee = 1.5 * top - 0.5
    if signal > knee:
        t = (signal - knee) / (1 - knee)
        signal = (2 * t**3 - 3 * t**2 + 1) * knee + (t**3 - 2 * t**2 + t) * (1 - knee) + (3 * t**2 - 2 * t**3) * top
        scale = np.linspace(0, 203, 10_000)
        nits = nits * np.interp(signal * pq(1000), pq(scale), scale) / nits.max()
    return 255 * (nits / 203) ** (1 / 2.4)


def hdr_video(colours, transfer, *, is_full=False, matrix=9, size=(18, 22)):
    """A frame for each colour, which is in nits with BT.2020 primaries."""
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="matroska") as output:
        stream = output.add_stream("libx264", rate=25, height=size[0], width=size[1], options={"qp": "0"})
        encoder = stream.codec_context
        encoder.pix_fmt, encoder.color_range = "yuv420p10le", 2 if is_full else 1
        encoder.colorspace, encoder.color_primaries, encoder.color_trc = matrix, 9, transfer
        for colour in colours:
            red, _, blue = signal = (pq if transfer == PQ else hlg)(np.array(colour, float))
            luma = signal @ LUMA_2020
            values = np.array([luma, (blue - luma) / 1.8814, (red - luma) / 1.4746])
            codes = values * 1023 + (0, 512, 512) if is_full else values * (876, 896, 896) + (64, 512, 512)
            frame = av.VideoFrame(size[1], size[0], "yuv420p10le")
            for plane, code in zip(frame.planes, codes, strict=True):
                np.frombuffer(plane, np.uint16)[:] = round(code)
            output.mux(stream.encode(frame))
        output.mux(stream.encode())
    return buffer.getvalue()


@pytest.mark.parametrize("transfer", [PQ, HLG])
@pytest.mark.parametrize(("is_full", "matrix"), [(False, 9), (True, 9), (False, 2)])
def test_hdr_gets_the_levels_of_bt2408(transfer, is_full, matrix):
    greys = [(nits,) * 3 for nits in (0, 0.1, 2, 26, 80, 203, 400, 1000)]
    colours = [(60, 35, 25), (10, 50, 15), (12, 20, 70), (700, 300, 80), *([(4000, 2000, 500)] * (transfer == PQ))]
    wanted = np.array([*greys, *colours], float)
    frames = frames_of(hdr_video(wanted @ TO_2020.T, transfer, is_full=is_full, matrix=matrix))
    assert np.abs(frames - np.array([rolled_off(one) for one in wanted])[:, None, None]).max() < 2
    assert np.abs(frames[[0, 3, 5, 7], 0, 0, 1] - np.array([0, 108, 230, 255])).max() <= 1


def test_a_colour_beyond_bt709_keeps_its_hue_and_luminance():
    green = np.array([2, 40, 2])
    light = 203 * (frames_of(hdr_video([green], PQ, size=(260, 130))) / 255) ** 2.4
    assert (light == light[0, 0, 0]).all()
    found, wanted = light[0, 0, 0], np.linalg.solve(TO_2020, green)
    assert (wanted.min() < -10, found @ LUMA_709) == (True, pytest.approx(green @ LUMA_2020, rel=0.02))
    assert found[2] / found[1] == pytest.approx((wanted[2] - wanted[0]) / (wanted[1] - wanted[0]), abs=0.01)


def bar(left):
    frame = grey_frame(0, 64, 128)
    frame[:, left : left + 20] = 255
    return frame


def bars_video(order, count=5, container="mp4", codec="libx264"):
    """A bar that moves 6 pixels from each field to the next. Without an order, the fields are not marked as such."""
    buffer = io.BytesIO()
    with av.open(buffer, "w", format=container) as output:
        stream = output.add_stream(codec, rate=10, height=64, width=128, options={"qp": "2"})
        graph = av.filter.Graph()
        source = graph.add_buffer(width=128, height=64, format="yuv420p", time_base=Fraction(1, 10))
        graph.link_nodes(source, graph.add("setfield", order or "prog"), graph.add("buffersink")).configure()
        if order:
            stream.codec_context.options |= {"flags": "+ildct+ilme"}
        for number in range(count):
            pixels, later = bar(12 * number), slice(order != "bff", None, 2)
            pixels[later] = bar(12 * number + 6)[later]
            frame = av.VideoFrame.from_ndarray(pixels).reformat(format="yuv420p")
            frame.pts = number
            graph.push(frame)
            output.mux(stream.encode(graph.pull()))
        output.mux(stream.encode())
    return buffer.getvalue()


def bars(count):
    return np.stack([bar(12 * number) for number in range(count)]).astype(int)


@pytest.mark.parametrize("count", [1, 2, 7])
@pytest.mark.parametrize("order", ["tff", "bff"])
@pytest.mark.parametrize("codec", ["libx264", "mpeg2video"])
def test_each_interlaced_frame_shows_its_earlier_field(codec, order, count):
    frames = frames_of(bars_video(order, count, codec=codec))
    assert (len(frames), np.abs(frames - bars(count)).max() < 40) == (count, True)


def test_interlaced_video_is_turned_after_its_fields_are_joined():
    data = bytearray(bars_video("tff"))
    struct.pack_into(">5i", data, data.index(b"tkhd") + 44, 0, 1 << 16, 0, -1 << 16, 0)
    assert np.abs(frames_of(data) - np.rot90(bars(5), -1, (1, 2))).max() < 40


def test_progressive_frames_among_interlaced_ones_keep_their_pixels():
    parts = [bars_video(order, container="mpegts") for order in (None, "tff", None, "bff")]
    with av.open(io.BytesIO(parts[0])) as container:
        plain = np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode()])
    frames = frames_of(b"".join(parts)).reshape(4, 5, 64, 128, 3)
    assert ((frames[::2] == plain).all(), np.abs(frames[1::2] - bars(5)).max() < 40) == (True, True)


def test_deinterlacing_keeps_numbers_and_times(tmp_path):
    ranges = [Range(), Range(2, 5), Range(0.3, 0.6, True), Range(0.3, 2, True)]
    videos = prepare_ranges(io.BytesIO(bars_video("tff", 7)), ranges, Encoding(), 5, str(tmp_path))
    assert [video.numbers.tolist() for video in videos] == [[0, 2, 4, 6], [2, 4], [3, 5], [3, 5]]
    assert [video.source_frames for video in videos] == [7] * 4
    assert videos[0].times == pytest.approx([0, 0.2, 0.4, 0.6])


def test_builds_and_writers_convert_alike(tmp_path):
    files = {"hdr.mkv": hdr_video([(203, 203, 203)], PQ), "tv.mp4": bars_video("tff")}
    summary = packfmt.build(write_files(tmp_path / "src", files), tmp_path / "p", shuffle=False)
    with packfmt.Writer(tmp_path / "w", {"video": packfmt.Video()}) as writer:
        for data in files.values():
            writer.write({"video": data})
    for pack in packfmt.open(summary), packfmt.open(tmp_path / "w"):
        assert (levels(pack[0]["video"]), np.abs(pack[1]["video"] - bars(5)).max() < 60) == ([23], True)
    assert summary.report["converted"] == {"HDR video, tone-mapped to SDR": 1, "interlaced video, deinterlaced": 1}


def streams_video(*streams, cover=None):
    """Each is a side and a disposition."""
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="matroska" if cover else "mp4") as output:
        for side, disposition in streams:
            output.add_stream("mpeg4", rate=10, height=side, width=side).disposition = disposition
        if cover:
            output.add_attachment("cover.jpg", "image/jpeg", cover)
        for stream in output.streams.video:
            for pixels in moving_frames(0, 3, stream.height, stream.width):
                output.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
            output.mux(stream.encode())
    return buffer.getvalue()


def test_the_best_stream_is_taken():
    default = av.stream.Disposition.default.value
    assert frames_of(streams_video((96, 0), (32, default))).shape[1] == 32
    assert frames_of(streams_video((32, default), (96, default))).shape[1] == 96


def test_a_cover_is_not_taken_even_where_ffmpeg_ranks_it_best():
    data = streams_video((16, av.stream.Disposition.hearing_impaired.value), cover=jpeg(0))
    with av.open(io.BytesIO(data)) as container:
        assert container.streams.best("video").codec_context.name == "mjpeg"
    assert frames_of(data).shape == (3, 16, 16, 3)


def sized_video(level, height, width, aspect=1):
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="mpegts") as output:
        stream = output.add_stream("libx264", rate=10, height=height, width=width)
        stream.codec_context.sample_aspect_ratio = Fraction(aspect)
        for _ in range(6):
            output.mux(stream.encode(av.VideoFrame.from_ndarray(grey_frame(level, height, width))))
        output.mux(stream.encode())
    return buffer.getvalue()


@pytest.mark.parametrize("later", [(64, 96), (32, 24, 2)])
def test_a_new_frame_size_of_the_same_proportions_is_resized(tmp_path, later):
    src = write_files(tmp_path / "src", {"v.ts": sized_video(50, 32, 48) + sized_video(90, *later)})
    frames = built(src, tmp_path / "p")[0]["video"]
    assert (frames.shape[1:3], levels(frames)) == ((32, 48), [5] * 6 + [9] * 6)


def test_frames_of_other_proportions_are_not_squashed_unasked(tmp_path):
    data = video_file([grey_frame(50)] * 6, "mpegts", "libx264") + sized_video(90, 48, 32)
    whole, *parts = prepare_ranges(io.BytesIO(data), [Range(), Range(0, 6), Range(6)], Encoding(), None, str(tmp_path))
    assert "change from 1.50:1 to 0.67:1 at frame 6" in str(whole)
    assert [part.size for part in parts] == [(32, 48), (48, 32)]
    assert len(built(write_files(tmp_path / "src", {"v.ts": data}), tmp_path / "p", raw=(8, 8))[0]["video"]) == 12
