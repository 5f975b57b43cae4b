import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from avdemo.features.face_tracks import FaceChunk, FaceSegment
from avdemo.features.person_linking import PersonLinker
from avdemo.models.face_detector import MEAN_FACE


def build_segment(start, stop, x, appearance_degrees):
    faces = np.tile((x, 0.5) + 0.2 * np.array(MEAN_FACE), (stop - start, 1, 1))
    angle = np.radians(appearance_degrees)
    return FaceSegment(start, faces, np.zeros((stop - start, 1)), np.array([np.cos(angle), np.sin(angle)]))


def link_segments(segments, cut_indices=()):
    chunk = FaceChunk(range(100), segments, np.array(cut_indices, int))
    return PersonLinker(identity_threshold=0.8, aspect_ratio=1).link_chunk(chunk)


def test_appearance_identifies_people_across_cuts():
    segments = [build_segment(0, 30, 0.5, 0), build_segment(30, 60, 0.5, 90), build_segment(60, 90, 0.2, 10)]
    assert link_segments(segments, [30, 60]) == [0, 1, 0]


def test_position_identifies_a_person_after_a_head_turn():
    assert link_segments([build_segment(0, 30, 0.5, 0), build_segment(50, 90, 0.52, 55)]) == [0, 0]


def test_identical_twins_keep_their_sides_across_chunks():
    linker = PersonLinker(identity_threshold=0.8, aspect_ratio=1)
    first = [build_segment(0, 100, 0.2, 0), build_segment(0, 100, 0.8, 0)]
    second = [build_segment(100, 200, 0.8, 0), build_segment(100, 200, 0.2, 0)]
    assert linker.link_chunk(FaceChunk(range(100), first, np.empty(0))) == [0, 1]
    assert linker.link_chunk(FaceChunk(range(100, 200), second, np.empty(0))) == [1, 0]


@given(
    st.lists(st.tuples(st.integers(0, 70), st.integers(1, 30), st.floats(0, 1), st.floats(0, 90)), max_size=8)
)
def test_a_person_has_at_most_one_face_in_a_frame(specs):
    segments = [build_segment(start, start + length, x, degrees) for start, length, x, degrees in specs]
    people = link_segments(segments)
    pairs = [
        (person, index)
        for person, segment in zip(people, segments, strict=True)
        for index in segment.frame_range
    ]
    assert len(pairs) == len(set(pairs))
