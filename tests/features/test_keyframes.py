import numpy as np
import pytest

import avdemo
from avdemo.features.base import concatenate_features
from avdemo.features.keyframes import load_keyframes
from avdemo.features.shots import detect_cuts
from avdemo.features.sparse_video import SparseVideoExtractor
from tests.fakes import CONCEPTS, draw_concepts
from tests.media_factories import make_video
from tests.scenes import EXAMPLES, make_montage

SHOTS = (("rocket", 7.3), ("dog", 1.2), ("horses", 11.5), ("man", 4))


@pytest.fixture(scope="module")
def montage_clip(tmp_path_factory):
    return avdemo.load(make_video(tmp_path_factory.mktemp("montage") / "a.mp4", make_montage(*SHOTS), 10))


@pytest.fixture(scope="module")
def sparse_features(montage_clip, runtime):
    return concatenate_features(list(runtime.features.iter_chunks(SparseVideoExtractor(), montage_clip)))


def test_cuts_are_exact_even_on_a_chunk_boundary(sparse_features):
    is_cut = detect_cuts(sparse_features.times, sparse_features.frame_differences)
    assert sparse_features.times[is_cut] == pytest.approx([7.3, 8.5, 20])


def test_every_shot_has_a_keyframe_with_a_thumbnail(sparse_features):
    assert np.histogram(sparse_features.keyframe_times, [0, 7.3, 8.5, 20, 24])[0].tolist() == [3, 1, 5, 2]
    assert sparse_features.thumbnails[0].startswith(b"\xff\xd8")


def test_cancelled_extraction_resumes_with_same_result(montage_clip, sparse_features, isolated_runtime):
    with pytest.raises(ZeroDivisionError):
        load_keyframes(isolated_runtime.features, montage_clip, False, lambda _: 1 / 0)
    batch_sizes = isolated_runtime.encoders.image.batch_sizes
    batch_sizes.clear()
    chunks = list(isolated_runtime.features.iter_chunks(SparseVideoExtractor(), montage_clip))
    resumed = concatenate_features(chunks)
    assert 0 < sum(batch_sizes) <= 2
    assert np.array_equal(resumed.frame_differences, sparse_features.frame_differences)
    assert np.allclose(resumed.keyframe_embeddings, sparse_features.keyframe_embeddings, atol=0.01)


@pytest.mark.parametrize("moving_side", [0, 1])
def test_motion_crop_shows_the_moving_object(runtime, tmp_path, moving_side):
    names = ["dog", "sheep"]
    frames = [draw_concepts(None, width=400, height=120) for _ in range(20)]
    for index, frame in enumerate(frames):
        for side, name in enumerate(names):
            top = 8 * (index % 7) if side == moving_side else 0
            frame[top : top + 60, 40 + 260 * side :][:, :60] = CONCEPTS[name].color
    keyframes = load_keyframes(
        runtime.features, avdemo.load(make_video(tmp_path / "a.mp4", frames, 10)), True
    )
    similarity = keyframes.crop_embeddings @ runtime.encoders.encode_visual_prompts(names).T
    assert similarity.argmax(1).tolist() == [moving_side] * 4


@pytest.mark.parametrize("order", [(False, True), (True, False)])
def test_keyframes_are_encoded_once_with_or_without_motion_crops(isolated_runtime, tmp_path, order):
    clip = avdemo.load(make_video(tmp_path / "dog.mp4", [draw_concepts("dog")] * 10, 10))
    sequences = [load_keyframes(isolated_runtime.features, clip, motion_crops) for motion_crops in order]
    assert tuple(len(sequence.crop_times) > 0 for sequence in sequences) == order
    assert isolated_runtime.encoders.image.batch_sizes == [1, 1]


def test_photo_is_rejected(runtime):
    with pytest.raises(avdemo.InputError, match="is a photo"):
        load_keyframes(runtime.features, avdemo.load(EXAMPLES / "cow.jpg"))
