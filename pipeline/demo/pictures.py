"""Labelled frames as pictures, for looking at."""

from collections.abc import Iterable, Mapping
from pathlib import Path

from PIL import Image, ImageDraw

from naopipe.annotations.nao import NaoLabel
from naopipe.annotations.nouns import spoken
from naopipe.annotations.samples import Vocabulary
from naopipe.pipeline.video.decoding import read_frames


def save_pictures(
    labels: Iterable[NaoLabel], videos: Mapping[str, Path], vocabulary: Vocabulary, folder: Path
) -> list[Path]:
    """One JPEG for each label that has a box."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = []
    for label in labels:
        if label.box_xyxy and label.frame_seconds is not None:
            pixels = read_frames(videos[label.video_id], [label.frame_seconds]).pixels[0]
            image = Image.fromarray(pixels.permute(1, 2, 0).numpy())
            pen, unit = ImageDraw.Draw(image), max(1, image.height // 120)
            pen.rectangle(label.box_xyxy, outline="lime", width=unit)
            action = f"{vocabulary.verbs[label.verb]} {spoken(vocabulary.nouns[label.noun])}"
            caption = f"{action} ({label.source} {label.score:.2f})"
            pen.text(
                (2 * unit, image.height - 9 * unit),
                caption,
                "lime",
                font_size=6 * unit,
                stroke_width=2,
                stroke_fill="black",
            )
            paths.append(folder / f"{label.sample_id}.jpg")
            image.save(paths[-1], quality=90)
    return paths
