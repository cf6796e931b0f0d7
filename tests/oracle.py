"""detectron2 itself, as the truth for the tuned Faster R-CNN."""

from detectron2 import model_zoo
from detectron2.config import get_cfg
from detectron2.engine import DefaultPredictor


def zoo_config(name):
    return model_zoo.get_config_file(f"COCO-Detection/{name}")


def default_predictor(config_name, weights, *settings):
    config = get_cfg()
    config.merge_from_file(zoo_config(config_name))
    config.merge_from_list(["MODEL.WEIGHTS", str(weights), "MODEL.DEVICE", "cpu", *settings])
    return DefaultPredictor(config)
