"""One pass over a video: choose a decoder, share the runs among threads, and hand the frames over in order."""

import contextlib
import os
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from naopipe.annotations.errors import InputError, VideoError
from naopipe.pipeline.video import decord_reader, nvdec_reader, pyav_reader
from naopipe.pipeline.video.frames import Frames, resize_frame
from naopipe.pipeline.video.index import MAX_FRAME_PIXELS, VideoIndex, read_index
from naopipe.pipeline.video.lanes import Lane
from naopipe.pipeline.video.plan import Run, plan_runs

DECODERS = ("auto", "decord", "pyav", "nvdec")
_CPU = torch.device("cpu")
_LANE_BYTES = 100 * 2**20  # 16 frames of 1080p
_MAX_CPU_LANES = 32
_NVDEC_LANES = 7  # an H100's decoding engines


@dataclass(frozen=True)
class Decoding:
    """How to decode. None of it changes which frames come back."""

    decoder: str = "auto"
    device: torch.device = _CPU
    """Where the frames are wanted."""
    threads: int | None = None
    """By default one for each core that the process may use."""
    deadline_seconds: float = 120.0
    """The longest wait for one frame."""

    def choose_decoder(self, index: VideoIndex) -> str:
        """The decoder's name. One that is forced but would be wrong is refused."""
        if self.decoder not in DECODERS:
            raise InputError(f"There is no decoder {self.decoder!r}. Choose from: {', '.join(DECODERS)}.")
        obstacles = {"nvdec": nvdec_reader.obstacle(index, self.device), "decord": decord_reader.obstacle(index)}
        if obstacle := obstacles.get(self.decoder):
            raise VideoError(f"{index.path}: {obstacle}. Use the decoder auto or pyav.")
        if self.decoder != "auto":
            return self.decoder
        if not obstacles["nvdec"]:
            return "nvdec"
        return "pyav" if obstacles["decord"] or index.disposable.any() else "decord"

    def frames(
        self, index: VideoIndex, frame_indices: NDArray[np.intp], size: tuple[int, int] | None = None
    ) -> Generator[Tensor]:
        """The frames at ascending, distinct indices: uint8, H x W x 3, decoded ahead of the caller."""
        decoder = self.choose_decoder(index)
        runs = plan_runs(index, frame_indices)
        threads = self.threads or (_NVDEC_LANES if decoder == "nvdec" else min(_cores(), _MAX_CPU_LANES))
        lane_count = min(threads, len(runs))
        height, width = size or index.size
        depth = max(2, _LANE_BYTES // (3 * height * width))

        def read(share: Sequence[Run]) -> Generator[Tensor]:
            with contextlib.closing(self._open(decoder, index, share, threads // lane_count)) as frames:
                for pixels in frames:
                    pixels = (resize_frame(pixels, size) if size else pixels).to(self.device)
                    if size and pixels.is_cuda:
                        torch.cuda.current_stream(self.device).synchronize()
                    yield pixels

        # A lane finishes its work on a frame before handing it over, and must not reuse the memory too soon.
        own_stream = torch.cuda.current_stream(self.device) if self.device.type == "cuda" else None
        lanes = [Lane(read(runs[number::lane_count]), depth) for number in range(lane_count)]
        try:
            for number, run in enumerate(runs):
                for _ in run.frame_indices:
                    pixels = lanes[number % lane_count].take(self.deadline_seconds)
                    if own_stream:
                        pixels.record_stream(own_stream)
                    yield pixels
            for lane in lanes:
                lane.finish(self.deadline_seconds)
        except TimeoutError:
            raise VideoError(
                f"{index.path}: {decoder} gave no frame for {self.deadline_seconds:g} s. "
                "Check the file and its disk, or raise [compute] deadline_seconds."
            ) from None
        finally:
            for lane in lanes:
                lane.close()

    def _open(self, decoder: str, index: VideoIndex, runs: Sequence[Run], threads: int) -> Generator[Tensor]:
        if decoder == "nvdec":
            return nvdec_reader.read_runs(index, runs, self.device)
        if decoder == "decord":
            return decord_reader.read_runs(index, runs, threads, self.deadline_seconds)
        return pyav_reader.read_runs(index, runs, threads)


def read_frames(
    path: str | Path, seconds: ArrayLike, *, size: tuple[int, int] | None = None, decoder: str = "auto"
) -> Frames:
    """The frames on screen at the given times, in the order asked.

    Time counts from the first displayed frame. `size` is (height, width); the whole frame is resized to it.
    The pixels are on the CPU, except with `decoder="nvdec"`. Raises `ValueError` for a time outside the
    video, a damaged file, or a decoder that would return wrong frames.
    """
    if size is not None:
        if np.shape(size) != (2,) or min(size) < 1 or size[0] * size[1] > MAX_FRAME_PIXELS:
            raise InputError(f"size is {size!r}. Give (height, width), from (1, 1) to (8192, 8192).")
        size = (int(size[0]), int(size[1]))
    index = read_index(Path(path))
    asked = index.frames_at(np.ravel(seconds))
    distinct, first_slots, sources = np.unique(asked, return_index=True, return_inverse=True)
    on_gpu = decoder == "nvdec" and torch.cuda.is_available()
    decoding = Decoding(decoder, torch.device("cuda", torch.cuda.current_device()) if on_gpu else _CPU)

    pixels = torch.empty((len(asked), *(size or index.size), 3), dtype=torch.uint8, device=decoding.device)
    for frame, slot in zip(decoding.frames(index, distinct, size), first_slots, strict=True):
        pixels[slot] = frame
    for slot, first_slot in enumerate(first_slots[sources]):
        if slot != first_slot:
            pixels[slot] = pixels[first_slot]
    return Frames(pixels.permute(0, 3, 1, 2), torch.from_numpy(index.frame_seconds[asked]))


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
