import copy
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from safetensors import safe_open

import avdemo
from avdemo.cli import main
from avdemo.media import write_picture
from avdemo.tasks.emotion.dataset import load_labeled_items
from avdemo.tasks.emotion.evaluate import evaluate_emotion
from avdemo.tasks.emotion.inputs import BASE_FEATURE_TYPES, FeatureType
from avdemo.tasks.emotion.labels import LABELS
from avdemo.tasks.emotion.model import CTEN_KEY_MIGRATIONS, EmotionModel, Variant
from avdemo.tasks.emotion.probe_training import fit_probes, load_examples
from avdemo.tasks.emotion.train import train_cten
from avdemo.training.artifacts import read_checkpoint, write_checkpoint
from avdemo.training.report import Metric
from avdemo.weights import migrate_keys
from tests.fakes import draw_concepts
from tests.tasks.emotion.synthetic_clips import draw_frame, write_emotion_video
from tests.tasks.emotion.test_released_weights import RELEASED_NETWORK
from tools.fit_thresholds import OBJECTIVES


@pytest.fixture(autouse=True)
def shorten_calibration(monkeypatch):
    monkeypatch.setattr("avdemo.tasks.emotion.calibration.CALIBRATION_VIDEO_COUNT", 100)
    monkeypatch.setattr("avdemo.tasks.emotion.train.BATCH_SIZE", 16)
    monkeypatch.setattr("avdemo.training.trainer.VALIDATION_COUNT", 2)


@pytest.fixture(scope="module")
def video_paths(tmp_path_factory):
    directory = tmp_path_factory.mktemp("emotion-videos")
    return {
        "neutral": write_emotion_video(directory / "neutral.mp4", 2),
        "happy": write_emotion_video(directory / "happy.mp4", 2, range(2)),
        "mixed": write_emotion_video(directory / "mixed.mp4", 13, range(5, 8)),
    }


def copy_video(source_path, directory, count):
    directory.mkdir(parents=True, exist_ok=True)
    return [shutil.copy(source_path, directory / f"{source_path.stem}{index}.mp4") for index in range(count)]


def write_manifest(directory, *rows):
    for row in rows:
        if "file" in row:
            (directory / row["file"]).touch()
    (directory / "manifest.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def test_training_from_scratch_learns_directory_labels_and_opens_no_test_file(
    runtime, video_paths, tmp_path, capsys
):
    data_directory = tmp_path / "data"
    copy_video(video_paths["neutral"], data_directory / "Neutral", 4)
    copy_video(video_paths["happy"], data_directory / "disgusted", 4)
    (data_directory / "Neutral" / "broken.mp4").write_text("not a video")
    (data_directory / "test" / "fear").mkdir(parents=True)
    (data_directory / "test" / "fear" / "held-out.mp4").write_text("not a video")
    arguments = ["train", "cten", str(data_directory), "-o", str(tmp_path), "--steps", "30", "--afresh"]
    assert main(arguments, runtime=runtime) == 0
    stderr = capsys.readouterr().err
    assert "broken.mp4" in stderr
    assert "held-out.mp4" not in stderr
    result = avdemo.read_emotion(avdemo.load(video_paths["mixed"]), weights=tmp_path, runtime=runtime)
    assert result.label == "disgust"
    assert 5 <= max(result.segments, key=lambda segment: segment.attention).start < 8
    assert result.erase(range(4, 9)).label == "neutral"


def test_fine_tuning_learns_a_new_label_and_keeps_the_others(emotion_runtime, video_paths, tmp_path):
    copy_video(video_paths["neutral"], tmp_path / "data" / "neutral", 4)
    photo_path = tmp_path / "data" / "sad" / "rain.png"
    write_picture(photo_path, draw_concepts("rain"))
    weights_path = train_cten([tmp_path / "data"], tmp_path, steps=10, runtime=emotion_runtime)

    def classify_file(path, weights):
        return avdemo.read_emotion(avdemo.load(path), weights=weights, runtime=emotion_runtime)

    assert classify_file(video_paths["happy"], weights_path).label == "happiness"
    initial_sadness = classify_file(photo_path, None).probabilities["sadness"]
    assert classify_file(photo_path, weights_path).probabilities["sadness"] > initial_sadness


@pytest.mark.slow
def test_checkpoints_with_format_1_keys_resume_for_every_variant(runtime, video_paths, tmp_path, monkeypatch):
    copy_video(video_paths["neutral"], tmp_path / "data" / "neutral", 1)
    copy_video(video_paths["happy"], tmp_path / "data" / "happy", 1)
    options = {"steps": 2, "ablations": True, "from_scratch": True, "runtime": runtime}
    with monkeypatch.context() as patch:
        patch.setattr("avdemo.tasks.emotion.train._select_feature_types", lambda *_: list(BASE_FEATURE_TYPES))
        weights_path = train_cten([tmp_path / "data"], tmp_path, **options)
    expected_content = weights_path.read_bytes()
    assert runtime.load_model(EmotionModel, weights_path).config.variants == list(Variant)

    with safe_open(RELEASED_NETWORK, "pt") as file:
        stored_keys = file.keys()
    old_keys = [key.removeprefix("whole.") for key in stored_keys if key.startswith("whole.")]
    old_key_by_key = migrate_keys({key: key for key in old_keys}, CTEN_KEY_MIGRATIONS)
    for stage_name in "whole", "within", "across", "temporal", "erasing":
        path = tmp_path / "work" / f"cten-{stage_name}.checkpoint"
        state = read_checkpoint(path)
        for name in "network", "best":
            state[name] = {old_key_by_key[key]: tensor for key, tensor in state[name].items()}
        write_checkpoint(path, state)
    monkeypatch.setattr(
        "avdemo.tasks.emotion.train._compute_train_loss", lambda *_: pytest.fail("Restarted.")
    )
    assert train_cten([tmp_path / "data"], tmp_path, **options).read_bytes() == expected_content


def test_evaluation_reports_every_section_with_baselines(emotion_runtime, video_paths, tmp_path):
    directory = tmp_path / "emotion" / "acted"
    neutral_paths = copy_video(video_paths["neutral"], directory, 3)
    happy_paths = copy_video(video_paths["happy"], directory, 4)
    labels = ["neutral"] * 3 + ["happy", "happy", "anger", "calm"]
    rows = [
        {"file": path.name, "label": label, "speaker": "b" if label == "anger" else "a"}
        for path, label in zip(neutral_paths + happy_paths, labels, strict=True)
    ]
    write_manifest(directory, *rows)
    directory = tmp_path / "emotion" / "scenes"
    for valence in 0, 1:
        write_picture(directory / f"{valence}.png", draw_frame(valence))
    write_manifest(
        directory,
        *({"file": f"{valence}.png", "label": "positive", "valence": valence} for valence in (0, 1)),
    )
    (everyday_path,) = copy_video(video_paths["neutral"], tmp_path / "clips", 1)
    write_manifest(
        tmp_path / "clips",
        {"file": everyday_path.name, "label": "talking", "split": "test"},
        {"file": "unreadable.mp4", "label": "baby crying", "split": "test"},
    )

    report = evaluate_emotion(tmp_path, runtime=emotion_runtime)
    assert OBJECTIVES["cten"].score_report(report) > 0
    accuracy = report.get_result("classification", Metric.accuracy, "cten", "acted")
    assert accuracy.sample_size == 6
    assert accuracy.value == pytest.approx(5 / 6)
    assert accuracy.baseline.value == 0.5
    assert report.get_result("classification", Metric.accuracy, "sound only", "acted").value == accuracy.value
    assert (
        report.get_result("confusion", Metric.prediction_rate, subset="acted: anger as happiness").value == 1
    )
    assert report.get_result("valence", Metric.pearson_r, subset="scenes").value == pytest.approx(1)
    pointing = report.get_result("attention", Metric.pointing_accuracy, "cten", "among neutral clips")
    assert pointing.sample_size == 2
    assert pointing.value == 1
    assert pointing.baseline.value == 0.25
    (ablations,) = [section for section in report.sections if section.key == "ablations"]
    assert {result.method for result in ablations.results} == {variant.name for variant in Variant}
    assert report.get_result("everyday", Metric.specificity).value == 1
    assert report.get_result("everyday", Metric.false_positive_rate).value == 0


def test_texts_train_the_words_and_are_scored_against_their_ratings(runtime, tmp_path):
    rows = [
        {"text": f"{word} {index}", "sentiment": sentiment, "split": "train" if index < 24 else "test"}
        for index in range(30)
        for word, sentiment in (("superb", 3), ("dreadful", -3))
    ]
    write_manifest(tmp_path, *rows)
    weights_path = train_cten([tmp_path], tmp_path / "weights", steps=5, from_scratch=True, runtime=runtime)
    report = evaluate_emotion(tmp_path, weights=weights_path, runtime=runtime)
    accuracy = report.get_result("sentiment", Metric.accuracy, "cten", f"{tmp_path.name}, text only")
    assert (accuracy.value, accuracy.sample_size, accuracy.baseline.value) == (1, 12, 0.5)


@pytest.mark.parametrize("is_pretraining_data", [False, True])
def test_pretraining_data_is_not_scored_by_the_pretrained_probes(
    emotion_runtime, video_paths, tmp_path, is_pretraining_data
):
    """The pretrained probes know the happy video, and the other fold has only a neutral one."""
    rows = [
        {
            "file": copy_video(video_paths[label], tmp_path, 1)[0].name,
            "label": label,
            "is_pretraining_data": is_pretraining_data,
        }
        for label in ("happy", "neutral")
    ]
    write_manifest(tmp_path, *rows)
    model = copy.deepcopy(emotion_runtime.load_model(EmotionModel))
    examples = load_examples(emotion_runtime, model.config, load_labeled_items([tmp_path]))
    scorer = fit_probes(model, emotion_runtime.encoders, examples, list(model.probes))
    voice_scores = scorer.score_example(examples[0]).scores[:, FeatureType.voice.column].mean(0)
    assert (LABELS[voice_scores.argmax()] == "happiness") != is_pretraining_data


def test_pretraining_data_changes_a_pretrained_probe_less_than_new_data(
    emotion_runtime, video_paths, tmp_path
):
    write_manifest(
        tmp_path, {"file": copy_video(video_paths["happy"], tmp_path, 1)[0].name, "label": "anger"}
    )
    (item,) = load_labeled_items([tmp_path])
    anger_scores = {}
    for is_pretraining_data in False, True:
        model = copy.deepcopy(emotion_runtime.load_model(EmotionModel))
        items = [replace(item, is_pretraining_data=is_pretraining_data)]
        examples = load_examples(emotion_runtime, model.config, items)
        fit_probes(model, emotion_runtime.encoders, examples, list(model.probes))
        scores = model.score_features(FeatureType.voice, examples[0].features.values[FeatureType.voice])
        anger_scores[is_pretraining_data] = scores[:, LABELS.index("anger")].mean()
    assert 0 < anger_scores[True] < anger_scores[False] / 2


def test_evaluation_requires_a_file_of_the_split(runtime, tmp_path):
    write_manifest(tmp_path, {"file": "a.mp4", "label": "sad", "split": "train"})
    with pytest.raises(avdemo.InputError, match="no labelled file of the split test"):
        evaluate_emotion(tmp_path, runtime=runtime)


def test_an_unknown_section_is_rejected(runtime, tmp_path):
    with pytest.raises(avdemo.InputError, match=r"sections must be a list of .*'people,mood'"):
        evaluate_emotion(tmp_path, sections="people,mood", runtime=runtime)


def test_labels_and_splits_come_from_the_nearest_directory_or_the_manifest(tmp_path):
    for name in "Joy/anna/1.mp4", "val/ANGRY /2.wav", "calm/3.wav", "sad/.hidden/4.mp4":
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).touch()
    write_manifest(
        tmp_path, {"file": "Joy/5.jpg", "label": " Negative", "speaker": 7, "split": "test", "weight": "0.5"}
    )
    items = {item.path.name: item for item in load_labeled_items([tmp_path, tmp_path])}
    assert {name: (item.label_index, item.split) for name, item in items.items()} == {
        "1.mp4": (3, None),
        "2.wav": (0, "val"),
        "5.jpg": (None, "test"),
    }
    assert np.array_equal(items["5.jpg"].target * 4, [1, 1, 1, 0, 1, 0, 0])
    assert items["5.jpg"].group == "7"
    assert items["5.jpg"].weight == 0.5


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"label": "hapy"}, 'Line 1 .* "hapy"'),
        ({"label": "sad", "weight": -1}, "weight"),
        ({}, 'no "label"'),
        ({"sentiment": 5}, "from -3 to 3"),
        ({"label": "sad", "senses": "smell"}, "Line 1 .*smell"),
    ],
)
def test_an_invalid_row_is_named(tmp_path, row, message):
    write_manifest(tmp_path, {"file": "a.mp4", **row})
    with pytest.raises(avdemo.InputError, match=message):
        load_labeled_items([tmp_path])


@pytest.mark.parametrize(
    ("label", "message"), [("hapy", "hapy.* in no directory"), ("happy", "two labels or more")]
)
def test_a_misspelt_directory_or_a_single_label_is_rejected(runtime, video_paths, tmp_path, label, message):
    copy_video(video_paths["happy"], tmp_path / label, 2)
    with pytest.raises(avdemo.InputError, match=message):
        train_cten([tmp_path], tmp_path, runtime=runtime)
