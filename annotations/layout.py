"""Finding videos and annotation files in a download, whichever official tree it follows."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path

from naopipe.annotations.errors import InputError
from naopipe.annotations.samples import TEST
from naopipe.annotations.tables import Row, read_rows

VIDEO_SUFFIXES = (".mp4", ".mov", ".mkv", ".webm", ".m4v")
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


def find_videos(root: Path) -> dict[str, Path]:
    """Every video at or below `root`, by its name without the suffix. Namesakes are told apart by their paths."""
    paths = [path for path in files_below(root) if path.suffix.lower() in VIDEO_SUFFIXES and path.name[0] != "."]
    counts = Counter(path.stem.lower() for path in paths)
    return {
        path.stem if counts[path.stem.lower()] == 1 else "-".join(path.relative_to(root).parts): path for path in paths
    }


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
