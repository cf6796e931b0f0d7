"""Decodes the frames of a folder or tar of images. The decoders release the GIL, so threads share the work."""

import io
from collections.abc import Generator, Iterator, Sequence

import numpy as np
import simplejpeg
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from naopipe.pipeline.video.errors import DamagedPictureError, damaged_picture
from naopipe.pipeline.video.image_sequences import IMAGE_FORMATS, ImageSequence
from naopipe.pipeline.video.plan import Segment
from naopipe.pipeline.video.video_index import VideoIndex

_JPEG_START = b"\xff\xd8"


def read_segments(index: VideoIndex, segments: Sequence[Segment]) -> Generator[Tensor]:
    """Yields the wanted frames of the `segments` of a video in order: uint8, H x W x 3."""
    for _, pixels in _decode_all(index, segments):
        if isinstance(pixels, DamagedPictureError):
            raise pixels
        yield torch.from_numpy(pixels)


def find_damaged(index: VideoIndex, segments: Sequence[Segment]) -> Generator[tuple[int, bool]]:
    """Yields the index of each wanted frame of the `segments` of a video, with whether it is damaged."""
    for frame_index, pixels in _decode_all(index, segments):
        yield frame_index, isinstance(pixels, DamagedPictureError)


def _decode_all(
    index: VideoIndex, segments: Sequence[Segment]
) -> Iterator[tuple[int, NDArray[np.uint8] | DamagedPictureError]]:
    sequence, size = index.source, index.size
    assert isinstance(sequence, ImageSequence)
    with sequence.open() as fetch:
        for segment in segments:
            places = np.searchsorted(sequence.frame_indices, segment.frame_indices)
            for frame_index, place in zip(segment.frame_indices.tolist(), places.tolist(), strict=True):
                try:
                    yield frame_index, _decode(fetch(place), size)
                except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
                    finding = f"is {sequence.names[place]}, which cannot be read ({error})"
                    yield frame_index, damaged_picture(index.path, index.frame_seconds[frame_index], finding)


def _decode(data: bytes, size: tuple[int, int]) -> NDArray[np.uint8]:
    if data.startswith(_JPEG_START):  # Pillow gives the same pixels more slowly, and conceals damage
        _check_size(simplejpeg.decode_jpeg_header(data)[:2], size)
        pixels: NDArray[np.uint8] = simplejpeg.decode_jpeg(data, strict=True)
        return pixels
    with Image.open(io.BytesIO(data), formats=IMAGE_FORMATS) as image:
        _check_size((image.height, image.width), size)
        if image.mode.startswith("I;16"):  # Pillow's conversion would clip 16-bit grey
            return np.repeat((np.asarray(image)[..., None] >> 8).astype(np.uint8), 3, axis=2)
        return np.array(image if image.mode == "RGB" else image.convert("RGB"))


def _check_size(found: tuple[int, int], size: tuple[int, int]) -> None:
    if found != size:
        raise ValueError(f"it is {found[1]}x{found[0]}, and the first images are {size[1]}x{size[0]}")
