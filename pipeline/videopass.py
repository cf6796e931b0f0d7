"""One pass over one video: the union of the wanted frames, decoded once and fed to every consumer."""

import contextlib
import threading
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from naopipe.annotations.errors import InputError
from naopipe.pipeline.detectors.base import VideoFacts
from naopipe.pipeline.hardware import Hardware
from naopipe.pipeline.settings import ComputeSettings
from naopipe.pipeline.store.entries import EntryWriter
from naopipe.pipeline.video.decoding import Decoding
from naopipe.pipeline.video.frames import Frames
from naopipe.pipeline.video.index import VideoIndex


class Consumer(Protocol):
    wanted: NDArray[np.intp]
    """Frame indices, ascending."""

    def add(self, frame_index: int, pixels: Tensor) -> None:
        """Each wanted frame in turn, H x W x 3. After the last one, the consumer's rows are written."""


class FrameBatcher:
    """A consumer that looks at each frame once, in batches, however many samples share the frame."""

    def __init__(
        self,
        look: Callable[[Frames], dict[str, Tensor]],
        index: VideoIndex,
        frame_indices: NDArray[np.intp],
        batch_size: int,
        writer: EntryWriter,
    ) -> None:
        """`look` gives tensors with a row for each frame. The arrays written have the rows of `frame_indices`."""
        self._look = look
        self.wanted, self._places = np.unique(frame_indices, return_inverse=True)
        self._seconds, self._batch_size, self._writer = index.frame_seconds, batch_size, writer
        self._batch: dict[int, Tensor] = {}
        self._results: list[dict[str, Tensor]] = []
        writer.append({"frame_seconds": index.frame_seconds[frame_indices]})

    def add(self, frame_index: int, pixels: Tensor) -> None:
        self._batch[frame_index] = pixels
        is_last = frame_index == self.wanted[-1]
        if is_last or len(self._batch) == self._batch_size:
            self._results.append(self._look(Frames.stack(list(self._batch.values()), self._seconds[list(self._batch)])))
            self._batch.clear()
        if is_last:
            for name in self._results[0]:
                rows = torch.cat([result[name] for result in self._results]).cpu().numpy()
                self._writer.append({name: rows[self._places]})


class Engine:
    """The hardware and the decoding that a job's passes share."""

    def __init__(self, settings: ComputeSettings) -> None:
        self.hardware = Hardware.choose(settings.device, settings.precision)
        self.decoding = Decoding(
            settings.decoder, self.hardware.device, settings.decoder_threads, settings.deadline_seconds
        )
        on_gpu = self.hardware.device.type == "cuda"
        if settings.decoder == "nvdec" and not on_gpu:
            raise InputError("The decoder nvdec needs the models on a GPU. Leave out --decoder.")
        free_gib = torch.cuda.mem_get_info(self.hardware.device)[0] / 2**30 if on_gpu else 0
        self.batch_size = settings.batch_size or (32 if free_gib > 36 else 8 if free_gib > 12 else 2)
        # While one video is indexed, hashed or written, the others keep a GPU busy.
        self.videos_at_once = 3 if on_gpu else 1
        self.stopping = threading.Event()
        self._thread = threading.local()

    def describe(self, index: VideoIndex) -> dict[str, Any]:
        return {
            "decoder": self.decoding.choose_decoder(index),
            "device": self.hardware.device.type,
            "precision": self.hardware.precision,
            "batch_size": self.batch_size,
        }

    @torch.inference_mode()
    def feed(self, index: VideoIndex, consumers: Sequence[Consumer]) -> None:
        wanted = np.unique(np.concatenate([consumer.wanted for consumer in consumers]))
        wants = [set(consumer.wanted.tolist()) for consumer in consumers]
        with torch.cuda.stream(self._own_stream()), contextlib.closing(self.decoding.frames(index, wanted)) as frames:
            for frame_index, pixels in zip(wanted.tolist(), frames, strict=True):
                if self.stopping.is_set():
                    raise KeyboardInterrupt
                for consumer, own in zip(consumers, wants, strict=True):
                    if frame_index in own:
                        consumer.add(frame_index, pixels)

    def _own_stream(self) -> torch.cuda.Stream | None:
        """On one shared stream, every video would wait for the others' work whenever it fetches a result."""
        if self.hardware.device.type == "cuda" and not hasattr(self._thread, "stream"):
            torch.cuda.default_stream(self.hardware.device).synchronize()  # the weights were loaded on that one
            self._thread.stream = torch.cuda.Stream(self.hardware.device)
        return getattr(self._thread, "stream", None)


def video_facts(video_id: str, index: VideoIndex) -> VideoFacts:
    return VideoFacts(video_id, index.duration_seconds, len(index.frame_seconds))
