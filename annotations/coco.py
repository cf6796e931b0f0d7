"""Next-active-object boxes in COCO's detection format."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from naopipe.annotations.errors import InputError
from naopipe.annotations.files import write_text
from naopipe.annotations.labels import LabelSet
from naopipe.annotations.samples import Sample, SampleTable


def write_coco(
    path: Path, samples: Sequence[Sample], table: SampleTable, labels: LabelSet, sizes: Mapping[str, tuple[int, int]]
) -> int:
    """An image for each sample that has a box, since one without may still show its object. Returns their number.

    Categories are the nouns, counted from 1 as COCO's are. `sizes` has the videos' heights and widths.
    """
    images: list[dict[str, Any]] = []
    boxes: list[dict[str, Any]] = []
    for sample in samples:
        label = labels.labels.get(sample.id)
        size = (label and label.frame_size) or table.video_sizes.get(sample.video_id) or sizes.get(sample.video_id)
        if not (objects := labels.objects(sample)):
            continue
        if not size:
            raise InputError(f"The size of {sample.video_id} is not known. Curate or extract that video first.")
        seconds = label.frame_seconds if label and not sample.objects else sample.start_seconds
        place = {"sample_id": sample.id, "video_id": sample.video_id, "frame_seconds": seconds}
        images.append(
            {"id": len(images) + 1, "file_name": f"{sample.id}.jpg", "height": size[0], "width": size[1]} | place
        )
        for (x1, y1, x2, y2), noun, verb, ttc in objects:
            box = {
                "bbox": [x1, y1, round(x2 - x1, 6), round(y2 - y1, 6)],
                "area": round((x2 - x1) * (y2 - y1), 6),
                "iscrowd": 0,
            }
            action = {"category_id": noun + 1, "verb_class": verb, "time_to_contact": None if math.isnan(ttc) else ttc}
            origin = {"score": label.row.score, "source": label.row.source} if label and label.row else {}
            boxes.append({"id": len(boxes) + 1, "image_id": len(images)} | box | action | origin)
    categories = [{"id": noun, "name": name} for noun, name in enumerate(table.vocabulary.nouns, start=1)]
    info = {"description": f"Next active objects of {table.dataset}", "verbs": table.vocabulary.verbs}
    write_text(
        path, json.dumps({"info": info, "images": images, "annotations": boxes, "categories": categories}) + "\n"
    )
    return len(images)
