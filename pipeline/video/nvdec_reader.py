"""Decodes on an NVIDIA GPU. PyAV supplies the planned packets, and the frames stay on the device."""

import functools
import importlib
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator, Sequence
from types import ModuleType
from typing import Any

import av
import torch
from av.bitstream import BitStreamFilterContext
from av.video.stream import VideoStream
from torch import Tensor
from torch.utils.dlpack import from_dlpack

from naopipe.pipeline.runtime.kernels import kernels_for
from naopipe.pipeline.video.conversion import turn_upright
from naopipe.pipeline.video.errors import damaged_picture
from naopipe.pipeline.video.packets import PacketReader
from naopipe.pipeline.video.picture import Picture
from naopipe.pipeline.video.plan import Segment
from naopipe.pipeline.video.video_index import VideoIndex

# The red and blue shares of luma, by FFmpeg's number for the matrix. FFmpeg reads "unspecified" (2) as BT.601.
_LUMA_SHARES = {1: (0.2126, 0.0722), 2: (0.299, 0.114), 5: (0.299, 0.114), 6: (0.299, 0.114)}
_SIDES = range(144, 4097)
# Making a decoder takes far longer than a segment, so they are kept from video to video.
_idle_decoders: dict[object, list[tuple[Any, torch.cuda.Stream]]] = defaultdict(list)


def is_available(device: torch.device) -> bool:
    """Tells whether `device` is a GPU, and PyNvVideoCodec and the driver's video libraries can be loaded."""
    return device.type == "cuda" and _library() is not None


def obstacle(index: VideoIndex, device: torch.device) -> str | None:
    """Returns the reason why NVDEC on `device` must not read the video of `index`, or None."""
    picture = index.picture
    if not is_available(device):
        return "NVDEC needs a CUDA device, naopipe[nvdec] and the driver's video libraries"
    obstacles = {
        f"NVDEC is not used for this video, since {index.irregularity}": index.irregularity,
        "NVDEC is used for HEVC and closed-GOP H.264 only": not (
            index.codec == "hevc" or (index.codec == "h264" and index.closed_gops)
        ),
        "NVDEC is used for 8-bit 4:2:0 only": picture.pixel_format not in ("yuv420p", "yuvj420p"),
        "NVDEC is used for BT.601 and BT.709 colours only": picture.colorspace not in _LUMA_SHARES,
        "NVDEC would hide the damage that this file may have": index.has_holes,
        "NVDEC needs sides of 144 to 4096 pixels": picture.height not in _SIDES or picture.width not in _SIDES,
    }
    return next((reason for reason, applies in obstacles.items() if applies), None)


def read_segments(index: VideoIndex, segments: Sequence[Segment], device: torch.device) -> Generator[Tensor]:
    """Yields the wanted frames in order: uint8, H x W x 3. Meanwhile the thread has its own CUDA stream.

    Args:
        index: The video.
        segments: The plan.
        device: The GPU that decodes, and on which the frames stay.
    """
    idle = _idle_decoders[device, index.codec, index.picture]
    try:
        decoder, cuda_stream = idle.pop()
    except IndexError:
        decoder, cuda_stream = _make_decoder(index.codec, device)
    with PacketReader(index) as reader, torch.cuda.stream(cuda_stream):
        for segment in segments:
            decoded = _decode(decoder, reader.stream, reader.read(segment.positions.tolist()))
            for frame in _pick_frames(decoded, index, segment):
                pixels = turn_upright(nv12_to_rgb(from_dlpack(frame), index.picture), index.picture.orientation)
                cuda_stream.synchronize()  # the next packet overwrites the frame
                yield pixels
    idle.append((decoder, cuda_stream))


def nv12_to_rgb(nv12: Tensor, picture: Picture) -> Tensor:
    """Converts a frame of `picture` from NV12 (uint8, (H + H/2) x W, luma above chroma) to uint8, H x W x 3."""
    height, width = picture.height, picture.width
    matrix = _colour_matrix(picture.colorspace, picture.full_range, nv12.device)
    if kernels := kernels_for(nv12.device):
        rgb: Tensor = kernels.convert_nv12(nv12, height, width, matrix)
        return rgb
    luma = nv12[:height].reshape(height // 2, 2, width // 2, 2, 1)
    u, v = nv12[height:].reshape(height // 2, 1, width // 2, 1, 2).split(1, -1)
    rgb = luma * matrix[0] + (u * matrix[1] + v * matrix[2] + matrix[3])
    return rgb.clamp_(0, 255).to(torch.uint8).view(height, width, 3)


@functools.cache
def _colour_matrix(colorspace: int, full_range: bool, device: torch.device) -> Tensor:
    """Returns what Y, U, V and 1 each add to red, green and blue: 4 x 3."""
    red, blue = _LUMA_SHARES[colorspace]
    green = 1 - red - blue
    black, luma_gain, chroma_gain = (0, 1.0, 1.0) if full_range else (16, 255 / 219, 255 / 224)
    from_u, from_v = 2 * (1 - blue), 2 * (1 - red)
    chroma = chroma_gain * torch.tensor([[0, -from_u * blue / green, from_u], [from_v, -from_v * red / green, 0]])
    bias = 0.5 - black * luma_gain - 128 * chroma.sum(0)  # the half rounds, since the cast to uint8 floors
    return torch.vstack((torch.full((3,), luma_gain), chroma, bias)).to(device)


@functools.cache
def _library() -> ModuleType | None:
    try:
        return importlib.import_module("PyNvVideoCodec")
    except (ImportError, RuntimeError):  # RuntimeError: the driver's video libraries are absent
        return None


def _make_decoder(codec: str, device: torch.device) -> tuple[Any, torch.cuda.Stream]:
    nvc: Any = _library()
    cuda_stream = torch.cuda.Stream(device, priority=-1)  # ahead of the models, which would hold decoding up
    codec_id = getattr(nvc.cudaVideoCodec, codec.upper())
    return nvc.CreateDecoder(gpuid=device.index, codec=codec_id, usedevicememory=True), cuda_stream


def _decode(
    decoder: Any, stream: VideoStream, packets: Iterable["av.Packet[VideoStream]"]
) -> Iterator[tuple[int, Any]]:
    nvc: Any = _library()
    to_annex_b = BitStreamFilterContext(f"{stream.codec_context.name}_mp4toannexb", stream)
    for stored in packets:
        for packet in to_annex_b.filter(stored):
            data = nvc.PacketData()
            data.bsl_data, data.bsl, data.pts = packet.buffer_ptr, packet.size, packet.pts
            yield from ((frame.getPTS(), frame) for frame in decoder.Decode(data))
    yield from ((frame.getPTS(), frame) for frame in decoder.Decode(nvc.PacketData()))  # empty: drain


def _pick_frames(decoded: Iterable[tuple[int, Any]], index: VideoIndex, segment: Segment) -> Iterator[Any]:
    """Yields the segment's wanted frames out of (timestamp, frame) pairs. One that fails to come is an error."""
    wanted = index.packet_pts[index.frame_positions[segment.frame_indices]].tolist()
    found = 0
    for pts, frame in decoded:
        if found < len(wanted) and pts == wanted[found]:
            found += 1
            yield frame
    if found < len(wanted):
        raise damaged_picture(index.path, index.frame_seconds[segment.frame_indices[found]])
