import json

import numpy as np
import pytest

import avdemo
from avdemo.ontology.classes import CLASSIFIER_CLASSES
from avdemo.training.sound_classifier import train_sound_classifier
from tests.fakes import draw_concepts
from tests.media_factories import make_audio, make_video, synthesize_tone
from tests.scenes import MEDIA_SAMPLE_RATE


@pytest.mark.parametrize(("label", "expected_side"), [("dog", 0), ("Sheep", 1)])
def test_trained_classifier_localizes_new_sounds(runtime, tmp_path, label, expected_side):
    """Whistles are labelled as a sheep and noise as a dog, neither of which the default weights know."""
    rng = np.random.default_rng(0)
    rows = []
    for index in range(5):
        waveforms = {
            "Sheep": synthesize_tone(2, rng.uniform(3000, 3100)),
            "dog": rng.normal(0, 0.1, 2 * MEDIA_SAMPLE_RATE),
        }
        for name, waveform in waveforms.items():
            make_audio(tmp_path / f"{name}{index}.wav", waveform, MEDIA_SAMPLE_RATE)
            rows.append(
                {"file": f"{name}{index}.wav", "label": name, "split": "test" if index == 4 else "train"}
            )
    (tmp_path / "manifest.jsonl").write_text("\n".join(map(json.dumps, rows)))
    weights = train_sound_classifier([tmp_path], tmp_path, runtime=runtime)

    video = make_video(tmp_path / "animals.mp4", [draw_concepts("dog", "sheep")] * 50)
    clip = avdemo.load(video, tmp_path / f"{label}4.wav")
    heatmap = avdemo.localize(clip, projection=weights, runtime=runtime).maps[20]
    assert np.argmax([half.mean() for half in np.hsplit(heatmap, 2)]) == expected_side
    assert heatmap.max() > 0.8


def test_no_label_belongs_to_two_classes():
    labels = [label for entry in CLASSIFIER_CLASSES.values() for label in entry.labels]
    assert len(labels) == len(set(labels))
