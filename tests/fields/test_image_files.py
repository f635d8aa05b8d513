"""Images that a record may lack, or may have several of."""

import json
from pathlib import Path

import numpy as np
import pytest
from helpers import built, encoded, jpeg, pack_of, pillow_rgb, synthetic_image

import packfmt

GOLDEN = Path(__file__).parents[1] / "golden/image-files.pack"
SCHEMA = {"image": packfmt.Image(), "hint": packfmt.OptionalImage(), "pages": packfmt.ImageList()}
PAGES = [synthetic_image(1, 4, 6), synthetic_image(2, 8, 2)]


def make(path):
    return pack_of(
        path,
        SCHEMA,
        {"image": jpeg(0), "hint": None, "pages": [PAGES[0], encoded(PAGES[1], "PNG")]},
        {"image": jpeg(1), "hint": jpeg(2), "pages": []},
    )


@pytest.mark.parametrize("is_golden", [False, True])
def test_a_record_gives_their_pixels(tmp_path, is_golden):
    pack = packfmt.open(GOLDEN) if is_golden else make(tmp_path / "p")
    assert (pack.schema, pack[0]["hint"], pack[1]["pages"]) == (SCHEMA, None, [])
    assert pack.selection.packs[0].contents.required_features == ("image_files",)
    assert [page.shape for page in pack[0]["pages"]] == [(4, 6, 3), (8, 2, 3)]
    if not is_golden:
        np.testing.assert_equal([pack[0]["pages"], pack[1]["hint"]], [PAGES, pillow_rgb(jpeg(2))])


def test_a_batch_has_lists_that_no_crop_changes(tmp_path):
    pytest.importorskip("torch")
    from packfmt.torch import Loader

    (batch,) = Loader(make(tmp_path / "p"), 2, shuffle=False, crop=packfmt.CenterCrop(8), device="cpu")
    assert (batch["hint"][0], batch["pages"][1]) == (None, [])
    np.testing.assert_equal(list(map(np.asarray, batch["pages"][0])), PAGES)
    assert np.array_equal(batch["hint"][1], pillow_rgb(jpeg(2)))


def test_their_files_are_kept_shrunk_and_extracted(tmp_path):
    pack = make(tmp_path / "p")
    assert built(pack, tmp_path / "small", max_side=28, shuffle=False)[1]["hint"].shape == (20, 28, 3)
    packfmt.extract(built(pack, tmp_path / "same", shuffle=False), tmp_path / "out")
    rows = list(map(json.loads, (tmp_path / "out/records.jsonl").read_text().splitlines()))
    assert ((tmp_path / "out" / rows[1]["hint"][0]).read_bytes(), len(rows[0]["pages"])) == (jpeg(2), 2)


@pytest.mark.parametrize("changes", [{"hint": jpeg(0)[:300]}, {"pages": jpeg(0)}, {"pages": ["no such.jpg"]}])
def test_what_is_no_image_is_refused(tmp_path, changes):
    with pytest.raises(packfmt.PackError, match=next(iter(changes))):
        pack_of(tmp_path / "p", SCHEMA, {"image": jpeg(0), "hint": None, "pages": []} | changes)
