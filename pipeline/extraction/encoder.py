"""Turning a video's frames, as they come, into its clips' feature maps."""

import numpy as np
import torch
from torch import Tensor

from naopipe.pipeline.extraction.clips import Clips
from naopipe.pipeline.extraction.shapes import INPUT_SIDE
from naopipe.pipeline.extraction.swin import VideoSwin
from naopipe.pipeline.hardware import require_finite
from naopipe.pipeline.store.entries import EntryWriter
from naopipe.pipeline.video.frames import resize


class ClipEncoder:
    """Holds small copies of the frames until their clips are complete, and no longer."""

    def __init__(self, swin: VideoSwin, clips: Clips, batch_size: int, writer: EntryWriter) -> None:
        self.wanted = np.unique(clips.frame_indices)
        self._swin, self._batch_size, self._writer = swin, batch_size, writer
        self._waiting = clips.frame_indices  # in time order
        self._large: dict[int, Tensor] = {}
        self._frames: dict[int, Tensor] = {}
        writer.append({"frame_seconds": clips.frame_seconds, "padded": clips.padded})

    def add(self, frame_index: int, pixels: Tensor) -> None:
        self._large[frame_index] = pixels
        if len(self._large) == self._batch_size or frame_index == self.wanted[-1]:
            small = resize(torch.stack(list(self._large.values())).permute(0, 3, 1, 2), (INPUT_SIDE, INPUT_SIDE))
            self._frames.update(zip(self._large, small.permute(0, 2, 3, 1).contiguous(), strict=True))
            self._large.clear()
            self._encode_clips_up_to(frame_index)

    def _encode_clips_up_to(self, frame_index: int) -> None:
        while len(batch := self._waiting[: self._batch_size]) and batch[-1, -1] <= frame_index:
            clips = torch.stack([self._frames[index] for index in batch.ravel().tolist()]).unflatten(0, batch.shape)
            maps, last_map = self._swin(clips)
            require_finite(maps)
            self._writer.append({"maps": maps.cpu().numpy(), "last_map": last_map.cpu().numpy()})
            self._waiting = self._waiting[self._batch_size :]
            oldest = self._waiting[0, 0] if len(self._waiting) else frame_index
            self._frames = {index: frame for index, frame in self._frames.items() if index >= oldest}
