"""Maps HDR frames (PQ or HLG, ITU-R BT.2100) to the BT.709 pictures that models are trained on.

The curve is fixed, so a frame's pixels never depend on the rest of its video.
"""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from naopipe.pipeline.video.picture import HLG, Picture

_WHITE_NITS = 203  # the level at which ITU-R BT.2408 puts SDR's white
_HLG_PEAK_NITS, _HLG_GAMMA = 1000, 1.2  # of the reference display
_SDR_GAMMA = 2.4
_KNEE = 0.85  # light below this share of white is kept as it is, and all above is compressed into the rest
_LEVELS = 2**16
_PIXELS_AT_ONCE = 2**15  # so that the steps stay in the processor's cache
# The x and y of red, green and blue, by H.273's number. HDR without a number is BT.2020.
_BT709 = ((0.64, 0.33), (0.30, 0.60), (0.15, 0.06))
_BT2020 = ((0.708, 0.292), (0.170, 0.797), (0.131, 0.046))
_PRIMARIES = {1: _BT709, 12: ((0.68, 0.32), (0.265, 0.69), (0.15, 0.06))}
_D65 = (0.3127, 0.3290)


def tone_map(signal: NDArray[Any], picture: Picture) -> NDArray[np.uint8]:
    """Maps an HDR frame to 8-bit SDR, keeping hues, and keeping what SDR can show as it is.

    Args:
        signal: uint16, H x W x 3: red, green and blue, still in the video's transfer function and primaries.
        picture: Says which those are.
    """
    to_light, to_signal = _light_table(picture.transfer), _signal_table()
    to_bt709, to_luminance = _matrices(picture.primaries)
    source = signal.reshape(-1, 3)
    result = np.empty(source.shape, np.uint8)
    for start in range(0, len(source), _PIXELS_AT_ONCE):
        part = slice(start, start + _PIXELS_AT_ONCE)
        light = to_light.take(source[part].T)  # 3 x N
        if picture.transfer == HLG:  # which codes the scene's light, and leaves the display to add contrast
            light *= np.einsum("c,cn->n", to_luminance, light) ** (_HLG_GAMMA - 1) * (_HLG_PEAK_NITS / _WHITE_NITS)
        light = np.einsum("rc,cn->rn", to_bt709, light).clip(min=0)
        peak = np.maximum(light.max(axis=0), _KNEE)
        excess = (peak - _KNEE) / (1 - _KNEE)
        light *= (_KNEE + (1 - _KNEE) * excess / (1 + excess)) / peak * (_LEVELS - 1)
        result[part].T[:] = to_signal.take(light.astype(np.uint16))
    return result.reshape(signal.shape)


@functools.cache
def _light_table(transfer: int) -> NDArray[np.float32]:
    """Gives each 16-bit level's light: for PQ in units of white, and for HLG the scene's, from 0 to 1."""
    signal = np.linspace(0, 1, _LEVELS)
    if transfer == HLG:
        a, b, c = 0.17883277, 0.28466892, 0.55991073
        return np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - c) / a) + b) / 12).astype(np.float32)
    m1, m2, c1, c2, c3 = 2610 / 16384, 2523 / 32, 3424 / 4096, 2413 / 128, 2392 / 128
    power = signal ** (1 / m2)
    nits = 10_000 * ((power - c1).clip(min=0) / (c2 - c3 * power)) ** (1 / m1)
    return np.asarray(nits / _WHITE_NITS, np.float32)


@functools.cache
def _signal_table() -> NDArray[np.uint8]:
    return np.asarray((255 * np.linspace(0, 1, _LEVELS) ** (1 / _SDR_GAMMA)).round(), np.uint8)


@functools.cache
def _matrices(primaries: int) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Returns the matrix from linear light in these primaries to BT.709's, and the weights of luminance."""
    to_xyz = _to_xyz(_PRIMARIES.get(primaries, _BT2020))
    return np.linalg.solve(_to_xyz(_BT709), to_xyz).astype(np.float32), to_xyz[1].astype(np.float32)


def _to_xyz(primaries: tuple[tuple[float, float], ...]) -> NDArray[np.float64]:
    columns = np.array([(x / y, 1, (1 - x - y) / y) for x, y in (*primaries, _D65)]).T
    return np.asarray(columns[:, :3] * np.linalg.solve(columns[:, :3], columns[:, 3]))
