"""Video to cache: decoding, detectors, the backbone, curation, extraction and the store."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from naopipe.pipeline.loaders.clips import ClipDataset
    from naopipe.pipeline.loaders.windows import WindowDataset
    from naopipe.pipeline.video.decoding import read_frames
    from naopipe.pipeline.video.frames import Frames

__all__ = ["ClipDataset", "Frames", "WindowDataset", "read_frames"]

# Imported on use, so that the commands that need no torch do not wait for it.
_HOMES = {
    "ClipDataset": "loaders.clips",
    "WindowDataset": "loaders.windows",
    "Frames": "video.frames",
    "read_frames": "video.decoding",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
