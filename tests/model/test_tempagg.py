"""Against the published network's and loader's outputs."""

import json
import re
import zlib

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.dense_tempagg import dense_forward
from naopipe.model.caeaa import snippets
from naopipe.model.caeaa.settings import CaEaaSettings
from naopipe.model.caeaa.tempagg import NonLocal, TempAgg
from tests.weights import GOLDEN

NAMES = {
    r"TAB(\d)": lambda match: f"blocks.{int(match[1]) - 1}",
    r"CB(\d)": lambda match: f"couplings.{int(match[1]) - 1}",
    "NLB_past": "past",
    "NLB_recent": "present",
    "theta": "query",
    "phi": "key",
    r"\bg\b": "value",
    "final_layers.0": "norm",
    "final_layers.2": "output",
    "fc_recent_tab.0": "join",
    "fc_": "",
}


def golden(name):
    return json.loads((GOLDEN / "tempagg" / f"{name}.json").read_text())


def seeded(document, group):
    def values(key, spread):
        noise = np.random.RandomState(zlib.crc32(f"{document['seed']}:{key}".encode())).standard_normal(spread["shape"])
        return torch.tensor(spread["mean"] + spread["std"] * noise, dtype=torch.float32)

    return {key: values(key, spread) for key, spread in document[group].items()}


def test_the_low_rank_network_equals_the_published_one():
    manifest, expected = golden("manifest"), golden("expected")
    published, tensors = seeded(manifest, "tensors"), {}
    for name, tensor in published.items():
        if not name.startswith("cls") and not name.endswith("phi.bias"):  # the softmax cancels that bias
            for pattern, replacement in NAMES.items():
                name = re.sub(pattern, replacement, name)
            tensors[name] = tensor.squeeze(2) if tensor.ndim == 3 else tensor
    for block in range(4):
        for part in ("weight", "bias"):
            tensors[f"heads.{block}.{part}"] = torch.cat(
                [published[f"cls_{head}{block + 1}.0.{part}"] for head in ("verb", "noun", "act")]
            )
    model = TempAgg(48, (5, 7, 11), CaEaaSettings(latent=32, hidden=24)).eval()
    model.load_state_dict(tensors)

    logits = model(torch.cat(list(seeded(manifest, "inputs").values()), 1))

    for head, own in zip(("verb", "noun", "action"), logits, strict=True):
        assert torch.allclose(
            own.transpose(0, 1), torch.tensor(expected["logits"][head]["per_block"]), atol=1e-4, rtol=0
        )


def test_its_size_is_the_published_one_less_the_cancelled_biases():
    with torch.device("meta"):
        model = TempAgg(1024, (97, 300, 3806), CaEaaSettings())
    assert sum(each.numel() for each in model.parameters()) == 123_349_484 - 24 * 512


@given(st.integers(0, 2**31), st.sampled_from([0.01, 1, 30]))
def test_a_block_and_its_gradients_equal_dense_attentions(seed, scale):
    torch.manual_seed(seed)
    block = NonLocal(2, 5, 20, CaEaaSettings(latent=16, dropout=0))
    for parameter in block.parameters():
        torch.nn.init.normal_(parameter, std=0.1)
    inputs, results = (scale * torch.rand(3, 2, 20), scale * torch.rand(3, 5, 20)), []
    for forward in (NonLocal.forward, dense_forward):
        update = forward(block, *inputs) - inputs[0]
        results.append(
            torch.cat(
                [each.flatten() for each in (update, *torch.autograd.grad(update.sum(), list(block.parameters())))]
            )
        )
    assert (results[0] - results[1]).norm() < 1e-3 * results[1].norm()


@pytest.mark.parametrize("case", golden("snippets")["cases"], ids=lambda case: str(case["start_frame"]))
def test_snippets_cover_the_published_frames(case):
    last = snippets.published_last_tick(case["start_frame"] / 30, 1)
    assert (last < 2 * snippets.RATE) == case["dropped"]
    if not case["dropped"]:
        assert (
            np.concatenate(snippets.snippet_ranges(last)).tolist()
            == np.concatenate(case["spanning"] + case["recent"]).tolist()
        )


@pytest.mark.parametrize("case", golden("pooling")["cases"], ids=lambda case: f"{case['start_frame']}{case['missing']}")
def test_pooling_fills_gaps_as_published(case):
    frames = seeded(golden("pooling"), "inputs")["frames"].numpy()
    numbers = np.array([n for n in range(1, 401) if not any(first <= n <= last for first, last in case["missing"])])
    pooled = snippets.pool(
        snippets.ticks_of(numbers / 30), frames[numbers - 1], snippets.published_last_tick(case["start_frame"] / 30, 1)
    )
    assert pooled == pytest.approx(np.concatenate(case["spanning"] + case["recent"]), abs=1e-6)
