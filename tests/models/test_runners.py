"""Runners, through their real loading code. A model that cannot be downloaded is tiny and local."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers

import avdemo
from avdemo.cli import main
from avdemo.features.transcript import join_words, transcribe_clip
from avdemo.models import runner_model
from avdemo.models.device import FALLBACK_PLACEMENT
from avdemo.models.runner_model import MAX_LOADED_RUNNERS, RunnerModel
from avdemo.runners import RunnerKind
from avdemo.settings import ASSETS, Settings
from avdemo.ui import runner_menu
from avdemo.ui.jobs import JobContext
from avdemo.ui.limits import SPACE_LIMITS
from tests.ui.concept_media import make_concept_video

pytestmark = pytest.mark.slow

LABELS = ["sheep", "dog", "xyzzy"]


def write_ast(directory, labels=LABELS, predicted_index=0):
    """Its bias makes it predict one label for any audio."""
    config = transformers.ASTConfig(
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=1,
        intermediate_size=8,
        max_length=200,
        num_mel_bins=32,
        id2label=dict(enumerate(labels)),
    )
    model = transformers.ASTForAudioClassification(config)
    model.classifier.dense.bias.data[predicted_index] = 5
    model.save_pretrained(directory)
    transformers.ASTFeatureExtractor(max_length=200, num_mel_bins=32).save_pretrained(directory)
    return str(directory)


def write_clap(directory):
    text_config = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    audio_config = {
        "patch_embeds_hidden_size": 4,
        "hidden_size": 32,
        "depths": [1] * 4,
        "num_attention_heads": [1] * 4,
    }
    config = transformers.ClapConfig(
        text_config=text_config | {"vocab_size": 8}, audio_config=audio_config, projection_dim=8
    )
    transformers.ClapModel(config).save_pretrained(directory)
    transformers.ClapFeatureExtractor(truncation="rand_trunc").save_pretrained(directory)
    vocabulary = {
        token: index for index, token in enumerate(["[UNK]", "[PAD]", "[CLS]", "[SEP]", "[MASK]", "dog"])
    }
    transformers.BertTokenizer(vocabulary).save_pretrained(directory)
    return str(directory)


def test_a_tagger_names_the_sound_in_locate_and_in_the_command(runtime, tmp_path, capsys):
    path = make_concept_video(tmp_path / "dog.mp4", "dog", 2)
    model_path = write_ast(tmp_path / "tagger")
    result = avdemo.localize(avdemo.load(path), runtime=runtime.replace_models(sound_model=model_path))
    assert {span.label for span in result.heard} == {"sheep or goat"}
    assert result.made_with["projection"].startswith("tagger@")

    arguments = ["localize", str(path), "--no-overlay", "-o", str(tmp_path / "results")]
    assert main(arguments, runtime) == 0
    assert "sheep" not in capsys.readouterr().out
    assert main([*arguments, "--sound-model", model_path], runtime) == 0
    assert "sheep" in capsys.readouterr().out


def test_moments_hears_what_the_tagger_hears(runtime, tmp_path):
    clip = avdemo.load(make_concept_video(tmp_path / "dog.mp4", "dog", 2))
    tagger_runtime = runtime.replace_models(sound_model=write_ast(tmp_path / "tagger"))
    assert not avdemo.find_moments(clip, "sheep", senses="sound", runtime=runtime).moments
    assert avdemo.find_moments(clip, "sheep", senses="sound", runtime=tagger_runtime).moments


def test_the_menus_selection_replaces_the_jobs_model(runtime, tmp_path):
    model_path = write_ast(tmp_path)
    calls = []
    job = JobContext(runtime)
    runner_menu.run_on_runners(
        lambda *values: calls.append(values[2:]), list(RunnerKind), job, None, "query", "default", model_path
    )
    assert calls == [("query",)]
    assert job.runtime.settings.runner_names == {RunnerKind.sound_model: model_path}


def test_a_taggers_probability_is_that_of_its_class(runtime, tmp_path):
    tagger_runtime, model = runtime.replace_models(
        sound_model=write_ast(tmp_path, predicted_index=1)
    ).load_sound_tagger()
    probabilities = tagger_runtime.encoders.audio.encode_windows(np.zeros((1, 32_000), np.float32))
    predicted = model.predict_probabilities(model.project_embeddings(torch.from_numpy(probabilities)))[0]
    assert predicted[model.class_names.index("dog")] == pytest.approx(probabilities[0, 1], abs=1e-3)
    assert probabilities[0, 1] > 0.9


def test_a_zero_shot_tagger_scores_the_class_names(runtime, tmp_path):
    tagger_runtime, model = runtime.replace_models(sound_model=write_clap(tmp_path)).load_sound_tagger()
    waveforms = np.random.default_rng(0).normal(0, 0.1, (2, 32_000)).astype(np.float32)
    probabilities = tagger_runtime.encoders.audio.encode_windows(waveforms)
    assert probabilities.shape == (2, len(model.class_names) + 1)
    assert probabilities.sum(1) == pytest.approx(1, abs=0.01)


def test_audioset_labels_map_to_classes_unless_they_are_broad(real_runtime, tmp_path):
    labels = [
        "Bark",
        "Male speech, man speaking",
        "Violin, fiddle",
        "crying_baby",
        "Animal",
        "Inside, small room",
    ]
    _, model = real_runtime.replace_models(sound_model=write_ast(tmp_path, labels)).load_sound_tagger()
    classes = [{model.class_names[index] for index in column.nonzero()} for column in model.is_class_label.T]
    assert [{"dog"} <= classes[0], {"speech"} <= classes[1], {"violin"} <= classes[2]] == [True] * 3
    assert "baby" in " ".join(classes[3])
    assert classes[4:] == [set(), set()]


def test_another_whisper_size_transcribes(real_runtime):
    runtime = real_runtime.replace_models(speech_model="openai/whisper-tiny")
    clip = avdemo.load(ASSETS / "examples" / "talker.mp4")
    expected, actual = (
        set(
            join_words(
                word.text for word in transcribe_clip(item.features, clip, item.load_sound_model())
            ).split()
        )
        for item in (real_runtime, runtime)
    )
    assert len(expected & actual) > len(expected) / 2
    assert runtime.encoders.speech.spec.repo_id == "openai/whisper-tiny"


@pytest.mark.parametrize(
    ("kind", "config", "message"),
    [
        ("speech_model", {"model_type": "bert"}, "must be a Whisper model"),
        ("sound_model", {"model_type": "bert"}, "must be an audio-classification"),
        ("sound_model", {"model_type": "bert", "id2label": {"0": "xyzzy"}}, "names a known sound"),
        ("sound_model", None, "no readable config.json"),
    ],
)
def test_a_model_that_does_not_fit_is_refused(runtime, tmp_path, kind, config, message):
    (tmp_path / "config.json").write_text(json.dumps(config) if config else "")
    with pytest.raises(avdemo.ModelError, match=message):
        runtime.replace_models(**{kind: str(tmp_path)}).load_runner(kind)


def test_a_models_own_code_never_runs(runtime, tmp_path):
    auto_map = {"AutoConfig": "custom.Config", "AutoModelForAudioClassification": "custom.Model"}
    config = {"model_type": "custom", "id2label": {"0": "dog"}, "auto_map": auto_map}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "custom.py").write_text(f"open({str(tmp_path / 'marker')!r}, 'w')")
    with pytest.raises(avdemo.ModelError, match="cannot be loaded"):
        runtime.replace_models(sound_model=str(tmp_path)).load_runner("sound_model")
    assert not (tmp_path / "marker").exists()


def test_the_least_recently_used_network_is_evicted(tmp_path):
    for index in range(MAX_LOADED_RUNNERS + 1):
        model = RunnerModel(write_ast(tmp_path / str(index)))
        model.load_network("AutoModelForAudioClassification", FALLBACK_PLACEMENT)
    assert runner_model._load_network.cache_info().currsize == MAX_LOADED_RUNNERS


def test_a_space_offers_only_its_owners_models(monkeypatch):
    monkeypatch.setenv("AVDEMO_SPEECH_MODEL_CHOICES", "owner/first, owner/second")
    settings = replace(Settings.from_environment(), speech_model=None)
    assert len(runner_menu.list_choices(RunnerKind.speech_model, settings)) > 3
    monkeypatch.setattr(runner_menu, "LIMITS", SPACE_LIMITS)
    choices = runner_menu.list_choices(RunnerKind.speech_model, settings)
    assert [value for _, value in choices] == ["default", "owner/first", "owner/second"]
    assert choices[1][0] == "owner/first (not measured by this project)"
    assert len(runner_menu.list_choices(RunnerKind.sound_model, settings)) == 1
