"""HDR frames (PQ and HLG, as BT.2100 defines them) as 8-bit SDR pixels with BT.709 primaries.

The curve is the EETF of BT.2408, from a peak of 1,000 nits down to reference white. It is fixed, so that a colour
comes out alike in every frame and every range. Pixels meet only tables and operations that every CPU rounds alike.
"""

from functools import cache
from typing import Any

import numpy as np

from packfmt.base.arrays import NDArray

# As FFmpeg numbers transfer functions, primaries and colour matrices.
_PQ, _HLG = 16, 18
_BT709, _UNSPECIFIED, _BT2020, _DISPLAY_P3 = 1, 2, 9, 12
_CHROMATICITIES = {
    _BT709: ((0.64, 0.33), (0.3, 0.6), (0.15, 0.06)),
    _BT2020: ((0.708, 0.292), (0.17, 0.797), (0.131, 0.046)),
    _DISPLAY_P3: ((0.68, 0.32), (0.265, 0.69), (0.15, 0.06)),
}
_D65 = (0.3127, 0.329)

_WHITE_NITS, _PEAK_NITS, _PQ_NITS = 203, 1000, 10_000
_M1, _M2, _C1, _C2, _C3 = 2610 / 16384, 2523 / 32, 3424 / 4096, 2413 / 128, 2392 / 128
_HLG_A, _HLG_B, _HLG_C, _HLG_GAMMA = 0.17883277, 0.28466892, 0.55991073, 1.2
_SDR_GAMMA = 2.4  # BT.1886

# FFmpeg's flags for bilinear, full chroma, accurate rounding and bit-exact results. PyAV 17 names only the first.
_EXACTLY = 0x2 | 0x2000 | 0x40000 | 0x80000
_CODES, _WHITE_CODE = 4096, 255 << 4  # FFmpeg's 12-bit RGB has its white there, and not at 4095
# Tables of light go by its square root, which gives the shadows enough entries. Light of 1 is reference white.
_STEPS, _LARGEST_ROOT = 4096, 10
_PIXELS_AT_ONCE = 1 << 15  # so that the floats stay in the CPU's cache


def is_hdr(frame: Any) -> bool:
    return frame.color_trc in (_PQ, _HLG)


def tone_mapped(frame: Any, reformatter: Any) -> NDArray:
    """RGB pixels of a decoded HDR frame."""
    if frame.colorspace == _UNSPECIFIED:  # FFmpeg would assume BT.601
        frame.colorspace = _BT2020
    planar = reformatter.reformat(frame, format="gbrp12le", interpolation=_EXACTLY, threads=1)
    green, blue, red = (np.frombuffer(plane, "<u2").reshape(-1, plane.line_size // 2) for plane in planar.planes)
    primaries = frame.color_primaries if frame.color_primaries in _CHROMATICITIES else _BT2020
    pixels = np.empty((frame.height, frame.width, 3), np.uint8)
    rows = max(_PIXELS_AT_ONCE // frame.width, 1)
    for top in range(0, frame.height, rows):
        codes = np.stack([plane[top : top + rows, : frame.width] for plane in (red, green, blue)])
        for channel, levels in enumerate(_sdr_levels(codes, frame.color_trc, primaries)):
            pixels[top : top + rows, :, channel] = levels
    return pixels


def _sdr_levels(codes: NDArray, transfer: int, primaries: int) -> NDArray:
    """Both have their channels first."""
    light = _light_table(transfer).take(codes, mode="clip")
    luminance = _weighted(light, _to_xyz(primaries)[1])
    light = np.stack([_weighted(light, weights) for weights in _to_bt709(primaries)])
    # A colour that BT.709 lacks gains white until it fits, and keeps its luminance. Clipping would shift its hue.
    lowest = np.minimum(light.min(axis=0), 0)
    light -= lowest
    gain = luminance / np.maximum(luminance - lowest, 1e-12)
    if transfer == _HLG:
        gain *= _look_up(_hlg_gain_table(), luminance)
    # One gain for all three channels keeps the hue of highlights.
    gain *= _look_up(_roll_off_table(), light.max(axis=0) * gain)
    return _look_up(_level_table(), light * gain)


def _weighted(light: NDArray, weights: list[float]) -> NDArray:
    """A matrix product would round by the CPU's kind."""
    total: NDArray = light[0] * weights[0] + light[1] * weights[1] + light[2] * weights[2]
    return total


def _look_up(table: NDArray, light: NDArray) -> NDArray:
    entries: NDArray = table.take((np.sqrt(light) * _STEPS + 0.5).astype(np.int32), mode="clip")
    return entries


def _light_of_entries() -> NDArray:
    return (np.arange(_LARGEST_ROOT * _STEPS) / _STEPS) ** 2


@cache
def _light_table(transfer: int) -> NDArray:
    """For each code: the display's light with PQ, and the scene's, from 0 to 1, with HLG."""
    signal = np.minimum(np.arange(_CODES) / _WHITE_CODE, 1)
    if transfer == _PQ:
        return (_nits_of_pq(signal) / _WHITE_NITS).astype(np.float32)
    bright = (np.exp((signal - _HLG_C) / _HLG_A) + _HLG_B) / 12
    return np.where(signal <= 0.5, signal**2 / 3, bright).astype(np.float32)


@cache
def _hlg_gain_table() -> NDArray:
    """From the scene's light to the display's, by the scene's luminance."""
    return (_light_of_entries() ** (_HLG_GAMMA - 1) * _PEAK_NITS / _WHITE_NITS).astype(np.float32)


@cache
def _roll_off_table() -> NDArray:
    """The gain for a pixel, by its brightest channel. It is 1 up to the knee, where a Hermite spline takes over."""
    nits = _light_of_entries() * _WHITE_NITS
    peak, white = _pq_of_nits(np.array([_PEAK_NITS, _WHITE_NITS]))
    knee = 1.5 * white - 0.5 * peak
    t = np.clip((_pq_of_nits(nits) - knee) / (peak - knee), 0, 1)
    signal = knee + (t**3 - 2 * t**2 + t) * (peak - knee) + (3 * t**2 - 2 * t**3) * (white - knee)
    gains: NDArray = np.divide(_nits_of_pq(signal), nits, out=np.ones_like(nits), where=t > 0)
    return gains.astype(np.float32)


@cache
def _level_table() -> NDArray:
    levels: NDArray = np.rint(255 * np.minimum(_light_of_entries(), 1) ** (1 / _SDR_GAMMA))
    return levels.astype(np.uint8)


def _nits_of_pq(signal: NDArray) -> NDArray:
    root = signal ** (1 / _M2)
    nits: NDArray = _PQ_NITS * (np.maximum(root - _C1, 0) / (_C2 - _C3 * root)) ** (1 / _M1)
    return nits


def _pq_of_nits(nits: NDArray) -> NDArray:
    power = (nits / _PQ_NITS) ** _M1
    return ((_C1 + _C2 * power) / (1 + _C3 * power)) ** _M2


@cache
def _to_xyz(primaries: int) -> list[list[float]]:
    *colours, white = ((x / y, 1, (1 - x - y) / y) for x, y in (*_CHROMATICITIES[primaries], _D65))
    columns = np.array(colours).T
    rows: list[list[float]] = (columns * np.linalg.solve(columns, white)).round(6).tolist()
    return rows


@cache
def _to_bt709(primaries: int) -> list[list[float]]:
    rows: list[list[float]] = np.linalg.solve(_to_xyz(_BT709), _to_xyz(primaries)).round(6).tolist()
    return rows
