import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from avdemo.media import write_picture
from avdemo.tasks.localization import metrics
from avdemo.tasks.localization.evaluate import evaluate_localization
from avdemo.training.report import Metric
from tests.fakes import draw_concepts, synthesize_concept
from tests.media_factories import make_audio, make_video
from tests.scenes import MEDIA_SAMPLE_RATE

EDGE_PAIRS = st.lists(st.integers(0, 28), min_size=2, max_size=2, unique=True).map(sorted)


@given(EDGE_PAIRS, EDGE_PAIRS)
def test_box_mask_scores_one_and_its_inverse_zero(x_edges, y_edges):
    heatmap = np.zeros((224, 224))
    heatmap[8 * y_edges[0] : 8 * y_edges[1], 8 * x_edges[0] : 8 * x_edges[1]] = 1
    boxes = [[x_edges[0] / 28, y_edges[0] / 28, x_edges[1] / 28, y_edges[1] / 28]]
    assert metrics.score_heatmap(1 - heatmap, boxes) == (0, 0, 0)
    if not heatmap.all():
        assert metrics.score_heatmap(heatmap, boxes)[:2] == (1, 1)


def test_consensus_iou_always_predicts_half_the_image():
    scores = metrics.score_heatmap(metrics.create_center_prior(), [[0.25, 0.25, 0.75, 0.75]])
    assert scores.consensus == pytest.approx(0.5, abs=0.01)
    assert metrics.compute_ciou([0.2, 0.5, 0.9, 0.4]) == 0.5
    assert metrics.compute_ciou_auc([0.52]) == pytest.approx(0.525)


@pytest.mark.slow
def test_evaluation_separates_the_methods_from_their_baselines(runtime, tmp_path):
    rows = {"clips": [{"file": "never opened.mp4", "split": "train"}], "boxes": []}
    (tmp_path / "clips").mkdir()
    write_picture(tmp_path / "boxes/pair.jpg", draw_concepts("dog", None, None, "sheep"))
    for name, box in ("dog", [0, 0, 0.3, 1]), ("sheep", [0.7, 0, 1, 1]):
        waveform = synthesize_concept(name, 3)
        make_video(
            tmp_path / f"clips/{name}.mp4",
            [draw_concepts(name)] * 15,
            5,
            sound=waveform,
            rate=MEDIA_SAMPLE_RATE,
        )
        make_audio(tmp_path / f"boxes/{name}.wav", waveform[:MEDIA_SAMPLE_RATE], MEDIA_SAMPLE_RATE)
        row = {"label": name, "split": "test"}
        rows["clips"].append({**row, "file": f"{name}.mp4"})
        rows["boxes"].append(
            {**row, "image": "pair.jpg", "audio": f"{name}.wav", "boxes": [box], "tier": "fake"}
        )
    for name, directory_rows in rows.items():
        (tmp_path / name / "manifest.jsonl").write_text("\n".join(map(json.dumps, directory_rows)))

    report = evaluate_localization(tmp_path, runtime=runtime)
    for method in ("hear-the-flow", "lvs"):
        pointing = report.get_result("boxes", Metric.pointing_accuracy, method, "fake")
        assert (pointing.value, pointing.sample_size, pointing.baseline.value) == (1, 2, 0)
        side = report.get_result("side_by_side", Metric.accuracy, method, "different clips")
        assert (side.value, side.sample_size, side.baseline.value) == (1, 4, 0.5)
        mixtures = report.get_result("two_sources", Metric.accuracy, method)
        assert (mixtures.value, mixtures.sample_size, mixtures.baseline.value) == (1, 2, 0)
    assert report.get_result("presence", Metric.roc_auc, "hear-the-flow").value == 1
    assert report.get_result("boxes", Metric.pointing_accuracy, "mismatched audio", "fake").value == 0
    assert "visibly moving" not in report.to_markdown()
    partial_report = evaluate_localization(tmp_path, sections="two_sources", runtime=runtime)
    assert [section.key for section in partial_report.sections] == ["two_sources"]
