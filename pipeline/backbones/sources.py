"""The registry of backbones, and finding one by the name that the user gives. A built-in one needs no torch."""

from naopipe.annotations.errors import InputError
from naopipe.annotations.registry import Registry, names_own_code
from naopipe.pipeline.backbones.base import BackboneSource, BuiltInBackbone
from naopipe.pipeline.backbones.own import OwnBackbone
from naopipe.pipeline.weights.finding import HUB, URL, find_weights, portable_weights
from naopipe.pipeline.weights.hub import read_json
from naopipe.pipeline.weights.own_network import portable_own_code

__all__ = ["BACKBONES", "BackboneSource", "find_backbone", "portable", "runs_code"]

# The first member that recognises the weights takes them, so the more specific ones come first.
BACKBONES: Registry[type[BuiltInBackbone]] = Registry(
    "backbone",
    {
        "video-swin-t": "naopipe.pipeline.backbones.swin_source:VideoSwinSource",
        "timm": "naopipe.pipeline.backbones.timm_source:TimmSource",
        "vjepa2": "naopipe.pipeline.backbones.vjepa2_source:Vjepa2Source",
        "transformers": "naopipe.pipeline.backbones.transformers_source:TransformersSource",
    },
)


def find_backbone(name: str, side: int | None = None, *, download: bool = True) -> BackboneSource:
    """Finds a backbone's files, without loading the network.

    Args:
        name: A checkpoint's path or URL, `hf:MODEL_ID`, `hf:FOLDER`, `FILE.py:NAME` or `module:NAME`.
        side: The input's height and width in pixels, in place of the model's own.
        download: If False, weights that would have to be downloaded raise `NotDownloadedError`.
    """
    if runs_code(name):
        return OwnBackbone.find(BACKBONES.find(name), side, download)
    weights = find_weights(name, download=download)
    config = read_json(weights.path / "config.json")
    for kind in BACKBONES.members:
        member = BACKBONES.find(kind).load()
        if source := member.recognise(config, side, kind=kind, spec=portable(name), weights=weights):
            return source
    raise InputError(f"{weights.path} holds none of the backbones {', '.join(BACKBONES.members)}. Choose another.")


def runs_code(name: str) -> bool:
    """Returns whether `find_backbone(name)` would run the user's code. This call runs none."""
    return not name.startswith((HUB, *URL)) and names_own_code(name)


def portable(name: str) -> str:
    """Returns the name with its local path made absolute, or its URL without credentials. Nothing is imported."""
    return portable_own_code(name) if runs_code(name) else portable_weights(name)
