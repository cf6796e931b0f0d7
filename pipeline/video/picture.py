"""Describes how a video's frames are stored, and how a player shows them."""

from fractions import Fraction
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from av.sidedata.sidedata import Type as SideDataType
from av.video.stream import VideoStream

from naopipe.annotations.errors import VideoError

MAX_FRAME_PIXELS = 8192 * 8192
UNSPECIFIED = 2
PQ, HLG = 16, 18
_MAX_PIXEL_ASPECT = 16


class Orientation(NamedTuple):
    """The steps that turn a stored frame upright: transpose it, then flip rows and columns."""

    transpose: bool = False
    flip_rows: bool = False
    flip_columns: bool = False


class Picture(NamedTuple):
    """The size, colours and orientation of a video's stored frames. Colours have the numbers of ITU-T H.273."""

    height: int
    width: int
    pixel_format: str
    colorspace: int = UNSPECIFIED
    """The YUV matrix."""
    full_range: bool = False
    orientation: Orientation = Orientation()
    transfer: int = UNSPECIFIED
    primaries: int = UNSPECIFIED
    pixel_aspect: Fraction = Fraction(1)
    """A stored pixel's width over its height."""

    @property
    def is_hdr(self) -> bool:
        return self.transfer in (PQ, HLG)

    @property
    def size(self) -> tuple[int, int]:
        """Height and width of an upright frame, in stored pixels."""
        return self._upright(self.height, self.width)

    @property
    def display_size(self) -> tuple[int, int]:
        """Height and width of an upright frame, in the square pixels of a player's window."""
        return self._upright(self.height, max(1, round(self.width * self.pixel_aspect)))

    def _upright(self, height: int, width: int) -> tuple[int, int]:
        return (width, height) if self.orientation.transpose else (height, width)


def describe_picture(frame: av.VideoFrame, stream: VideoStream) -> Picture:
    """Describes a video by its first decoded `frame`, and by what its container says of the `stream`."""
    orientation = Orientation()
    if matrix := frame.side_data.get(SideDataType.DISPLAYMATRIX):
        # The matrix sends the point (x, y) to (a x + c y, b x + d y).
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        orientation = Orientation(True, b < 0, c < 0) if abs(b) > abs(a) else Orientation(False, d < 0, a < 0)
    return Picture(
        frame.height,
        frame.width,
        frame.format.name,
        frame.colorspace,
        frame.color_range == av.video.reformatter.ColorRange.JPEG,
        orientation,
        frame.color_trc,
        frame.color_primaries,
        pixel_aspect(stream),
    )


def pixel_aspect(stream: VideoStream) -> Fraction:
    """Returns the width over the height of the stream's pixels, or 1 where the file gives no credible value."""
    ratio = stream.sample_aspect_ratio
    aspect = Fraction(ratio.numerator, ratio.denominator) if ratio else Fraction(1)
    return aspect if 1 / _MAX_PIXEL_ASPECT <= aspect <= _MAX_PIXEL_ASPECT else Fraction(1)


def check_frame_size(path: Path, height: int, width: int) -> None:
    """Raises `VideoError` if the video at `path` has frames too large to hold."""
    if width * height > MAX_FRAME_PIXELS:
        raise VideoError(f"{path} has frames of {width}x{height}, over 8192x8192. Scale it down.")
