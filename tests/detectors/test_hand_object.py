import json
from pathlib import Path

import numpy as np
import pytest
import torch

from naopipe.annotations.errors import InputError
from naopipe.pipeline.detectors.images import detect_image
from tests.weights import hand_object_tensors

GOLDEN = Path(__file__).parents[1] / "golden" / "hand_object"


@pytest.mark.parametrize("case", ["landscape_456x256", "landscape_643x480"])
def test_detections_equal_the_published_detectors(case, tmp_path):
    torch.save({"model": hand_object_tensors(case), "pooling_mode": "align"}, tmp_path / "doh.pth")
    expected = json.loads((GOLDEN / case / "expected.json").read_text())
    tolerance = expected["tolerance"]

    found = detect_image(GOLDEN / case / "image.png", f"hand-object:{tmp_path / 'doh.pth'}")

    for kind in ("hands", "objects"):
        for ours, theirs in zip(found[kind], expected[kind], strict=True):
            assert np.allclose(ours["box"], theirs["box"], rtol=0, atol=tolerance["box_px"])
            assert ours["score"] == pytest.approx(theirs["score"], abs=tolerance["score"])
    for ours, theirs in zip(found["hands"], expected["hands"], strict=True):
        assert ours["offset"] == pytest.approx(theirs["offset"], abs=tolerance["offset"])
        for field in ("contact_state", "side", "object_index"):
            assert ours[field] == theirs[field]


def test_another_models_weights_are_refused(faster_rcnn_path):
    with pytest.raises(InputError, match=r"does not hold the 100DOH.*missing.*left over"):
        detect_image(GOLDEN / "landscape_456x256" / "image.png", f"hand-object:{faster_rcnn_path}")
