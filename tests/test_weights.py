from dataclasses import replace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from avdemo import InputError, weights
from avdemo.models.sound_classifier import SoundClassifier
from avdemo.models.uboco import EventEncoder, EventEncoderConfig
from avdemo.runtime import Runtime
from avdemo.settings import ASSETS, Settings
from tests.fakes import list_shipped_model_classes


@pytest.fixture
def saved_model(runtime, tmp_path):
    model = EventEncoder(EventEncoderConfig.from_encoders(runtime.encoders, loosest_threshold=0.07))
    model.threshold.fill_(0.5)
    return model.save(tmp_path / "uboco.safetensors", runtime.encoders, {"seed": 7})


def test_weights_load_from_a_file_a_directory_or_the_hub(runtime, saved_model, monkeypatch):
    hub_files = {("someone/heads", "uboco.safetensors"): saved_model}
    monkeypatch.setattr(weights, "hf_hub_download", lambda *key: hub_files[key])
    for source in (saved_model, str(saved_model.parent), "someone/heads"):
        assert runtime.load_model(EventEncoder, source).threshold == 0.5


def test_thresholds_are_saved_with_the_weights(runtime, saved_model):
    assert runtime.load_model(EventEncoder, saved_model).config.loosest_threshold == 0.07


def test_replaced_file_is_loaded_again(runtime, saved_model):
    config = replace(runtime.load_model(EventEncoder, saved_model).config, loosest_threshold=0.01)
    EventEncoder(config).save(saved_model, runtime.encoders)
    assert runtime.load_model(EventEncoder, saved_model).config == config


def test_weights_of_another_encoder_are_rejected_naming_both(runtime):
    with pytest.raises(weights.IncompatibleWeightsError, match=r"google/siglip-base.*, but fake/image@1"):
        runtime.load_model(EventEncoder, ASSETS / "weights")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("/no/such/directory", "There is no uboco.safetensors"),
        ("weights/typo.safetensors", "There is no uboco.safetensors"),
        (__file__, "not a weights file"),
        (ASSETS / "weights/lvs.safetensors", "holds lvs weights, not uboco"),
    ],
)
def test_invalid_source_is_rejected_without_contacting_the_hub(runtime, source, cause, monkeypatch):
    monkeypatch.setattr(weights, "hf_hub_download", None)
    with pytest.raises(InputError, match=cause):
        runtime.load_model(EventEncoder, source)


def test_newer_format_is_rejected(runtime, tmp_path):
    weights.save_weights(tmp_path / "uboco.safetensors", {}, {"kind": "uboco", "format": weights.FORMAT + 1})
    with pytest.raises(InputError, match="newer avdemo"):
        runtime.load_model(EventEncoder, tmp_path)


def test_every_shipped_format_1_file_migrates_and_round_trips(tmp_path):
    runtime = Runtime(Settings())
    model_classes = list_shipped_model_classes()
    file_names = {path.name for path in (ASSETS / "weights").glob("*.safetensors")}
    assert {model_class.get_file_name() for model_class in model_classes} == file_names
    for model_class in model_classes:
        shipped = runtime.load_model(model_class)
        reloaded = runtime.load_model(
            model_class, shipped.save(tmp_path / model_class.model_type, runtime.encoders)
        )
        assert reloaded.config == shipped.config
        torch.testing.assert_close(reloaded.state_dict(), shipped.state_dict(), rtol=0, atol=0)


def test_format_1_header_fills_the_config():
    assert "dog" in Runtime(Settings()).load_model(SoundClassifier).class_names


@given(st.lists(st.sampled_from(["judge", "judges", "sound", "0"]), min_size=1, max_size=4, unique=True))
def test_key_migration_renames_whole_components_only(components):
    expected = ".".join("head" if component == "judge" else component for component in components)
    assert weights.migrate_keys({".".join(components): 1}, {"judge": "head"}) == {expected: 1}
