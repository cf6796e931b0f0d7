"""What the decoders that take packets share: fetching a segment's packets and checking what comes back."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

import av
import numpy as np
from av.container import InputContainer
from av.video.stream import VideoStream
from torch import Tensor

from naopipe.pipeline.video.index import Orientation, VideoIndex, damaged
from naopipe.pipeline.video.plan import Segment

Frame = TypeVar("Frame")


def read_packets(
    container: InputContainer, stream: VideoStream, index: VideoIndex, segment: Segment
) -> Iterator["av.Packet[VideoStream]"]:
    """The segment's packets, recognised by their timestamps, since a seek only lands near its target."""
    wanted = index.packet_pts[segment.positions].tolist()
    gop = int(np.searchsorted(index.keyframes, segment.positions[0], side="right")) - 1
    earlier_keyframe = int(index.packet_pts[index.keyframes[max(gop - 1, 0)]])
    before_everything = int(index.packet_pts.min()) - 2**31
    for target in (wanted[0], earlier_keyframe, before_everything):
        container.seek(target, stream=stream)
        found = 0
        for packet in container.demux(stream):
            if packet.pts == wanted[found]:
                yield packet
                found += 1
                if found == len(wanted):
                    return
            elif not found and packet.is_keyframe and (packet.pts or 0) > wanted[0]:
                break  # the seek overshot
        if found:
            break
    raise damaged(index.path, f"the packets for {index.frame_seconds[segment.frame_indices[0]]:.3f} s cannot be found")


def pick_frames(decoded: Iterable[tuple[int | None, Frame]], index: VideoIndex, segment: Segment) -> Iterator[Frame]:
    """The segment's wanted frames out of (timestamp, frame) pairs. One that fails to come is an error."""
    wanted = index.packet_pts[index.frame_positions[segment.frame_indices]].tolist()
    found = 0
    for pts, frame in decoded:
        if found < len(wanted) and pts == wanted[found]:
            found += 1
            yield frame
    if found < len(wanted):
        raise damaged(
            index.path, f"the frame at {index.frame_seconds[segment.frame_indices[found]]:.3f} s does not decode"
        )


def turn_upright(pixels: Tensor, orientation: Orientation) -> Tensor:
    """H x W x 3 as stored, to H x W x 3 as shown."""
    if orientation.transpose:
        pixels = pixels.transpose(0, 1)
    flips = [axis for axis, flip in enumerate((orientation.flip_rows, orientation.flip_columns)) if flip]
    return (pixels.flip(flips) if flips else pixels).contiguous()
