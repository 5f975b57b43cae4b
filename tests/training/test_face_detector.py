import json

import numpy as np
import pytest

from avdemo.errors import InputError
from avdemo.media import write_picture
from avdemo.models.face_detector import MEAN_FACE, FaceLandmarkDetector
from avdemo.tasks.speakers.evaluate import evaluate_speakers
from avdemo.training.face_dataset import FaceCropSampler, read_face_images
from avdemo.training.face_detector import train_face_detector
from avdemo.training.report import Metric
from tests.face_clips import FRAME_SIZE, draw_heads


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("faces")
    rows = []
    for index, split in enumerate(["train", "train", "val", "val"]):
        center = np.array([70 + 50 * index, 90])
        write_picture(directory / f"{index}.png", draw_heads([center]))
        face = (center + 75 * np.array(MEAN_FACE)) / FRAME_SIZE
        rows.append({"file": f"{index}.png", "split": split, "faces": [face.ravel().tolist()]})
    (directory / "manifest.jsonl").write_text("\n".join(map(json.dumps, rows)))
    return directory


def test_positive_cells_of_a_crop_point_at_one_center(data_directory):
    sampler = FaceCropSampler(read_face_images([data_directory], "train"))
    _, targets = sampler.sample_proposal_batch(np.random.default_rng(0), 16)
    for target in targets[1::2]:
        rows, columns = np.nonzero(target[..., 0] == 1)
        centers = np.column_stack([columns, rows]) + target[rows, columns, 1:3]
        assert np.ptp(centers, axis=0).max() < 1e-4


@pytest.mark.slow
def test_training_writes_weights_that_load(data_directory, tmp_path, runtime):
    path = train_face_detector([data_directory], tmp_path, steps=2, runtime=runtime)
    stages = json.loads((tmp_path / "face-detector-metrics.json").read_text())["stages"]
    assert list(stages) == ["proposal", "refinement", "appearance"]
    assert runtime.load_model(FaceLandmarkDetector, path).digest


def test_training_names_a_missing_split(tmp_path, runtime):
    with pytest.raises(InputError, match='split "train"'):
        train_face_detector([tmp_path], tmp_path, runtime=runtime)


def test_evaluation_scores_labelled_images(data_directory, runtime):
    report = evaluate_speakers(data_directory, "val", runtime=runtime)
    result = report.get_result("detection", Metric.recall, subset="40 to 80 pixels")
    assert (result.value, result.sample_size) == (1, 2)
