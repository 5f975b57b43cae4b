import csv
import json

import numpy as np
import pytest

import avdemo
from avdemo.media import write_picture
from avdemo.tasks.emotion.faces import SegmentFace
from avdemo.tasks.emotion.features import ClipFeatures
from avdemo.tasks.emotion.inputs import FeatureType, Modality
from avdemo.tasks.emotion.labels import LABELS
from avdemo.tasks.emotion.model import EmotionModel
from avdemo.tasks.emotion.result import Emotion
from avdemo.tasks.emotion.scoring import ClipScores
from tests.face_clips import draw_heads
from tests.media_factories import make_video
from tests.scenes import EXAMPLES, load_portrait

TWINS = EXAMPLES / "twin-talkers.mp4"  # only person 2, on the right, is in sync


def build_scores(labels):
    return (0.6 * np.eye(len(LABELS)) + 0.4 / len(LABELS))[[LABELS.index(label) for label in labels]]


@pytest.fixture(scope="module")
def dialogue(runtime):
    """Person 1 has a neutral face and an angry voice. Person 2 smiles, and leaves after two seconds."""
    points = np.zeros((25, 7, 2), np.float32)
    faces = [
        SegmentFace(index, person_index, 25 * index, points, 100, float(person_index == 0))
        for index in range(4)
        for person_index in range(2 if index < 2 else 1)
    ]
    features = ClipFeatures(
        np.arange(5.0),
        {
            FeatureType.face: build_scores([("neutral", "happiness")[face.person_index] for face in faces]),
            FeatureType.voice: build_scores(["anger"] * 4),
        },
        {FeatureType.face: np.ones(len(faces)), FeatureType.voice: np.ones(4)},
        faces,
        texts=["=Get out!"] * 4,
    )
    return Emotion(
        clip=avdemo.load(TWINS, end=4),
        senses=tuple(Modality),
        erased=frozenset(),
        made_with={},
        _scores=ClipScores(features),
        _model=runtime.load_model(EmotionModel),
    )


def test_the_voice_and_words_go_only_to_the_speaker(dialogue):
    speaker, listener = dialogue.people
    assert (speaker.label, listener.label, dialogue.label) == ("anger", "happiness", "anger")
    assert list(listener.alone) == ["picture"]
    assert [(segment.speaker, segment.text) for segment in listener.segments] == [("", "")] * 2
    assert [(segment.speaker, segment.text) for segment in speaker.segments] == [
        ("person 1", "=Get out!")
    ] * 4
    assert "Person 2 " in dialogue.describe()


def test_the_clip_follows_the_face_of_the_speaker(dialogue):
    assert max(dialogue.alone["picture"], key=dialogue.alone["picture"].get) == "neutral"


def test_a_person_whose_segments_are_all_erased_is_not_confident(dialogue):
    speaker, listener = dialogue.erase([0, 1]).people
    assert [segment.erased for segment in speaker.segments] == [True, True, False, False]
    assert not listener.confident
    assert listener.describe() == "Person 2 is only in erased segments."
    assert sum(listener.probabilities.values()) == pytest.approx(1)


def test_saved_files_have_each_person(dialogue, tmp_path):
    dialogue.save(tmp_path)
    people = json.loads((tmp_path / "result.json").read_text())["people"]
    assert [(person["name"], person["label"], len(person["segments"])) for person in people] == [
        ("person 1", "anger", 4),
        ("person 2", "happiness", 2),
    ]
    rows = list(csv.DictReader((tmp_path / "people.csv").read_text("utf-8-sig").splitlines()))
    assert [row["person"] for row in rows] == ["person 1"] * 4 + ["person 2"] * 2
    assert rows[0]["text"] == "'=Get out!"
    assert "Person 2" in (tmp_path / "emotion.svg").read_text()


def test_people_have_the_names_and_positions_of_the_speaker_tracks(runtime, tmp_path):
    frames = [draw_heads([(240, 90)])] * 10 + [draw_heads([(70, 90), (240, 90)])] * 15
    clip = avdemo.load(make_video(tmp_path / "entrance.mp4", frames, 10))
    people = avdemo.read_emotion(clip, runtime=runtime).people
    tracks = avdemo.track_speakers(clip, runtime=runtime).tracks
    assert [person.name for person in people] == [track.label for track in tracks] == ["person 1", "person 2"]
    for person, track in zip(people, tracks, strict=True):
        assert person.segments[-1].faces[0] == pytest.approx(track.boxes[-1], abs=0.03)
        assert person.segments[0].start == pytest.approx(track.times[0], abs=0.5)


@pytest.mark.slow
def test_a_real_voice_goes_to_the_face_that_is_in_sync(real_runtime):
    result = avdemo.read_emotion(avdemo.load(TWINS, end=3), senses="picture,sound", runtime=real_runtime)
    left, right = (sum(segment.speaker != "" for segment in person.segments) for person in result.people)
    assert left == 0
    assert right >= 4


@pytest.fixture(scope="module")
def photo_people(real_runtime, tmp_path_factory):
    path = tmp_path_factory.mktemp("portraits") / "pair.png"
    write_picture(path, np.hstack([load_portrait("plain"), load_portrait("smiling")]))
    return avdemo.read_emotion(avdemo.load(path), runtime=real_runtime).people


def test_only_the_smiling_person_of_a_real_photo_is_confidently_happy(photo_people):
    assert [person.confident and person.label == "happiness" for person in photo_people] == [False, True]


@pytest.mark.xfail(strict=False, reason="In int8, the plain face has happiness 0.33 and neutral 0.26.")
def test_only_the_smiling_person_of_a_real_photo_is_happy(photo_people):
    assert [person.label == "happiness" for person in photo_people] == [False, True]
