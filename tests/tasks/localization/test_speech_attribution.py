from types import SimpleNamespace

import numpy as np
import pytest

from avdemo.features.active_speaker import SpeakerSegment
from avdemo.features.face_tracks import FaceSegment
from avdemo.models.face_detector import MEAN_FACE
from avdemo.models.sound_model import SPEECH_CLASS
from avdemo.tasks.localization.pipeline import LocalizationChunk
from avdemo.tasks.localization.sources import SourceSlots
from avdemo.tasks.localization.speakers import attribute_speech

FRAME_COUNT = 10
LEFT_CELL = (10, 10)
RIGHT_CELL = (10, 30)


def build_chunk(label=SPEECH_CLASS):
    """One source that heats LEFT_CELL and RIGHT_CELL, and less so the rest of the frame."""
    ones = np.ones(FRAME_COUNT, np.float32)
    maps = np.full((FRAME_COUNT, 20, 40), 0.55, np.float32)
    maps[:, *LEFT_CELL] = maps[:, *RIGHT_CELL] = 0.9
    values = dict.fromkeys(LocalizationChunk._fields)
    slots = SourceSlots.from_single_source(label, ones, ones)
    owners = np.zeros(maps.shape, np.uint8)
    return LocalizationChunk(**values)._replace(
        times=np.arange(FRAME_COUNT) / 25, maps=maps, slots=slots, owners=owners
    )


def build_tracker(*posteriors):
    """The people's faces are on LEFT_CELL and RIGHT_CELL."""
    segments = []
    for index, posterior in enumerate(map(np.array, posteriors)):
        faces = np.tile((0.25 + 0.5 * index, 0.5) + 0.3 * np.array(MEAN_FACE), (FRAME_COUNT, 1, 1))
        segments.append(SpeakerSegment(index, FaceSegment(0, faces, None, None), posterior, posterior))
    return SimpleNamespace(read_segments=lambda start, stop: segments)


def test_speech_moves_with_the_speaker():
    chunk = attribute_speech(build_chunk(), build_tracker([1] * 5 + [0] * 5, [0] * 5 + [1] * 5))
    assert chunk.slots.labels[:, 0].tolist() == ["person 1"] * 5 + ["person 2"] * 5
    assert (chunk.maps[:, *LEFT_CELL] > 0.5).tolist() == [True] * 5 + [False] * 5
    assert (chunk.maps[:, *RIGHT_CELL] > 0.5).tolist() == [False] * 5 + [True] * 5


def test_a_voice_over_heats_nobody():
    chunk = attribute_speech(build_chunk(), build_tracker([0.05] * FRAME_COUNT, [0] * FRAME_COUNT))
    assert chunk.maps.max() < 0.05
    assert chunk.presence == pytest.approx(0.05)
    assert chunk.slots.rank_labels() == [SPEECH_CLASS]


def test_speech_without_a_face_keeps_its_map():
    assert attribute_speech(build_chunk(), build_tracker()).maps == pytest.approx(build_chunk().maps)


@pytest.mark.parametrize(("posterior", "expected"), [(0, [False, True]), (1, [True, False])])
def test_an_untracked_person_keeps_their_heat_unless_a_tracked_one_speaks(posterior, expected):
    chunk = attribute_speech(build_chunk(), build_tracker([posterior] * FRAME_COUNT))
    assert [chunk.maps[0, *cell] > 0.5 for cell in (LEFT_CELL, RIGHT_CELL)] == expected
    assert chunk.presence == pytest.approx(1)


def test_other_sounds_need_no_face_tracks():
    chunk = build_chunk("dog")
    assert attribute_speech(chunk, tracker=None) is chunk
