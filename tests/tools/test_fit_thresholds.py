import json
import math
from dataclasses import fields, replace
from pkgutil import resolve_name

import pytest

from avdemo.media import write_picture
from avdemo.registry import EVALUATORS
from avdemo.tasks.localization.model import LvsLocalizer
from tests.fakes import create_fake_runtime, draw_concepts, synthesize_concept, write_fake_weights
from tests.media_factories import make_audio
from tests.scenes import MEDIA_SAMPLE_RATE
from tools.fit_thresholds import OBJECTIVES, fit_thresholds, search_coordinates


def test_search_moves_each_value_to_its_optimum_and_keeps_an_irrelevant_one():
    def score_values(values):
        return -abs(math.log(values["low"] / 1.5625)) - abs(math.log(values["high"] / 0.8))

    fitted = search_coordinates({"low": 1.0, "high": 1.0, "irrelevant": 1.0}, score_values)
    assert fitted == pytest.approx({"low": 1.5625, "high": 0.8, "irrelevant": 1.0})


@pytest.mark.parametrize("model_type", OBJECTIVES)
def test_each_objective_names_its_model_and_an_evaluator(model_type):
    objective = OBJECTIVES[model_type]
    assert resolve_name(objective.model_class).model_type == model_type
    assert objective.evaluator in EVALUATORS


@pytest.mark.parametrize("model_type", OBJECTIVES)
def test_each_objective_searches_fields_of_its_config(model_type):
    objective = OBJECTIVES[model_type]
    config_fields = fields(resolve_name(objective.model_class).config_type)
    assert set(objective.field_names) <= {field.name for field in config_fields}


@pytest.mark.slow
def test_fitting_corrects_a_bad_threshold_without_opening_the_test_split(cache_directory, tmp_path):
    write_fake_weights(tmp_path / "initial")
    runtime = create_fake_runtime(cache_directory, tmp_path / "initial")
    model = runtime.load_model(LvsLocalizer)
    # At this weight, the textured edges between the colors outscore the source.
    detuned = LvsLocalizer(replace(model.config, texture_weight=0.6))
    detuned.load_state_dict(model.state_dict())
    detuned.save(tmp_path / "initial/lvs.safetensors", runtime.encoders)

    rows = [{"image": "missing.jpg", "audio": "missing.wav", "boxes": [[0, 0, 1, 1]], "split": "test"}]
    write_picture(tmp_path / "boxes/pair.png", draw_concepts("dog", None, "horse", "sheep"))
    for name, box in ("dog", [0, 0, 0.25, 1]), ("sheep", [0.75, 0, 1, 1]):
        make_audio(tmp_path / f"boxes/{name}.wav", synthesize_concept(name, 0.2), MEDIA_SAMPLE_RATE)
        rows.append(
            {"image": "pair.png", "audio": f"{name}.wav", "label": name, "boxes": [box], "split": "val"}
        )
    (tmp_path / "boxes/manifest.jsonl").write_text("\n".join(map(json.dumps, rows)))

    path = fit_thresholds(OBJECTIVES["lvs"], tmp_path, tmp_path / "fitted", runtime, ["texture_weight"])
    assert runtime.load_model(LvsLocalizer, path).config.texture_weight < 0.6
