"""A kitchen with enough actions for a run's figures to depend on its data, and the commands that a lab types."""

import json
from dataclasses import dataclass

from naopipe.pipeline.demo.data import write_actions
from tests.numbered import Numbered
from tests.setting import CURATE, EXTRACT, Setting

NOUNS = [1, 2, 1, 3, 5]  # the detections show a cup, which is noun 1


def actions_in(video_id, delay=0.0):
    shift = int(video_id[-1]) + int(video_id[2])
    return [
        (f"{video_id}_{n}", video_id, 1.5 + delay + 0.6 * n, (n + shift) % 6, NOUNS[(n + shift) % 5]) for n in range(5)
    ]


@dataclass(frozen=True)
class Lab:
    setting: Setting
    naopipe: object

    def split(self, **videos):
        for split, video_ids in videos.items():
            write_actions(
                self.setting.kitchen.annotations, split, [each for name in video_ids for each in actions_in(name)]
            )

    def replace_video(self, video_id, first_number=20):
        """With other footage of the same size and length."""
        Numbered(count=150 + first_number, hidden=first_number).write(self.setting.kitchen.video(video_id))

    def call(self, command, *options, status=0, **changes):
        result = self.naopipe(*self.setting.call(command, "--inline", *options, **changes))
        assert result.returncode == status, result.stdout + result.stderr
        return result

    def curate(self, *options, **changes):
        return self.call(CURATE, *options, **changes)

    def extract(self, *options, **changes):
        return self.call(EXTRACT, *options, **changes)

    def train(self, *options, run="first", **changes):
        training = {"epochs": 2, "batch_size": 4} | changes.pop("training", {})
        return self.call("train", "--run", run, *options, training=training, **changes)

    def evaluate(self, *options, run="first"):
        """The figures, and the predictions themselves."""
        path = self.setting.root / "submission.json"
        result = self.naopipe("evaluate", "--run", run, "--json", "--submission", path, "--overwrite", *options)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout), json.loads(path.read_text())["results"]
