"""Maps HDR frames (PQ or HLG, ITU-R BT.2100) to the BT.709 pictures that models are trained on.

A frame that SDR can show is kept as it is, and the highlights of a brighter one are compressed to fit. The curve
follows from the frame alone, so its pixels never depend on later frames, or on which others are read.
"""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from naopipe.pipeline.video.picture import HLG, Picture

_WHITE_NITS = 203  # the level at which ITU-R BT.2408 puts SDR's white
_HLG_PEAK_NITS, _HLG_GAMMA = 1000, 1.2  # of the reference display
_SDR_GAMMA = 2.4
_PEAK_PERCENTILE, _SAMPLING_STEP = 97, 4  # so that a lamp or a glint does not darken the whole frame
_LOWEST_PEAK, _LOWEST_KNEE = 1.001, 0.1  # in units of white; light below the knee is not changed
_LEVELS = 2**16
_PIXELS_AT_ONCE = 2**15  # so that the steps stay in the processor's cache
# The x and y of red, green and blue, by H.273's number. HDR without a number is BT.2020.
_BT709 = ((0.64, 0.33), (0.30, 0.60), (0.15, 0.06))
_BT2020 = ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046))
_PRIMARIES = {1: _BT709, 12: ((0.68, 0.32), (0.265, 0.69), (0.15, 0.06))}
_D65 = (0.3127, 0.3290)


def tone_map(signal: NDArray[Any], picture: Picture) -> NDArray[np.uint8]:
    """Maps an HDR frame to 8-bit SDR, keeping its hues.

    Args:
        signal: uint16, H x W x 3: red, green and blue, still in the video's transfer function and primaries.
        picture: Says which those are.
    """
    sample = _to_light(signal[::_SAMPLING_STEP, ::_SAMPLING_STEP].reshape(-1, 3), picture)
    peak = max(float(np.percentile(sample.max(axis=0), _PEAK_PERCENTILE)), _LOWEST_PEAK)
    knee = max(peak**-2, _LOWEST_KNEE)
    source = signal.reshape(-1, 3)
    result = np.empty(source.shape, np.uint8)
    for start in range(0, len(source), _PIXELS_AT_ONCE):
        part = slice(start, start + _PIXELS_AT_ONCE)
        light = _to_light(source[part], picture)
        brightest = np.maximum(light.max(axis=0), knee)
        light *= _compress(brightest, knee, peak) / brightest * (_LEVELS - 1)
        result[part].T[:] = _signal_table().take(light.astype(np.uint16))
    return result.reshape(signal.shape)


def _compress(light: NDArray[np.float32], knee: float, peak: float) -> NDArray[np.float32]:
    """Applies Reinhard's curve to light at or above `knee`, with a slope of 1 there, so that `peak` becomes white."""
    excess, most = (light - knee) / (1 - knee), (peak - knee) / (1 - knee)
    return np.asarray(np.minimum(knee + (1 - knee) * excess * (1 + excess / most**2) / (1 + excess), 1))


def _to_light(signal: NDArray[Any], picture: Picture) -> NDArray[np.float32]:
    """Converts N x 3 levels to 3 x N linear light in BT.709's primaries, in units of white."""
    light = _light_table(picture.transfer).take(signal.T)
    return np.asarray(np.einsum("rc,cn->rn", _to_bt709(picture.primaries), light).clip(min=0))


@functools.cache
def _light_table(transfer: int) -> NDArray[np.float32]:
    signal = np.linspace(0, 1, _LEVELS)
    if transfer == HLG:
        a, b, c = 0.17883277, 0.28466892, 0.55991073
        scene = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - c) / a) + b) / 12)
        nits = _HLG_PEAK_NITS * scene**_HLG_GAMMA  # for each colour, as FFmpeg's zscale does, and not for luminance
    else:
        m1, m2, c1, c2, c3 = 2610 / 16384, 2523 / 32, 3424 / 4096, 2413 / 128, 2392 / 128
        power = signal ** (1 / m2)
        nits = 10_000 * ((power - c1).clip(min=0) / (c2 - c3 * power)) ** (1 / m1)
    return np.asarray(nits / _WHITE_NITS, np.float32)


@functools.cache
def _signal_table() -> NDArray[np.uint8]:
    return np.asarray((255 * np.linspace(0, 1, _LEVELS) ** (1 / _SDR_GAMMA)).round(), np.uint8)


@functools.cache
def _to_bt709(primaries: int) -> NDArray[np.float32]:
    return np.linalg.solve(_to_xyz(_BT709), _to_xyz(_PRIMARIES.get(primaries, _BT2020))).astype(np.float32)


def _to_xyz(primaries: tuple[tuple[float, float], ...]) -> NDArray[np.float64]:
    columns = np.array([(x / y, 1, (1 - x - y) / y) for x, y in (*primaries, _D65)]).T
    return np.asarray(columns[:, :3] * np.linalg.solve(columns[:, :3], columns[:, 3]))
