"""What the unit headers of an H.264 or HEVC packet tell, without decoding it."""

from collections.abc import Iterator
from typing import NamedTuple

_H264_SLICE, _H264_IDR_SLICE = 1, 5
_H264_PARAMETER_SETS = (7, 8)
_HEVC_LAST_SLICE, _HEVC_LAST_NON_REFERENCE = 31, 14
_HEVC_PARAMETER_SETS = (32, 33, 34)
_HEVC_IDR = (19, 20)
_HOLE = bytes(128)


class Coding(NamedTuple):
    is_idr: bool = False
    """Nothing after it refers to anything before it."""
    is_intra: bool = True
    """False only where the picture is known to need others, as the "keyframes" of intra-refresh streams do."""
    is_leaf: bool = False
    """No picture of its own temporal layer refers to it, and it carries no parameter set."""
    layer: int = 0
    has_hole: bool = False
    """It holds a run of zeros, which no coded picture does and a broken download leaves."""


def length_field_bytes(codec: str, extradata: bytes | None) -> int | None:
    """The size of the length before each unit, as MP4 and Matroska store these codecs; otherwise None."""
    position = {"h264": 4, "hevc": 21}.get(codec)
    if position is None or not extradata or extradata[0] != 1 or len(extradata) <= position:
        return None
    return (extradata[position] & 3) + 1


def describe(codec: str, packet: bytes, length_bytes: int) -> Coding | None:
    """None if the packet is damaged, which shows in lengths that do not add up to its size."""
    try:
        headers = list(_unit_headers(packet, length_bytes))
    except ValueError:
        return None
    coding = _describe_h264(headers) if codec == "h264" else _describe_hevc(headers)
    return coding._replace(has_hole=True) if _HOLE in packet else coding


def _unit_headers(packet: bytes, length_bytes: int) -> Iterator[tuple[int, int]]:
    """The first two bytes of each unit."""
    position, size = 0, len(packet)
    while position < size:
        start = position + length_bytes
        length = int.from_bytes(packet[position:start])
        if length == 0 and position > 0 and not any(packet[position:]):
            return  # padding
        position = start + length
        if length == 0 or position > size:
            raise ValueError
        yield packet[start], packet[start + 1] if length > 1 else 0


def _describe_h264(headers: list[tuple[int, int]]) -> Coding:
    slices = [(first, second) for first, second in headers if first & 31 in (_H264_SLICE, _H264_IDR_SLICE)]
    if not slices:
        return Coding()
    first, second = slices[0]
    is_idr = first & 31 == _H264_IDR_SLICE
    # A slice opens with two Exp-Golomb numbers: macroblock 0, then type 2 or 7 if it is intra.
    is_intra = is_idr or second >> 4 == 0b1011 or second == 0b10001000
    has_parameters = any(first & 31 in _H264_PARAMETER_SETS for first, _ in headers)
    return Coding(is_idr, is_intra, is_leaf=not has_parameters and not any(first >> 5 for first, _ in slices))


def _describe_hevc(headers: list[tuple[int, int]]) -> Coding:
    units = [(first >> 1, (second & 7) - 1) for first, second in headers]
    slices = [(kind, layer) for kind, layer in units if kind <= _HEVC_LAST_SLICE]
    if not slices:
        return Coding()
    kind, layer = slices[0]
    has_parameters = any(kind in _HEVC_PARAMETER_SETS for kind, _ in units)
    is_leaf = kind <= _HEVC_LAST_NON_REFERENCE and kind % 2 == 0 and not has_parameters
    return Coding(is_idr=kind in _HEVC_IDR, is_leaf=is_leaf, layer=layer)
