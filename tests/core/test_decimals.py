"""The core's numbers against Python's."""

import numpy as np
import pytest
from helpers import needs_core
from hypothesis import given
from hypothesis import strategies as st

from packfmt import core
from packfmt.core.decimals import floats_of

pytestmark = needs_core


def test_the_core_itself_reads_up_to_fifteen_digits_to_the_last_bit():
    rng = np.random.default_rng(0)
    texts = ["-0", "-0.0", ".5", "5.", "999999999999999", ".000000000000001"]
    for length in rng.integers(1, 16, 20_000):
        digits, point = "".join(rng.choice(list("0123456789"), length)), rng.integers(length + 1)
        texts.append(f"{rng.choice(['', '-'])}{digits[:point]}.{digits[point:]}")
    numbers, shapes = np.empty(len(texts)), np.empty(len(texts), np.uint16)
    core.native.short_decimals(texts, numbers, shapes)
    assert shapes.all()
    assert numbers.tobytes() == np.array(list(map(float, texts))).tobytes()


@given(st.text("0123456789.-+e \u0663", max_size=22) | st.floats().map(repr))
def test_any_text_gives_what_float_gives(text):
    try:
        expected = np.array([1.5, float(text)])
    except ValueError:
        with pytest.raises(ValueError, match="could not convert"):
            floats_of(["1.5", text])
    else:
        assert floats_of(["1.5", text]).tobytes() == expected.tobytes()
