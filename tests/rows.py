"""Generated features in RULSTM's and others' formats, with a split whose next action follows from what is seen."""

import h5py
import lmdb
import numpy as np

VIDEOS = {"training": ["P01_01", "P01_02", "P02_01"], "validation": ["P03_01"], "test_unseen": ["P04_01"]}
ACTIONS, CLASSES = 24, 6


def write_lmdb(folder, videos):
    """`videos` has each one's rows by frame number."""
    with lmdb.open(str(folder), map_size=2**28) as database, database.begin(write=True) as writing:
        for video_id, rows in videos.items():
            for number, row in rows.items():
                writing.put(f"{video_id}_frame_{number:010}.jpg".encode(), np.asarray(row, "<f4").tobytes())
    return folder


def write_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return path


def write_split(folder):
    """Action n starts at 3 + 2n seconds, and its class shows in the second before its cut-off. Returns rows by video.

    The rows after the cut-off show nothing, and the last feature of each row is its frame number.
    """
    folder.mkdir()
    random, videos = np.random.default_rng(0), {}
    for split, video_ids in VIDEOS.items():
        lines = []
        for video_id in video_ids:
            classes, rows = random.integers(CLASSES, size=ACTIONS), np.zeros((60 * ACTIONS + 90, CLASSES + 1))
            rows[:, -1] = np.arange(1, len(rows) + 1) / 1024
            for number, kind in enumerate(classes):
                start = 90 + 60 * number
                rows[start - 55 : start - 31, kind] = 3
                label = "" if split.startswith("test") else f",{kind % 2},{kind},{kind}"
                lines.append(f"{100 * len(videos) + number},{video_id},{start},{start + 40}{label}")
            videos[video_id] = dict(enumerate(rows, start=1))
        (folder / f"{split}.csv").write_text("\n".join(lines))
    (folder / "actions.csv").write_text("id,action,verb,noun\n0,take_$pan$,0,0")
    return videos
