"""How many boxes each curation method gets right: `python -m benchmarks.labels EK100_MINI [--part tuning]`.

The yardstick is ek100_mini_boxes.csv: model-labelled frames at four gaps, in the three parts that docs/curation.md
describes. The stores are kept, so only the first run computes anything.
"""

import argparse
from pathlib import Path

from benchmarks.footage import SCRATCH
from naopipe.annotations.labels import LabelSet
from naopipe.annotations.layout import find_videos_by_id
from naopipe.annotations.references import read_truth_csv
from naopipe.annotations.tables import read_rows
from naopipe.cli.review_printing import share_text
from naopipe.pipeline.config.layers import Config
from naopipe.pipeline.curation.stage import Curation
from naopipe.pipeline.jobs.plan import plan
from naopipe.pipeline.jobs.request import Request
from naopipe.pipeline.jobs.runner import run
from naopipe.pipeline.review.audit import Judgement, judge, tally
from naopipe.pipeline.store.kinds import CURATION

TRUTH = Path(__file__).with_name("ek100_mini_boxes.csv")
ADDED_ACTIONS = Path(__file__).with_name("ek100_mini_added_actions.csv")
GAPS = (0.5, 1.0, 1.5, 2.0)
METHODS = {
    "paper": {"method": "paper"},
    "paper, the paper's thresholds": {
        "method": "paper",
        "noun_threshold": 0.05,
        "rival_share": 0,
        "crop_threshold": 0.05,
    },
    "hindsight": {"method": "hindsight"},
    "hindsight, no threshold": {"method": "hindsight", "hindsight_threshold": 0},
}


def link_inputs(data: Path, part: str) -> tuple[Path, Path]:
    """A folder of the part's videos, and one of its annotations."""
    video_ids = {row.text("video_id") for row in read_rows(TRUTH, ["part"]) if row.text("part") == part}
    videos, annotations = SCRATCH / "labels" / part / "videos", SCRATCH / "labels" / part / "annotations"
    links = {videos / path.name: path for path in find_videos_by_id(data, video_ids).values()}
    links |= {annotations / path.name: path for path in (data / "annotations").iterdir()}
    if part == "added":
        del links[annotations / "EPIC_100_validation.csv"]
        links[annotations / "EPIC_100_train.csv"] = ADDED_ACTIONS
    for link, path in links.items():
        link.parent.mkdir(parents=True, exist_ok=True)
        if not link.exists():
            link.symlink_to(path.resolve())
    return videos, annotations


def curate(videos: Path, annotations: Path, preset: str, gap: float, settings: dict) -> tuple[list[Judgement], float]:
    """The judged labels, and the seconds that the models took."""
    config = Config(preset, overrides={"clip": {"gap_seconds": gap}, "curation": settings})
    job = plan(Request(videos, annotations, videos.with_name(f"store-{gap}"), config), Curation)
    summary = run(job)
    assert not summary.failed, summary.failed
    labels = LabelSet([file.path for file in summary.labels.values()]).rows
    stages = [job.manifest.product(CURATION).entry(video).record.made_with["stage_seconds"] for video in summary.stored]
    seconds = sum(each.get("detector", 0) + each.get("hindsight", 0) for each in stages)
    return judge(labels, read_truth_csv(TRUTH, labels, within_seconds=0.001)), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--part", choices=("tuning", "held_out", "added"), default="added")
    parser.add_argument("--preset", default="small")
    parser.add_argument("--gaps", type=float, nargs="+", choices=GAPS, default=GAPS)
    arguments = parser.parse_args()
    inputs = link_inputs(arguments.data, arguments.part)
    for name, settings in METHODS.items():
        runs = [curate(*inputs, arguments.preset, gap, settings) for gap in arguments.gaps]
        judged = [each for own, _ in runs for each in own]
        print(f"{name}: {sum(seconds for _, seconds in runs) / len(judged):.2f} s of the models for each action")
        for measure, share in tally(judged, judged).items():
            print(f"  {measure:<10}{share_text(share)}")
        by_score = sorted((each for each in judged if each.label.box_xyxy), key=lambda each: -each.label.score)
        print("  by score, + if right:", " ".join(f"{each.label.score:.2f}{'-+'[each.is_right]}" for each in by_score))
        absent = [each.label.outcome for each in judged if not each.is_in_view]
        print("  out of view:", " ".join(absent) or "none", flush=True)


if __name__ == "__main__":
    main()
