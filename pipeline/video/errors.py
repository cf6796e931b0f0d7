"""The errors that reading a video raises."""

import signal
from pathlib import Path

from naopipe.annotations.errors import VideoError


class DamagedPictureError(VideoError):
    """A wanted frame is a bad picture, or is predicted from one. The video's other frames can still be read."""


def damaged(path: Path, finding: object) -> VideoError:
    """Builds the error for a file that cannot be read at all."""
    return VideoError(f"{path} is damaged or unsupported: {finding}. Download it again, or re-encode it as MP4.")


def damaged_picture(path: Path, seconds: float, finding: str = "cannot be decoded exactly") -> DamagedPictureError:
    """Builds the error for the one frame that is on screen at `seconds`."""
    return DamagedPictureError(
        f"{path} is damaged: the frame at {seconds:.3f} s {finding}. Download it again, or ask for other times."
    )


def crashed(path: Path, signal_number: int) -> BaseException:
    """Builds the exception to raise when a signal has ended the process that read a video."""
    if signal_number == signal.SIGINT:  # a terminal sends it to every process of the command
        return KeyboardInterrupt()
    return damaged(path, f"the decoder crashed or stalled on it ({signal.strsignal(signal_number)})")
