"""Finding videos and annotation files in a download, whichever official tree it follows."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from naopipe.annotations.errors import InputError
from naopipe.annotations.file_kinds import VIDEO_SUFFIXES
from naopipe.annotations.numbered_images import holds_images
from naopipe.annotations.samples import TEST
from naopipe.annotations.tables import Row, read_rows
from naopipe.annotations.video_search import is_epic_id, search, video_name

__all__ = [
    "Folder",
    "FoundVideos",
    "choose_splits",
    "files_below",
    "find_files",
    "find_videos",
    "find_videos_by_id",
    "video_name",
]

_MAX_DEPTH = 5  # <root>/EPIC-KITCHENS/videos/train/P01/P01_01.MP4 is the deepest official place
# These hold millions of JPEGs, or (masks) pickles that are named like the hand-object ones.
_SKIPPED_FOLDERS = {"rgb_frames", "flow_frames", "frames_rgb_flow", "object_detection_images", "masks"}


class Folder:
    """A folder of annotation files, whose names match in any letter case."""

    def __init__(self, path: Path, example: str) -> None:
        if not path.is_dir():
            raise InputError(f"{path} is not a folder. Give the folder that holds {example}.")
        self.path = path
        self._paths = {each.name.lower(): each for each in path.iterdir()}

    def __getitem__(self, name: str) -> Path:
        return self._paths.get(name.lower(), self.path / name)

    def optional_rows(self, name: str, *columns: str) -> list[Row]:
        return list(read_rows(self[name], columns)) if self[name].is_file() else []


def choose_splits(folder: Folder, files: Mapping[str, Path], asked: Sequence[str]) -> tuple[list[str], list[str]]:
    """The splits whose files exist, and those to work on: by default the labelled ones."""
    present = [split for split, path in files.items() if path.is_file()]
    chosen = list(dict.fromkeys(asked)) or [split for split in present if not split.startswith(TEST)]
    if not chosen:
        names = " or ".join(path.name for split, path in files.items() if not split.startswith(TEST))
        raise InputError(f"{folder.path} has no {names}. Check --annotations and --dataset.")
    if absent := [split for split in chosen if split not in present]:
        raise InputError(f"{folder.path} has no split {absent[0]!r}. It has: {', '.join(present) or 'none'}.")
    return present, chosen


@dataclass(frozen=True)
class FoundVideos:
    """What a search for videos has found."""

    paths: list[Path]
    """The video files, and the folders and tars of numbered images, sorted."""
    passed_over: dict[Path, str]
    """A short reason for each other file that is not hidden, and for each folder that was not searched."""


def find_videos(root: Path) -> FoundVideos:
    """Finds every video at or below `root`. Of an EPIC-KITCHENS video's file, tar and folder, only the first counts."""
    verdicts = dict(search(root))
    paths = sorted(path for path, reason in verdicts.items() if reason is None)
    copies: dict[str, list[Path]] = defaultdict(list)
    for path in paths:
        if is_epic_id(name := video_name(path)):
            copies[name.upper()].append(path)
    for namesakes in copies.values():
        best = min(map(_preference, namesakes))
        for path in namesakes:
            if holds_images(path) and _preference(path) > best:
                verdicts[path] = "a copy of a video that was also found in a better form"
    return FoundVideos(
        [path for path in paths if verdicts[path] is None], {path: why for path, why in verdicts.items() if why}
    )


def find_videos_by_id(root: Path, video_ids: Collection[str]) -> dict[str, Path]:
    """Finds the video of each id that has one: its file, or else the tar or else the folder of its frames.

    Args:
        root: The folder to search, or one video.
        video_ids: The names of the videos, which match in any letter case.
    """
    ids = {_folded(video_id): video_id for video_id in video_ids}
    found: dict[str, list[Path]] = defaultdict(list)
    for path, reason in search(root, lambda name: _folded(name) in ids):
        if reason is None and (name := _folded(video_name(path))) in ids:
            found[ids[name]].append(path)
    best = {video_id: min(map(_preference, paths)) for video_id, paths in found.items()}
    return {
        video_id: _only_one(video_id, [path for path in paths if _preference(path) == best[video_id]])
        for video_id, paths in found.items()
    }


def _folded(name: str) -> str:
    """A Mac writes an accented letter in a file's name as two characters."""
    return unicodedata.normalize("NFC", name).lower()


def _preference(video: Path) -> int:
    """Ranks the forms of one video, best first. A tar comes before a folder, which may be unpacked only in part."""
    if holds_images(video):
        return 2 + video.is_dir()
    suffix = video.suffix.lower()
    return 4 if suffix == ".gif" else int(suffix not in VIDEO_SUFFIXES)


def _only_one(video_id: str, paths: list[Path]) -> Path:
    first, *others = paths
    if rivals := [path for path in others if not path.samefile(first)]:
        raise InputError(f"{video_id} has two files, {first} and {rivals[0]}. Remove one, or name a subfolder.")
    return first


def find_files(root: Path, video_ids: Collection[str], suffixes: tuple[str, ...]) -> dict[str, Path]:
    """The file `<video id><suffix>` at or below `root`, in any letter case, for each id that has one."""
    ids = {f"{video_id}{suffix}".lower(): video_id for video_id in video_ids for suffix in suffixes}
    found: dict[str, list[Path]] = defaultdict(list)
    for path in files_below(root):
        if path.name.lower() in ids and path.is_file():
            found[ids[path.name.lower()]].append(path)
    return {video_id: _only_one(video_id, paths) for video_id, paths in found.items()}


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
