"""The augmentations in DALI's operators. The ops are packfmt's, so the draws are those of the other loaders."""

from collections.abc import Sequence
from typing import Any

from nvidia.dali import fn, math, types

from packfmt.base.errors import UsageError
from packfmt.transforms.colour import ColorJitter, GaussianBlur, RandomGrayscale, RandomSolarize
from packfmt.transforms.ops import Augmentation, Op


def possible_ops(augmentation: Augmentation) -> list[list[Op]]:
    """For each of its ops, what that may be. Refuses what DALI's operators cannot do."""
    if isinstance(augmentation, ColorJitter):
        return [list(augmentation.ranges)] * len(augmentation.ranges)
    for kind, op in ((RandomGrayscale, Op.GREY), (GaussianBlur, Op.BLUR), (RandomSolarize, Op.SOLARIZE)):
        if isinstance(augmentation, kind):
            return [[op]]
    raise UsageError(
        f"packfmt.dali.Loader has no {type(augmentation).__name__}. Use packfmt.torch.Loader, or DALI's own "
        "nvidia.dali.auto_aug in a pipeline over packfmt.dali.Source."
    )


def augmented(images: Any, augment: Sequence[Augmentation], ops: Any) -> Any:
    """For a pipeline with conditionals, in which an `if` divides the batch between its branches."""
    place = 0
    for augmentation in augment:
        for kinds in possible_ops(augmentation):
            chosen, number = fn.cast(ops[place, 0], dtype=types.INT32), ops[place, 1]
            for op in kinds:
                if chosen == int(op):
                    images = _step(images, op, number, augmentation)
            place += 1
    return images


def _step(images: Any, op: Op, number: Any, augmentation: Augmentation) -> Any:
    if isinstance(augmentation, GaussianBlur):
        return fn.gaussian_blur(images, sigma=number, window_size=list(augmentation.kernel_size[::-1]))
    values = fn.cast(images, dtype=types.FLOAT)
    if op == Op.SOLARIZE:
        values = _choose(values >= number, 255 - values, values)
    elif op == Op.HUE:
        values = _with_hue_shifted(values, number)
    elif op == Op.BRIGHTNESS:
        values = number * values
    elif op == Op.CONTRAST:
        mean = math.floor(fn.reductions.mean(_luma(values)) + 0.5)
        values = mean + number * (values - mean)
    else:  # a grey step's number is 0, and so it is a saturation of 0
        luma = _luma(values)
        values = luma + number * (values - luma)
    return fn.reshape(fn.cast(math.floor(values), dtype=types.UINT8), layout="HWC")  # the cast saturates


def _choose(condition: Any, first: Any, second: Any) -> Any:
    return second + condition * (first - second)


def _luma(values: Any) -> Any:
    return math.floor(0.299 * values[:, :, 0:1] + 0.587 * values[:, :, 1:2] + 0.114 * values[:, :, 2:3] + 0.5)


def _with_hue_shifted(values: Any, turns: Any) -> Any:
    """Through Pillow's HSV of bytes. DALI's own hue turns in another colour space, and gives other colours."""
    red, green, blue = values[:, :, 0:1], values[:, :, 1:2], values[:, :, 2:3]
    high = math.max(math.max(red, green), blue)
    span = high - math.min(math.min(red, green), blue)
    angle = _choose(green == high, 2 * span + blue - red, 4 * span + red - green)
    angle = _choose(red == high, green - blue + (green < blue) * 6 * span, angle)
    shift = _choose(turns < 0, math.ceil(255 * turns), math.floor(255 * turns))
    hue = _modulo(math.floor(255 * angle / math.max(6 * span, 1.0)) + shift, 256)
    chroma = high * math.floor(255 * span / math.max(high, 1.0)) / 255
    sixths = _modulo(hue * (6 / 255) + types.Constant([5.0, 3.0, 1.0], shape=[1, 1, 3], layout="HWC"), 6)
    return high - chroma * math.clamp(math.min(sixths, 4 - sixths), 0.0, 1.0) + 0.5


def _modulo(values: Any, period: int) -> Any:
    return values - period * math.floor(values / period)
