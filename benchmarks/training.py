"""Training NAOGAT on the store that `benchmarks.extraction` leaves: `python -m benchmarks.training`.

The recipe reads rows one by one in loader workers and trains the same network in float32, with the same batch.
"""

import os
import shutil
from functools import partial

import torch
from torch.utils.data import DataLoader

from benchmarks.footage import SCRATCH
from benchmarks.timing import report, seconds
from naopipe.annotations import nao
from naopipe.model.catalogue import build_trainer
from naopipe.model.training.trainer import Trainer
from naopipe.pipeline import ClipDataset
from naopipe.pipeline.hardware import Hardware
from naopipe.pipeline.presets import Config

STORE, LABELS, RUN = SCRATCH / "store", SCRATCH / "labels.csv", SCRATCH / "run"


def write_labels() -> None:
    clips = ClipDataset(STORE, "train")
    labels = [
        nao.NaoLabel(each.id, each.video_id, each.verb, each.noun, float(clip.frame_seconds[-1]), (500, 300, 900, 700))
        for each, clip in zip(clips.samples, clips, strict=True)
    ]
    nao.write_csv(LABELS, labels)


def trainer_with(**training: object) -> Trainer:
    shutil.rmtree(RUN, ignore_errors=True)
    return build_trainer("naogat", STORE, Config(overrides={"training": training}), labels=[LABELS], run=RUN)


def concatenate(task, samples) -> list[torch.Tensor]:
    return [torch.cat(column) for column in zip(*(task.read([sample]) for sample in samples), strict=True)]


def recipe_rate() -> float:
    trainer, device = trainer_with(), Hardware.choose().device
    task, model = trainer.task, trainer.task.build_model().to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    loader = DataLoader(
        task.samples["train"],
        trainer.settings.batch_size,
        shuffle=True,
        collate_fn=partial(concatenate, task),
        num_workers=len(os.sched_getaffinity(0)),
        persistent_workers=True,
        multiprocessing_context="spawn",
    )

    def epoch() -> None:
        for batch in loader:
            losses, _ = task.forward(model, [column.to(device) for column in batch])
            optimizer.zero_grad()
            sum(losses.values()).backward()
            optimizer.step()

    return len(task.samples["train"]) / seconds(epoch, warm_up=1, repeats=2)


def naopipe_rate(**training: object) -> float:
    trainer = trainer_with(**training)
    trainer.prepare()
    model, optimizer = trainer.start()
    epoch = partial(trainer.train_epoch, model, optimizer)
    return trainer.batches["train"].count / seconds(epoch, warm_up=1, repeats=3)


def main() -> None:
    write_labels()
    rates = {"recipe": recipe_rate(), "naopipe": naopipe_rate(), "naopipe, streamed": naopipe_rate(memory_gib=1)}
    report(f"Training on {len(ClipDataset(STORE, 'train'))} clips", "clips/s", rates)


if __name__ == "__main__":
    main()
