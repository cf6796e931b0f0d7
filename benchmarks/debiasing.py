"""What each of CA-EAA's scores gains or loses on EK-55's real label sequences: `python -m benchmarks.debiasing SPLIT`.

SPLIT is RULSTM's `data/ek55` folder. The features are simulated, 5 rows a second: noise, a code for the verb and the
noun of each action under way, and a fainter one for each action that starts within three seconds.
"""

import argparse
from pathlib import Path

import numpy as np

from benchmarks.footage import SCRATCH
from naopipe.annotations.datasets import read_dataset
from naopipe.annotations.samples import by_video
from naopipe.model.evaluation import evaluate_run
from naopipe.model.training.setup import build_trainer
from naopipe.pipeline.config.layers import Config
from naopipe.pipeline.exchange.importing import import_features
from tests.rows import write_hdf5

RATE, WIDTH, CUE_SECONDS = 5, 32, 3
NETWORK = {"latent": 8, "hidden": 96, "embedding": 32, "dropout": 0.1}
TRAINING = {"batch_size": 128, "learning_rate": 2e-3, "tenth_after_epochs": 4}
COLUMNS = ("top1", "top5", "avg_cp", "avg_cr", "mean_top5_recall")


def simulate(split: Path, cue: float) -> dict[str, np.ndarray]:
    table, random, videos = read_dataset("ek55", split)[0], np.random.default_rng(0), {}
    verbs, nouns = (
        random.standard_normal((len(names), WIDTH)) for names in (table.vocabulary.verbs, table.vocabulary.nouns)
    )
    for video_id, samples in by_video(sample for sample in table.samples if sample.verb is not None).items():
        rows = random.standard_normal((int(RATE * max(each.stop_seconds for each in samples)) + 1, WIDTH))
        for sample in samples:
            code, start = verbs[sample.verb] + nouns[sample.noun], int(RATE * sample.start_seconds)
            rows[start : int(RATE * sample.stop_seconds)] += code
            rows[max(0, start - RATE * CUE_SECONDS) : start] += cue * code
        videos[video_id] = rows.astype("f4")
    return videos


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("split", type=Path)
    parser.add_argument(
        "--cue", type=float, default=0.4, help="how plainly the next action shows, beside the present one"
    )
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--no-recognition-loss", action="store_true")
    arguments = parser.parse_args()
    store, path = SCRATCH / f"debiasing-{arguments.cue}", SCRATCH / f"simulated-{arguments.cue}.h5"
    if not path.exists():
        write_hdf5(path, simulate(arguments.split, arguments.cue))
    import_features(path, store, arguments.split, "ek55", ["train", "validation"], name="simulated", rate=RATE)

    def trainer_for(objective: str):
        network = NETWORK | {"objective": objective, "recognition_loss": not arguments.no_recognition_loss}
        return build_trainer(
            "ca-eaa", store, Config(overrides={"ca-eaa": network, "training": TRAINING | {"epochs": arguments.epochs}})
        )

    trained = trainer_for("accuracy")
    state = trained.fit()
    results = {"accuracy": state.best["metrics"]}
    retuned = trainer_for("recall")  # the same weights, with the strengths chosen for the other objective
    retuned.prepare()
    trained.run.load_best(model := retuned.start()[0])
    results["recall"] = retuned.evaluate(model, {})["metrics"]
    for objective, metrics in results.items():
        print(f"\n{f'Tuned for {objective}':<24}{'strength':>9}", *(f"{name:>17}" for name in COLUMNS))
        for rule, figures in metrics["rules"]["simulated"].items():
            print(
                f"{rule:<24}{metrics['tuned']['simulated'][rule]:9g}", *(f"{figures[name]:17.2f}" for name in COLUMNS)
            )
    print(evaluate_run(trained.run.path).plot_recall_change(trained.run.path))


if __name__ == "__main__":
    main()
