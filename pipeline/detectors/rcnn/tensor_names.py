"""Renaming Detectron1's and 100DOH's tensors to detectron2's names. A name that fits no rule is kept."""

from collections.abc import Mapping

import torch
from torch import Tensor

from naopipe.pipeline.detectors.rcnn.layers import NORM_EPSILON
from naopipe.pipeline.detectors.rcnn.proposals import HEAD
from naopipe.pipeline.detectors.rcnn.resnet import TRUNK
from naopipe.pipeline.weights.checkpoints import rename

CLASSIFIER = "roi_heads.box_predictor.cls_score"
REGRESSOR = "roi_heads.box_predictor.bbox_pred"

_DETECTRON2_EXTRAS = r"pixel_(mean|std)|.*\.anchor_generator\.cell_anchors\..*|.*\.num_batches_tracked"
# Optimiser state, and the parts of the ImageNet model that Detectron1 carries along without using them.
_DETECTRON1_EXTRAS = r".*_momentum|fc1000_[wb]|conv1_b|res\d_\d+_branch(1|2[abc])_b"
_DETECTRON1_RULES = (
    (r"^conv1_", f"{TRUNK}.stem.conv1_"),
    (r"^res_conv1_", f"{TRUNK}.stem.conv1_"),
    (r"^res(\d)_(\d+)_branch1_", rf"{TRUNK}.res\1.\2.shortcut_"),
    (r"^res(\d)_(\d+)_branch2a_", rf"{TRUNK}.res\1.\2.conv1_"),
    (r"^res(\d)_(\d+)_branch2b_", rf"{TRUNK}.res\1.\2.conv2_"),
    (r"^res(\d)_(\d+)_branch2c_", rf"{TRUNK}.res\1.\2.conv3_"),
    (r"^fpn_inner_res(\d)_\d+_sum(_lateral)?_", r"backbone.fpn_lateral\1_"),
    (r"^fpn_res(\d)_\d+_sum_", r"backbone.fpn_output\1_"),
    (r"^conv_rpn_fpn2_", f"{HEAD}.conv_"),
    (r"^rpn_cls_logits_fpn2_", f"{HEAD}.objectness_logits_"),
    (r"^rpn_bbox_pred_fpn2_", f"{HEAD}.anchor_deltas_"),
    (r"^fc6_", "roi_heads.box_head.fc1_"),
    (r"^fc7_", "roi_heads.box_head.fc2_"),
    (r"^cls_score_", f"{CLASSIFIER}_"),
    (r"^bbox_pred_", f"{REGRESSOR}_"),
    (r"(\..*)_bn_s$", r"\1.norm.weight"),
    (r"(\..*)_bn_b$", r"\1.norm.bias"),
    (r"(\..*)_w$", r"\1.weight"),
    (r"(\..*)_b$", r"\1.bias"),
)
_HAND_OBJECT_RULES = (
    (r"^RCNN_base\.0\.", f"{TRUNK}.stem.conv1."),
    (r"^RCNN_base\.1\.", f"{TRUNK}.stem.conv1.norm."),
    (r"^RCNN_base\.4\.", f"{TRUNK}.res2."),
    (r"^RCNN_base\.5\.", f"{TRUNK}.res3."),
    (r"^RCNN_base\.6\.", f"{TRUNK}.res4."),
    (r"^RCNN_top\.0\.", f"{TRUNK}.res5."),
    (r"\.bn(\d)\.", r".conv\1.norm."),
    (r"\.downsample\.0\.", ".shortcut."),
    (r"\.downsample\.1\.", ".shortcut.norm."),
    (r"^RCNN_rpn\.RPN_Conv\.", f"{HEAD}.conv."),
    (r"^RCNN_rpn\.RPN_cls_score\.", f"{HEAD}.objectness_logits."),
    (r"^RCNN_rpn\.RPN_bbox_pred\.", f"{HEAD}.anchor_deltas."),
)


def is_detectron1(tensors: Mapping[str, Tensor]) -> bool:
    """Returns whether the tensors have Detectron1's names."""
    return "conv1_w" in tensors


def from_detectron2(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Returns detectron2's tensors without those that carry no information."""
    return rename(tensors, (), ignore=_DETECTRON2_EXTRAS)


def from_detectron1(blobs: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Returns Detectron1's blobs under detectron2's names, with its batch norms and its order of classes."""
    tensors = rename(blobs, _DETECTRON1_RULES, ignore=_DETECTRON1_EXTRAS)
    for name, tensor in list(tensors.items()):
        if name.endswith(".norm.weight"):  # a plain scale and shift
            tensors[name.replace(".weight", ".running_mean")] = torch.zeros_like(tensor)
            tensors[name.replace(".weight", ".running_var")] = torch.full_like(tensor, 1 - NORM_EPSILON)
        elif name.startswith(CLASSIFIER):  # the background goes from first to last, and loses its box
            tensors[name] = tensor.roll(-1, 0)
        elif name.startswith(REGRESSOR):
            tensors[name] = tensor[4:]
    return tensors


def from_hand_object(original: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Returns 100DOH's tensors under detectron2's names, with one objectness logit for each anchor."""
    tensors = rename(original, _HAND_OBJECT_RULES, ignore=r".*\.num_batches_tracked")
    for name, tensor in tensors.items():
        if name.startswith(f"{HEAD}.objectness_logits") and len(tensor) == 24:
            tensors[name] = tensor[12:] - tensor[:12]  # a two-way softmax ranks as the difference does
    return tensors
