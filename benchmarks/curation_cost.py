"""Each curation method's arithmetic for one action, at most: `python -m benchmarks.curation_cost`.

Counted by torch at a gap of 1 s. OWLv2 is counted on a model of its shape, without weights.
"""

from collections.abc import Callable

import torch
import transformers
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from naopipe.annotations.samples import Sample
from naopipe.pipeline.curation.hindsight.crops import CropClassifier
from naopipe.pipeline.curation.hindsight.gathering import SHORTLIST, TRACKS
from naopipe.pipeline.curation.hindsight.moments import HANDLING, LOOKS, clip_seconds
from naopipe.pipeline.curation.hindsight.motion import camera_flows
from naopipe.pipeline.curation.hindsight.tracker import Tracker
from naopipe.pipeline.curation.hindsight.wording import ActionObject
from naopipe.pipeline.curation.paper.cascade import HELD_OBJECTS
from naopipe.pipeline.curation.settings import CurationSettings
from naopipe.pipeline.runtime.hardware import Hardware
from naopipe.pipeline.weights.finding import find_weights

ACTIONS = 76_885
ASSUMED_TFLOPS = 100
BUDGET_SECONDS = 3 * 3600


def count_tflop(call: Callable[[], object]) -> float:
    with torch.no_grad(), sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        call()
    return counter.get_total_flops() / 1e12


def count_owlv2() -> float:
    with torch.device("meta"):
        config = transformers.Owlv2Config(vision_config={"image_size": 960, "patch_size": 16})
        model = transformers.Owlv2ForObjectDetection(config)
        return count_tflop(lambda: model.image_embedder(torch.empty(1, 3, 960, 960)))


def main() -> None:
    settings, hardware = CurationSettings(), Hardware.choose("cpu")
    classifier = CropClassifier(find_weights(settings.crop_classifier).path, hardware, ["cup"])
    tracker = Tracker(find_weights(settings.tracker).path, hardware)
    length = clip_seconds([Sample("", "", "", "", 5, 0, 0)], 1, 60).shape[1]
    clip, box = torch.zeros(1, length, 3, 480, 854, dtype=torch.uint8), torch.tensor([[100.0, 100, 300, 300]])
    encoded, first, sought = tracker.encode(clip), torch.tensor([0]), [ActionObject(0, "cup", False, False, False)]

    detector = count_owlv2()
    crops = box.expand(1, len(LOOKS) * (SHORTLIST + TRACKS), 4)
    hindsight = {
        "detector": len(LOOKS) * detector,
        "crops": count_tflop(lambda: classifier.log_probabilities(clip[:, 0], crops, sought)),
        "tracker's frames": count_tflop(lambda: tracker.encode(clip)),
        "tracks": TRACKS * count_tflop(lambda: tracker.follow(encoded, first, first, box)),
        "motion": count_tflop(lambda: camera_flows(encoded.levels[-1][:, HANDLING])),
    }
    for method, parts in {"paper": {"detector": (1 + HELD_OBJECTS) * detector}, "hindsight": hindsight}.items():
        total = sum(parts.values())
        print(f"{method}: {total:.2f} TFLOP ({', '.join(f'{name} {tflop:.2f}' for name, tflop in parts.items())})")
        minutes, needed = ACTIONS * total / ASSUMED_TFLOPS / 60, ACTIONS * total / BUDGET_SECONDS
        print(f"  EK-100 takes {minutes:.0f} minutes at {ASSUMED_TFLOPS} TFLOP/s; three hours need {needed:.0f}")


if __name__ == "__main__":
    main()
