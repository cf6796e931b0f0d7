"""Finding each video's file in a download, whichever official tree it follows."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from naopipe.annotations.errors import InputError

VIDEO_SUFFIXES = (".mp4", ".mov", ".mkv", ".webm")
_MAX_DEPTH = 5  # <root>/EPIC-KITCHENS/videos/train/P01/P01_01.MP4 is the deepest official place
# These hold millions of JPEGs, or (masks) pickles that are named like the hand-object ones.
_SKIPPED_FOLDERS = {"rgb_frames", "flow_frames", "frames_rgb_flow", "object_detection_images", "masks"}


def find_files(root: Path, video_ids: Collection[str], suffixes: tuple[str, ...]) -> dict[str, Path]:
    """The file `<video id><suffix>` at or below `root`, in any letter case, for each id that has one."""
    ids = {f"{video_id}{suffix}".lower(): video_id for video_id in video_ids for suffix in suffixes}
    found: dict[str, list[Path]] = defaultdict(list)
    for path in files_below(root):
        if path.name.lower() in ids and path.is_file():
            found[ids[path.name.lower()]].append(path)
    for video_id, (first, *others) in found.items():
        if rivals := [path for path in others if not path.samefile(first)]:
            raise InputError(f"{video_id} has two files, {first} and {rivals[0]}. Remove one, or name a subfolder.")
    return {video_id: paths[0] for video_id, paths in found.items()}


def files_below(root: Path) -> Iterator[Path]:
    """Follows links. A file stands for itself."""
    if not root.exists():
        raise InputError(f"{root} does not exist. Check the path.")
    return _walk(root, _MAX_DEPTH) if root.is_dir() else iter([root])


def _walk(folder: Path, depth: int) -> Iterator[Path]:
    try:
        paths = sorted(folder.iterdir())
    except PermissionError:  # such as lost+found at the top of a data disk
        return
    for path in paths:
        if not path.is_dir():
            yield path
        elif depth > 1 and path.name not in _SKIPPED_FOLDERS and not path.name.startswith("."):
            yield from _walk(path, depth - 1)
