"""Decoding with PyAV: any stream that FFmpeg reads, without the frames that nothing depends on."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from itertools import chain

import av
import torch
from av.video.codeccontext import VideoCodecContext
from av.video.reformatter import VideoReformatter
from av.video.stream import VideoStream
from torch import Tensor

from naopipe.pipeline.video.index import VideoIndex, damaged, open_video
from naopipe.pipeline.video.packets import pick_frames, read_packets, turn_upright
from naopipe.pipeline.video.plan import Segment


def read_segments(index: VideoIndex, segments: Sequence[Segment], threads: int) -> Generator[Tensor]:
    """The segments' frames in order: uint8, H x W x 3."""
    picture, reformatter = index.picture, VideoReformatter()
    with open_video(index.path) as (container, stream):
        context = stream.codec_context
        context.thread_type, context.thread_count = "AUTO", threads
        if index.codec == "hevc":  # unlike H.264's, this decoder marks no frame as corrupt
            context.options = {"err_detect": "explode"}
        for segment in segments:
            decoded = _decode(context, read_packets(container, stream, index, segment), index)
            for frame in pick_frames(decoded, index, segment):
                rgb = reformatter.reformat(frame, picture.width, picture.height, "rgb24", threads=1)
                yield turn_upright(torch.from_numpy(rgb.to_ndarray()), picture.orientation)


def _decode(
    context: VideoCodecContext, packets: Iterable["av.Packet[VideoStream]"], index: VideoIndex
) -> Iterator[tuple[int | None, av.VideoFrame]]:
    for packet in chain(packets, [None]):  # None drains the decoder
        for frame in context.decode(packet):
            if frame.is_corrupt:
                raise damaged(index.path, f"the frame with timestamp {frame.pts} has errors")
            yield frame.pts, frame
    context.flush_buffers()
