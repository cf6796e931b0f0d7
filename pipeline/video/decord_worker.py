"""Runs decord as a script, in a process of its own.

decord can spin forever on a bad file (https://github.com/dmlc/decord/issues/373), breaks CUDA if it is
imported first (https://github.com/dmlc/decord/issues/293), and reports damage only in FFmpeg's log. Apart,
it can be killed, never meets CUDA, and has its log watched.

Each line on stdin is a JSON request. Each frame is answered on stdout by an empty line and its RGB bytes,
and a failure by a line that describes it.
"""

import json
import os
import signal
import sys
import tempfile
from typing import IO


def _serve(
    log: IO[bytes], path: str, threads: int, batches: list[list[int]], frame_count: int, shape: list[int], deadline: int
) -> None:
    import decord

    decord.logging.set_level(decord.logging.INFO)  # at which FFmpeg says that it has concealed damage
    signal.alarm(deadline * max(1, os.stat(path).st_size >> 30))  # noqa: PTH116  # opening reads the whole file
    reader = decord.VideoReader(path, num_threads=threads)
    if len(reader) != frame_count:
        raise ValueError(f"decord counts {len(reader)} frames, and the file has {frame_count}")
    for frame_indices in batches:
        signal.alarm(deadline)
        frames = reader.get_batch(frame_indices).asnumpy()
        # Left alone, decord decodes on into memory without limit: https://github.com/dmlc/decord/issues/208
        reader.seek(0)
        signal.alarm(0)
        log.seek(0)
        if complaints := [line for line in log.read().splitlines() if not line.startswith(b"[swscaler")]:
            raise ValueError(complaints[0].decode(errors="replace"))
        log.seek(0)
        log.truncate()
        if list(frames.shape[1:]) != shape:
            raise ValueError(f"decord returns frames of shape {frames.shape[1:]}")
        for pixels in frames:
            sys.stdout.buffer.write(b"\n")
            sys.stdout.buffer.write(pixels.data)
        sys.stdout.buffer.flush()


def main() -> None:
    """Answers requests until stdin ends or one fails."""
    with tempfile.TemporaryFile() as log:
        os.dup2(log.fileno(), sys.stderr.fileno())
        for request in sys.stdin:
            try:
                _serve(log, **json.loads(request))
            except Exception as error:
                print(" ".join(str(error).split())[:300] or repr(error), flush=True)
                return


if __name__ == "__main__":
    main()
