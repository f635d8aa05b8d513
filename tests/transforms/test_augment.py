"""Each augmentation against torchvision's with the same parameters, and its draws against torchvision's."""

import numpy as np
import PIL.Image
import pytest
import torch
from helpers import distance, encoded, needs_core, synthetic_image
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2 import functional

import packfmt
from packfmt import augment as A
from packfmt import core
from packfmt.codecs.render import finishing
from packfmt.codecs.render.native import render_pixels
from packfmt.transforms.ops import Op, draw_ops, new_ops
from packfmt.transforms.policies import Choice

for_each_path = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
KEYS = np.random.default_rng(0).integers(2**63, size=4000).astype(np.uint64)
SIZES = np.tile((40, 56), (len(KEYS), 1))
COLOUR = [A.ColorJitter(0.4, 0.4, 0.2, 0.1, p=0.8), A.RandomGrayscale(0.2), A.GaussianBlur(9), A.RandomSolarize(128)]
FUNCTIONS = {
    Op.BRIGHTNESS: (functional.adjust_brightness, st.floats(0, 3)),
    Op.CONTRAST: (functional.adjust_contrast, st.floats(0, 3)),
    Op.SATURATION: (functional.adjust_saturation, st.floats(0, 3)),
    Op.SHARPNESS: (functional.adjust_sharpness, st.floats(0, 3)),
    Op.SOLARIZE: (functional.solarize, st.floats(0, 255)),
    Op.POSTERIZE: (functional.posterize, st.integers(1, 8)),
    Op.GREY: (lambda image, _: functional.rgb_to_grayscale(image, 3), st.just(0)),
    Op.AUTOCONTRAST: (lambda image, _: functional.autocontrast(image), st.just(0)),
    Op.EQUALIZE: (lambda image, _: functional.equalize(image), st.just(0)),
}


@st.composite
def images(draw, least=1):
    seed, height, width = draw(st.integers(0, 99)), draw(st.integers(least, 70)), draw(st.integers(least, 70))
    noise = np.random.default_rng(seed).integers(0, 256, (height, width, 3), np.uint8)
    return draw(st.sampled_from([synthetic_image(seed, height, width), noise, noise // 90 + 100, noise * 0 + seed]))


def after(steps, pixels):
    """By the core if it is on, which must then not leave the work to Pillow."""
    out, steps = np.empty_like(pixels), steps.reshape(-1, steps.shape[-1])
    if core.kernels:
        assert render_pixels(pixels, out, ops=steps)
    else:
        finishing.finish(pixels, steps, None, out)
    return out


@pytest.mark.parametrize("op", FUNCTIONS, ids=lambda op: op.name)
@for_each_path
@given(images(), st.data())
def test_these_steps_are_exactly_torchvisions(each_path, op, pixels, data):
    function, numbers = FUNCTIONS[op]
    number = data.draw(numbers)
    assert np.array_equal(after(new_ops((1,), op, number), pixels), function(PIL.Image.fromarray(pixels), number))


@pytest.mark.parametrize("turns", [-0.5, -0.1, 0, 0.03, 0.5])
def test_hue_is_torchvisions_but_for_ties(each_path, turns):
    pixels = np.stack(np.meshgrid(*[np.arange(0, 256, 3, np.uint8)] * 3), axis=-1).reshape(86, -1, 3)
    found, expected = (
        after(new_ops((1,), Op.HUE, turns), pixels),
        functional.adjust_hue(PIL.Image.fromarray(pixels), turns),
    )
    assert distance(found, expected) < 0.02
    assert np.abs(found.astype(int) - expected).max() <= 7


@for_each_path
@given(images(least=12), st.floats(0.1, 8), st.tuples(*[st.sampled_from([1, 3, 9, 23])] * 2))
def test_blur_is_torchvisions_but_for_rounding(each_path, pixels, sigma, kernel):
    (steps,) = A.GaussianBlur(kernel, sigma).draw(SIZES[:1], KEYS[:1])
    expected = functional.gaussian_blur(PIL.Image.fromarray(pixels), list(kernel), [sigma, sigma])
    assert np.abs(after(steps, pixels).astype(int) - expected).max() <= 1
    assert distance(after(steps, pixels), expected) < 0.3


@needs_core
@pytest.mark.parametrize("size", [(1, 1), (2, 5), (7, 1)])
def test_a_blur_wider_than_its_image_is_the_same_on_both_paths(monkeypatch, size):
    steps, pixels = new_ops((1,), Op.BLUR, 3, 23, 23), synthetic_image(0, *size)
    fast = after(steps, pixels)
    monkeypatch.setattr(core, "kernels", None)
    assert np.abs(after(steps, pixels).astype(int) - fast).max() <= 1


@pytest.mark.parametrize("interpolation", ["nearest", "bilinear", "bicubic"])
@pytest.mark.parametrize("name", ["RandAugment", "TrivialAugmentWide"])
def test_each_choice_of_a_policy_is_torchvisions(each_path, name, interpolation):
    options = {"interpolation": InterpolationMode(interpolation), "fill": (10, 128, 250)}
    ours, theirs, pixels = getattr(A, name)(**options), getattr(v2, name)(**options), synthetic_image(0, 45, 61)
    for choice, (operation, (magnitudes, is_signed)) in zip(Choice, theirs._AUGMENTATION_SPACE.items(), strict=True):
        for level in (0, 9, -9, 17, -23, 30):
            table = magnitudes(31, 45, 61)
            magnitude = 0 if table is None else float(table[abs(level)]) * (np.sign(level) if is_signed else 1)
            expected = theirs._apply_image_or_video_transform(
                PIL.Image.fromarray(pixels), operation, float(magnitude), theirs.interpolation, theirs._fill
            )
            found = after(ours.ops_for(np.array([[choice]]), np.array([[level]]), np.array([(45, 61)])), pixels)
            assert distance(found, expected) < 0.15, (operation, level)  # torchvision's magnitudes are float32


def assert_alike(ours, theirs):
    """A Kolmogorov-Smirnov test, which equal distributions fail about once in 100,000 times."""
    ours, theirs = np.sort(np.round(ours, 4)), np.sort(np.round(theirs, 4))
    points = np.concatenate([ours, theirs])
    gap = abs(ours.searchsorted(points, "right") / len(ours) - theirs.searchsorted(points, "right") / len(theirs)).max()
    assert gap < 2.5 * (1 / len(ours) + 1 / len(theirs)) ** 0.5


def test_jitter_is_drawn_as_torchvision_draws_it():
    torch.manual_seed(0)
    arguments = (0.4, (0.2, 0.9), 1.5, 0.1)
    steps = draw_ops([A.ColorJitter(*arguments)], SIZES, KEYS)
    theirs = [v2.ColorJitter(*arguments).make_params([]) for _ in KEYS]
    assert_alike((steps[..., 0] - 1) @ 4 ** np.arange(4), [one["fn_idx"].numpy() @ 4 ** np.arange(4) for one in theirs])
    for op in (Op.BRIGHTNESS, Op.CONTRAST, Op.SATURATION, Op.HUE):
        assert_alike(steps[steps[..., 0] == op, 1], [one[f"{op.name.lower()}_factor"] for one in theirs])
    sigmas = [v2.GaussianBlur(23).make_params([])["sigma"][0] for _ in KEYS]
    assert_alike(draw_ops([A.GaussianBlur(23)], SIZES, KEYS)[:, 0, 1], sigmas)


@pytest.mark.parametrize("name", ["RandAugment", "TrivialAugmentWide"])
def test_policies_are_drawn_as_torchvision_draws_them(name):
    torch.manual_seed(0)
    theirs, drawn, image = getattr(v2, name)(), [], PIL.Image.new("RGB", (56, 40))
    theirs._apply_image_or_video_transform = lambda image, *chosen, **_: drawn.append(chosen) or image
    for _ in KEYS:
        theirs(image)
    choices, levels = getattr(A, name)().choose(KEYS)
    assert choices.size == len(drawn)
    assert_alike(choices.ravel(), [list(theirs._AUGMENTATION_SPACE).index(operation) for operation, _ in drawn])
    most = float(theirs._AUGMENTATION_SPACE["Rotate"][0](31, 40, 56)[-1])
    assert_alike(levels[choices == Choice.ROTATE], [30 * value / most for kind, value in drawn if kind == "Rotate"])


def test_magnitude_std_spreads_the_magnitudes_within_their_bounds():
    normal = np.random.default_rng(0).normal(26, 4, 8000).clip(0, 30)
    assert_alike(abs(A.RandAugment(2, 26, magnitude_std=4).choose(KEYS)[1].ravel()), normal)


def test_each_has_its_own_chance():
    augment = [A.RandomGrayscale(), A.RandomSolarize(128), A.GaussianBlur(3, p=0.7), A.ColorJitter(0.4, p=0.8)]
    applies = draw_ops(augment, SIZES, KEYS)[..., 0] != Op.NOTHING
    assert applies.mean(axis=0) == pytest.approx([0.1, 0.5, 0.7, 0.8], abs=0.025)
    assert abs(np.corrcoef(applies.T) - np.eye(4)).max() < 0.06
    assert not draw_ops([A.RandAugment(p=0), A.TrivialAugmentWide(p=0)], SIZES, KEYS).any()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "BMP", "raw"])
def test_a_loader_augments_after_the_crop_and_its_padding(tmp_path, each_path, kind):
    with packfmt.Writer(tmp_path / "p", {"image": packfmt.Image((40, 56) if kind == "raw" else None)}) as writer:
        writer.write_batch({"image": [encoded(synthetic_image(n), "PNG" if kind == "raw" else kind) for n in range(9)]})
    augment = [A.RandomSolarize(100, p=1), A.ColorJitter((1.5, 1.5))]
    for crop in (packfmt.RandomCrop(44, 6, flip=True, fill=200), None):
        loader = packfmt.Loader(tmp_path / "p", 9, crop=crop, augment=augment)
        (batch,), (plain,) = loader, packfmt.Loader(tmp_path / "p", 9, crop=crop)
        for found, pixels in zip(batch["image"], plain["image"], strict=True):
            expected = functional.adjust_brightness(functional.solarize(PIL.Image.fromarray(pixels), 100), 1.5)
            assert np.array_equal(found, expected)
        assert loader.stats().core_pictures == (9 if each_path == "core" and kind != "BMP" else 0)


@needs_core
@pytest.mark.parametrize("augment", [COLOUR, [A.RandAugment(3, 20)], [A.TrivialAugmentWide(interpolation="bicubic")]])
@pytest.mark.parametrize("crop", [packfmt.RandomCrop(36, flip=True), None])
def test_a_whole_recipe_is_the_same_on_both_paths_and_any_threads(photo_pack, monkeypatch, augment, crop):
    def pixels(**options):
        batches = packfmt.Loader(photo_pack, 7, crop=crop, **{"augment": augment, **options})
        return np.concatenate([image.ravel() for batch in batches for image in batch["image"]])

    fast = pixels(threads=1)
    assert np.array_equal(fast, pixels(threads=3))
    assert distance(fast, pixels(augment=None)) > 10
    monkeypatch.setattr(core, "kernels", None)
    assert distance(fast, pixels()) < 0.3


def test_one_draw_serves_all_frames_of_a_clip(tmp_path):
    with packfmt.Writer(tmp_path / "p", {"video": packfmt.Video()}) as writer:
        writer.write_batch({"video": [[synthetic_image(0)] * 3] * 8})
    (batch,) = packfmt.Loader(tmp_path / "p", 8, augment=[*COLOUR, A.RandAugment()])
    assert (batch["video"] == batch["video"][:, :1]).all()
    assert len({clip.tobytes() for clip in batch["video"]}) == 8


def test_colour_leaves_masks_alone_and_a_policy_needs_their_fill(mask_pack):
    crop = packfmt.RandomCrop(40)
    (batch,), (plain,) = (packfmt.Loader(mask_pack, 10, crop=crop, augment=augment) for augment in (COLOUR, None))
    assert (np.array_equal(batch["mask"], plain["mask"]), np.array_equal(batch["image"], plain["image"])) == (
        True,
        False,
    )
    for policy in (A.RandAugment(), A.TrivialAugmentWide()):
        with pytest.raises(packfmt.UsageError, match=f"{type(policy).__name__}.* can pad the mask 'mask'"):
            packfmt.Loader(mask_pack, 4, crop=crop, augment=[policy])
        assert len(list(packfmt.Loader(mask_pack, 10, fields=["image"], augment=[policy]))) == 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: A.ColorJitter(-0.1), "brightness"),
        (lambda: A.ColorJitter(hue=0.6), "hue"),
        (lambda: A.ColorJitter(contrast="much"), "contrast"),
        (lambda: A.GaussianBlur(4), "odd"),
        (lambda: A.GaussianBlur(3, (2, 1)), "sigma"),
        (lambda: A.RandomSolarize(0.5), "give 128"),
        (lambda: A.RandomGrayscale(20), "p must"),
        (lambda: A.RandAugment(2, 31), "magnitude"),
        (lambda: A.TrivialAugmentWide(fill=0.5), "fill"),
        (lambda: packfmt.View(packfmt.CenterCrop(8), [v2.ColorJitter(0.4)]), "`transform`"),
    ],
)
def test_wrong_arguments_are_refused(make, message):
    with pytest.raises(packfmt.UsageError, match=message):
        make()
