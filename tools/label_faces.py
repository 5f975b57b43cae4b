"""Label faces with YuNet, as training data for `avdemo train face-detector`.

    python -m tools.label_faces yunet.onnx data/face-photos data/clips -o data/labelled-faces

It writes one JPEG for each photo and a few for each video, and a manifest.jsonl with the model's labels.
A file with the split "test" keeps it, so `avdemo evaluate speakers` scores it and no trainer reads it.
"""

import argparse
import json
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from tqdm import tqdm

from avdemo.errors import InputError
from avdemo.media import fit, load
from avdemo.training.dataset import DatasetItem, scan_dataset
from avdemo.training.manifest import MANIFEST_NAME

IMAGE_SIDE = 448
TEACHER_STRIDE = 32  # YuNet's input sides are multiples of it
FRAMES_PER_VIDEO = 4
MAX_VIDEO_SECONDS = 10
MIN_UNCERTAIN_SCORE = 0.45  # a detection from here to MIN_FACE_SCORE is neither a face nor background
MIN_FACE_SCORE = 0.78
MIN_SCORE_BESIDE_ANIMALS = 0.9  # YuNet detects many dogs below it
VALIDATION_DIVISOR = 16  # one of this many groups is held out
ANIMAL_PATTERN = re.compile(r"\b(dogs?|pupp(y|ies)|animals?)\b", re.IGNORECASE)
PERSON_PATTERN = re.compile(
    r"\b((wo)?m[ae]n|boys?|girls?|child(ren)?|kids?|people|person|lady|guy|owner|baby|toddler)\b",
    re.IGNORECASE,
)


def iter_images(path: Path) -> Iterator[np.ndarray]:
    """Yield a photo, or evenly spaced frames of a video, in BGR."""
    clip = load(path)
    if not clip.has_frames:
        return
    duration = min(clip.duration, MAX_VIDEO_SECONDS)
    size = fit(clip.width, clip.height, IMAGE_SIDE)
    for frame in clip.frames(FRAMES_PER_VIDEO / duration if duration else None, size, end=duration):
        yield cv2.cvtColor(frame.pixels, cv2.COLOR_RGB2BGR)


def label_image(teacher: cv2.FaceDetectorYN, image: np.ndarray, caption: str) -> dict[str, Any]:
    """Return the manifest fields of one image, in fractions of its size."""
    height, width = image.shape[:2]
    padded = np.pad(image, ((0, -height % TEACHER_STRIDE), (0, -width % TEACHER_STRIDE), (0, 0)))
    teacher.setInputSize(padded.shape[1::-1])
    _, detections = teacher.detect(padded)
    detections = np.empty((0, 15)) if detections is None else detections.astype(float)
    if ANIMAL_PATTERN.search(caption) and not PERSON_PATTERN.search(caption):
        detections = detections[detections[:, 14] >= MIN_SCORE_BESIDE_ANIMALS]
    detections[:, 2:4] += detections[:, :2]
    points = (detections[:, :14] / np.tile((width, height), 7)).round(4)
    is_face = detections[:, 14] >= MIN_FACE_SCORE
    return {"faces": points[is_face].tolist(), "ignored_boxes": points[~is_face, :4].tolist()}


def label_item(teacher: cv2.FaceDetectorYN, item: DatasetItem, output_directory: Path) -> Iterator[str]:
    """Write the item's images, and yield their manifest lines."""
    caption = item.row.get_text("caption", "") if item.row else ""
    split = item.split or "train"
    if split == "train" and zlib.crc32(item.group.encode()) % VALIDATION_DIVISOR == 0:
        split = "val"
    for index, image in enumerate(iter_images(item.path)):
        name = f"{item.collection.name}_{item.path.stem}_{index}.jpg"
        cv2.imwrite(str(output_directory / name), image, [cv2.IMWRITE_JPEG_QUALITY, 92])
        row = {"file": name, "split": split, "label_source": "model-labelled"}
        if item.row and item.row.speaker:
            row["speaker"] = item.row.speaker
        yield json.dumps(row | label_image(teacher, image, caption)) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("teacher_path", metavar="ONNX", type=Path)
    parser.add_argument("data_directories", metavar="DATA", nargs="+", type=Path)
    parser.add_argument("-o", dest="output_directory", metavar="DIR", type=Path, required=True)
    arguments = parser.parse_args()
    teacher = cv2.FaceDetectorYN.create(str(arguments.teacher_path), "", (320, 320), MIN_UNCERTAIN_SCORE)
    arguments.output_directory.mkdir(parents=True, exist_ok=True)
    items = scan_dataset(arguments.data_directories)
    with (arguments.output_directory / MANIFEST_NAME).open("w", encoding="utf-8") as manifest:
        for item in tqdm(items, disable=None):
            try:
                manifest.writelines(label_item(teacher, item, arguments.output_directory))
            except InputError as error:
                tqdm.write(f"Skipped: {error}")


if __name__ == "__main__":
    main()
