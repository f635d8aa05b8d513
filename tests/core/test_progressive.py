"""Progressive JPEGs, rewritten as baseline ones."""

import io

import numpy as np
import PIL.Image
import pytest
from helpers import built, encoded, needs_core, pillow_rgb, synthetic_image, turned, write_files
from hypothesis import given
from hypothesis import strategies as st

import packfmt
from packfmt import core

pytestmark = needs_core

START_OF_SCAN = b"\xff\xda"


def progressive(seed=0, height=120, width=160, mode="RGB", **options):
    return encoded(PIL.Image.fromarray(synthetic_image(seed, height, width)).convert(mode), progressive=True, **options)


@given(
    st.integers(0, 99),
    st.tuples(*[st.integers(1, 90)] * 2),
    st.sampled_from(["RGB", "RGB", "L", "CMYK"]),
    st.sampled_from(["4:4:4", "4:2:2", "4:2:0"]),
    st.integers(1, 98),
    st.sampled_from([{}, {"restart_marker_rows": 1}, {"restart_marker_blocks": 3}]),
)
def test_the_pixels_stay_exactly(seed, sides, mode, sampling, quality, options):
    file = progressive(seed, *sides, mode, subsampling=sampling, quality=quality, **options)
    baseline = core.baseline(file)
    assert "progressive" not in PIL.Image.open(io.BytesIO(baseline)).info
    assert np.array_equal(pillow_rgb(baseline), pillow_rgb(file))


def test_a_build_keeps_the_metadata_and_adds_a_seek_table(tmp_path):
    file = progressive(quality=95, exif=turned(6), icc_profile=b"profile", comment=b"words") + b"a trailer"
    summary = packfmt.build(write_files(tmp_path / "src", {"a.jpg": file}), tmp_path / "p")
    pack = packfmt.open(summary)
    stored = pack.raw(0)["image"]
    before, after = (PIL.Image.open(io.BytesIO(one)) for one in (file, stored))
    assert (after.applist, stored.endswith(b"a trailer"), len(stored) < 1.1 * len(file)) == (before.applist, True, True)
    assert list(summary.report["converted"]) == ["progressive JPEG, stored as a baseline one with the same pixels"]
    (batch,) = loader = packfmt.Loader(pack, 1)
    assert np.array_equal(batch["image"][0], np.rot90(pillow_rgb(file), -1))
    assert (loader.stats().core_pictures, pack.selection.packs[0].first.has_seek_tables("image")) == (1, True)


def test_a_file_that_lacks_its_last_scan_keeps_its_bytes(tmp_path):
    """libjpeg smooths such a file, so a baseline one would have other pixels."""
    file = progressive()
    file = file[: file.rindex(START_OF_SCAN)] + b"\xff\xd9"
    assert core.baseline(file) is None
    assert built(write_files(tmp_path / "src", {"a.jpg": file}), tmp_path / "p").raw(0)["image"] == file


def test_a_file_of_several_images_keeps_its_bytes(tmp_path):
    first, second = (PIL.Image.fromarray(synthetic_image(n)) for n in range(2))
    file = encoded(first, "MPO", save_all=True, append_images=[second], progressive=True)
    assert built(write_files(tmp_path / "src", {"a.jpg": file}), tmp_path / "p").raw(0)["image"] == file


def test_a_file_that_is_cut_short_is_never_made_whole(tmp_path):
    file = progressive(height=24, width=32)
    assert not any(core.baseline(file[:size] + end) for size in range(len(file) - 3) for end in (b"", b"\xff\xd9"))
    with pytest.raises(packfmt.BadFilesError):
        packfmt.build(write_files(tmp_path / "src", {"a.jpg": file[:-40]}), tmp_path / "p")
