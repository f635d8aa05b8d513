"""Video files that are damaged, incomplete or beyond the limits, and sound ones that resemble them."""

import io
import struct

import av
import numpy as np
import pytest
from helpers import command, grey_frame, moving_frames, video_file, write_files

from packfmt.base.errors import BadMediaError
from packfmt.codecs.image.encode import Encoding
from packfmt.codecs.video.ranges import Range, prepare_ranges, prepare_video

NOISY = moving_frames(0, 12, 96, 128) // 2 + np.random.default_rng(0).integers(0, 64, (12, 96, 128, 3), np.uint8)


@pytest.fixture
def prepare(tmp_path):
    return lambda data, fps=None: prepare_video(io.BytesIO(data), Encoding(), fps, str(tmp_path))


def encoded(container, codec, options=None, sound_seconds=0, frames=NOISY, **container_options):
    buffer = io.BytesIO()
    with av.open(buffer, "w", format=container, options=container_options) as output:
        stream = output.add_stream(codec, rate=10, height=96, width=128, bit_rate=500_000, options=options)
        stream.pix_fmt, stream.codec_context.thread_count = "yuvj420p" if codec == "mjpeg" else "yuv420p", 1
        sound = output.add_stream("aac", rate=8000, layout="mono") if sound_seconds else None
        for pixels in frames:
            output.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        output.mux(stream.encode())
        if sound:
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * sound_seconds), np.float32), "fltp", "mono")
            silence.rate, silence.pts = 8000, 0
            output.mux([*sound.encode(silence), *sound.encode()])
    return buffer.getvalue()


def packets_of(data):
    """Where each starts, and its size."""
    with av.open(io.BytesIO(data)) as container:
        return [(packet.pos, packet.size) for packet in container.demux(video=0) if packet.size]


def zeroed(data, at):
    return data[:at] + bytes(64) + data[at + 64 :]


def test_h264_damage_that_one_thread_finds_is_found_on_any_machine(prepare):
    data, marked = encoded("mp4", "libx264"), 0
    start, size = packets_of(data)[0]
    for at in range(start + 1000, start + size - 64, size // 24):
        with av.open(io.BytesIO(zeroed(data, at))) as container:
            container.streams.video[0].codec_context.thread_count = 1
            is_marked = any(frame.is_corrupt for frame in container.decode())
        if is_marked:
            marked += 1
            with pytest.raises(BadMediaError, match="damaged frame; replace it"):
                prepare(zeroed(data, at))
    assert marked > 5


@pytest.mark.parametrize(
    ("container", "codec", "options"),
    [
        ("mp4", "libx265", {"x265-params": "hash=1:log-level=none", "preset": "ultrafast"}),
        ("avi", "mpeg4", None),
        ("avi", "wmv2", None),
        ("ogg", "libvpx", {"cpu-used": "8"}),
        ("matroska", "libvpx-vp9", {"cpu-used": "8", "deadline": "realtime"}),
    ],
)
def test_changed_bytes_are_found(prepare, container, codec, options):
    data = encoded(container, codec, options)
    assert prepare(data).source_frames == len(NOISY)
    start, size = packets_of(data)[0]
    with pytest.raises(BadMediaError, match="replace it with a sound copy"):
        prepare(zeroed(data, start + size // 2))


@pytest.mark.parametrize(
    ("container", "codec", "options"),
    [
        ("mp4", "mpeg4", {"movflags": "frag_every_frame+empty_moov"}),
        ("avi", "mpeg4", {}),
        ("asf", "wmv2", {}),
        ("ogg", "libvpx", {}),
        ("matroska", "mpeg4", {}),
    ],
)
def test_a_truncated_file_is_refused_and_a_tag_at_the_end_is_not(prepare, container, codec, options):
    data = encoded(container, codec, **options)
    assert prepare(data + b"TAG" + b"a title " * 15).source_frames == len(NOISY)
    with pytest.raises(BadMediaError, match="truncated video, with"):
        prepare(data[: packets_of(data)[-1][0] + 40])


def test_a_lost_ogg_page_or_webm_block_is_found(prepare):
    pages = encoded("ogg", "libvpx", page_duration="100000").split(b"OggS")
    webm = encoded("webm", "libvpx")
    for data in b"OggS".join(pages[:5] + pages[6:]), zeroed(webm, packets_of(webm)[5][0] - 8):
        with pytest.raises(BadMediaError, match="damaged video, from about byte"):
            prepare(data)


def test_a_live_recording_needs_no_length(prepare):
    assert prepare(encoded("matroska", "mpeg4", live="1")).source_frames == len(NOISY)


def test_a_video_that_ends_long_before_its_header_says_is_refused(prepare):
    data = video_file([grey_frame(90)] * 60, "flv", "flv")
    with pytest.raises(BadMediaError, match=r"ends after [12]\.\d of the 6\.0 seconds"):
        prepare(data[: packets_of(data)[20][0]])


@pytest.mark.parametrize("container", ["mp4", "matroska"])
def test_sound_may_outlast_the_images(prepare, container):
    video = prepare(encoded(container, "mpeg4", sound_seconds=5))
    assert (video.source_frames, video.conversions) == (len(NOISY), {"video with sound, which is not stored": 1})


def without_packets(data, numbers):
    """A transport stream that has lost these frames."""
    starts = [start for start, _ in packets_of(data)]
    return data[: starts[numbers.start]] + data[starts[numbers.stop] :]


def test_frames_lost_just_before_a_key_frame_are_no_join(prepare):
    data = encoded("mpegts", "libx264", {"x264-params": "keyint=6:bframes=0:scenecut=0"})
    with pytest.raises(BadMediaError, match="missing frames"):
        prepare(without_packets(data, range(4, 6)))


@pytest.mark.parametrize(
    ("codec", "options"),
    [
        ("libx264", {"x264-params": "keyint=30:bframes=0:scenecut=0"}),
        ("libx265", {"x265-params": "keyint=30:bframes=0:scenecut=0:log-level=none", "preset": "ultrafast"}),
        ("mpeg2video", {"g": "30", "sc_threshold": "1000000000"}),
    ],
)
def test_times_count_from_the_start_of_a_recording_that_starts_between_key_frames(tmp_path, codec, options):
    data = without_packets(encoded("mpegts", codec, options, frames=moving_frames(0, 36, 96, 128)), range(4))
    ranges = [Range(), Range(2.8, 3, True), Range(0, 3, True)]
    whole, part, early = prepare_ranges(io.BytesIO(data), ranges, Encoding(), None, str(tmp_path))
    assert (whole.times[0], whole.source_frames, part.numbers.tolist()) == (pytest.approx(2.6), 6, [2, 3])
    assert "first key frame comes at 2.60 seconds" in str(early)
    assert "cannot be used" not in command("build", write_files(tmp_path, {"v.ts": data}), tmp_path / "p", "--dry-run")


def test_images_that_the_decoder_makes_up_are_refused(prepare):
    data, buffer = encoded("avi", "mpeg4", {"g": "6", "sc_threshold": "1000000000"}), io.BytesIO()
    with av.open(io.BytesIO(data)) as source, av.open(buffer, "w", format="nut") as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        for packet in list(source.demux())[2:-1]:
            packet.stream = stream
            output.mux(packet)
    with pytest.raises(BadMediaError, match="starts between key frames"):
        prepare(buffer.getvalue())


@pytest.mark.parametrize(("container", "fps"), [("mp4", 6e7), ("matroska", 6e7), ("m4v", 1e12), ("mp4", 1e308)])
def test_an_absurd_rate_is_refused_before_the_work(prepare, container, fps):
    with pytest.raises(BadMediaError, match=r"the limit is 67,108,864; take fewer with a lower --fps"):
        prepare(encoded(container, "mpeg4"), fps)


def test_a_header_with_too_many_frames_is_refused_but_not_a_range_of_it(tmp_path):
    data = bytearray(encoded("avi", "mpeg4"))
    struct.pack_into("<I", data, data.index(b"strh") + 40, 1 << 27)
    whole, part = prepare_ranges(io.BytesIO(data), [Range(), Range(0, 3)], Encoding(), None, str(tmp_path))
    assert ("134,217,728 frames" in str(whole), part.numbers.tolist()) == (True, [0, 1, 2])
