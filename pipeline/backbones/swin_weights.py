"""Any published Swin-T checkpoint, video or image, as the tensors of torchvision's video model."""

from pathlib import Path

from torch import Tensor

from naopipe.pipeline.weights.checkpoints import load_tensors, rename

_PATCH_KERNEL = "patch_embed.proj.weight"
_TIME_OFFSETS = 15  # between two of a window's 8 steps
_UNUSED = r"(head|cls_head)\..*|.*\.(relative_position_index|attn_mask)"
_FOURTH_STAGE = r"(backbone\.)?(norm|features\.6|layers\.3\.blocks)\..*"


def read_swin_tensors(path: Path, temporal_stride: int, *, whole: bool = False) -> dict[str, Tensor]:
    """Returns a Swin-T checkpoint's tensors under torchvision's names. An image model's are inflated over time.

    Args:
        path: torchvision's or the authors' Kinetics file, or an image model's file or folder.
        temporal_stride: The frames in a patch.
        whole: If False, the fourth stage is left out.
    """
    tensors = load_tensors(path / "model.safetensors" if path.is_dir() else path)
    # timm merges patches at the start of the next stage, and the authors at the end of each.
    merge_shift = 0 if any("layers.0.downsample" in name for name in tensors) else 1
    rules = [(r"^backbone\.", ""), (r"\.mlp\.fc1\.", ".mlp.0."), (r"\.mlp\.fc2\.", ".mlp.3.")]
    for stage in range(4):
        rules.append((rf"^layers\.{stage}\.blocks\.", f"features.{2 * stage}."))
        rules.append((rf"^layers\.{stage + merge_shift}\.downsample\.", f"features.{2 * stage + 1}."))
    tensors = rename(tensors, rules, ignore=_UNUSED if whole else f"{_UNUSED}|{_FOURTH_STAGE}")

    if (kernel := tensors.get(_PATCH_KERNEL)) is None or kernel.ndim < 4:
        return tensors
    if kernel.ndim == 4:
        kernel = kernel[:, :, None]
        for name, table in tensors.items():
            if name.endswith("relative_position_bias_table"):
                tensors[name] = table.repeat(_TIME_OFFSETS, 1)
    if kernel.shape[2] != temporal_stride:  # spread or summed so that a still clip gives the same response
        kernel = kernel.sum(2, keepdim=True).expand(-1, -1, temporal_stride, -1, -1) / temporal_stride
    return tensors | {_PATCH_KERNEL: kernel}
