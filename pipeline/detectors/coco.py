"""COCO's class names."""

from torchvision.models.detection import FasterRCNN_ResNet50_FPN_Weights


def coco_names() -> list[str]:
    """The 80 classes in detectron2's order."""
    categories = FasterRCNN_ResNet50_FPN_Weights.COCO_V1.meta["categories"]
    return [name for name in categories[1:] if name != "N/A"]
