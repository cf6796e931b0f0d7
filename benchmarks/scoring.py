"""`evaluate` at full size, `import` and `export`, on generated files: `python -m benchmarks.scoring [--scale N]`."""

import argparse
import json
import shutil

import h5py
import numpy as np

from benchmarks.commands import run_naopipe
from benchmarks.footage import SCRATCH
from naopipe.annotations import submissions
from naopipe.annotations.submissions import ActionPredictions, ObjectPredictions, Objects
from naopipe.pipeline.demo.data import write_actions

ROOT = SCRATCH / "scoring"
random = np.random.default_rng(0)


def random_objects(ids: list[str], count: int) -> ObjectPredictions:
    shape = (len(ids), count)
    boxes = random.uniform(0, 300, (*shape, 2, 2)).cumsum(2).reshape(*shape, 4)
    return ObjectPredictions(
        ids,
        Objects(boxes, random.integers(128, size=shape), random.integers(81, size=shape), random.random(shape)),
        random.random(shape),
    )


def timed(title: str, *arguments: object) -> None:
    finished = run_naopipe(*arguments)
    print(f"  {title:<52}{finished.seconds:8.1f} s{finished.peak_gib * 1024:8.0f} MiB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=int, default=1)
    scale = parser.parse_args().scale
    shutil.rmtree(ROOT, ignore_errors=True)
    submission, truth = ROOT / "submission.json", ROOT / "truth.json"

    ids = [f"id{number}" for number in range(47_395 * scale)]
    submissions.write_objects(truth, ids, random_objects(ids, 2))
    records = [{"uid": uid, "objects": objects} for uid, objects in json.loads(truth.read_text())["results"].items()]
    truth.write_text(json.dumps({"annotations": records}))
    submissions.write_objects(submission, ids, random_objects(ids, 20))
    timed(
        f"evaluate: {len(ids)} Ego4D images, 20 boxes each",
        "evaluate",
        "--predictions",
        submission,
        "--annotations",
        truth,
    )

    ids = ids[: 9_668 * scale]
    pairs = np.broadcast_to(np.stack((np.arange(100) % 97, np.arange(100)), 1), (len(ids), 100, 2))
    verbs, nouns, actions = (random.random((len(ids), count)) for count in (97, 300, 100))
    submissions.write_actions(submission, ids, ActionPredictions(ids, verbs, nouns, pairs, actions), "0.2")
    write_actions(
        ROOT, "validation", [(name, "P01_01", 1, number % 97, number % 300) for number, name in enumerate(ids)]
    )
    timed(f"evaluate: {len(ids)} EK-100 actions", "evaluate", "--predictions", submission, "--annotations", ROOT)

    with h5py.File(ROOT / "rows.h5", "w") as file:
        for video in range(2):
            file[f"video{video}"] = random.random((25_000 * scale, 1024), "f4")
    timed(
        f"import: 2 videos, {0.2 * scale:.1f} GB", "import", ROOT / "rows.h5", "--store", ROOT / "store", "--rate", 30
    )
    timed("export of the same", "export", ROOT / "out.h5", "--store", ROOT / "store")
    shutil.rmtree(ROOT)


if __name__ == "__main__":
    main()
