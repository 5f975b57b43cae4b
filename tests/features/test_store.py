import shutil
from dataclasses import asdict, replace

import numpy as np
import pytest

import avdemo
from avdemo.features.audio import AudioExtractor
from avdemo.features.base import FeatureKey
from avdemo.features.clip_embedding import ClipEmbeddingExtractor
from avdemo.features.dense_video import DenseVideoExtractor
from avdemo.features.sparse_video import MotionCropExtractor
from avdemo.models.base import EncoderRole
from tests.fakes import create_fake_runtime, draw_concepts, synthesize_concept
from tests.media_factories import make_video
from tests.scenes import make_texture

EXTRACTORS = (DenseVideoExtractor(), AudioExtractor())


@pytest.fixture(scope="module")
def panning_video(tmp_path_factory):
    """17 s, so five chunks."""
    world = make_texture(400, 64)
    frames = (np.ascontiguousarray(world[:, index : index + 96]) for index in range(170))
    path = tmp_path_factory.mktemp("pan") / "pan.mov"
    noise = np.random.default_rng(0).normal(0, 0.01, 17 * 48000)  # keeps every band above rounding error
    return make_video(
        path, frames, 10, sound=synthesize_concept("dog", 17) + noise, rate=48000, sound_codec="pcm_s16le"
    )


def extract_all(runtime, path):
    clip = avdemo.load(path)
    return [chunk for extractor in EXTRACTORS for chunk in runtime.features.iter_chunks(extractor, clip)]


def count_encoder_calls(runtime):
    return len(runtime.encoders.image.batch_sizes) + len(runtime.encoders.audio.batch_sizes)


def assert_chunks_close(actual_chunks, expected_chunks):
    for actual, expected in zip(actual_chunks, expected_chunks, strict=True):
        for name, array in asdict(expected).items():
            assert np.abs(array.astype("f4") - getattr(actual, name)).mean() < 0.02, name


def test_features_are_cached_by_content_not_by_name(panning_video, isolated_runtime, tmp_path):
    extract_all(isolated_runtime, panning_video)
    call_count = count_encoder_calls(isolated_runtime)
    extract_all(isolated_runtime, shutil.copy(panning_video, tmp_path / "other name.mp4"))
    assert count_encoder_calls(isolated_runtime) == call_count


@pytest.mark.parametrize("attribute", ["spec", "precision"])
def test_cache_key_depends_on_encoder(panning_video, isolated_runtime, attribute):
    clip = avdemo.load(panning_video)
    next(isolated_runtime.features.iter_chunks(DenseVideoExtractor(), clip))
    assert isolated_runtime.features.has_first_chunk(DenseVideoExtractor(), clip)
    encoder = isolated_runtime.encoders.image
    changes = {"spec": replace(encoder.spec, revision="newer"), "precision": "int8"}
    setattr(encoder, attribute, changes[attribute])
    assert not isolated_runtime.features.has_first_chunk(DenseVideoExtractor(), clip)


def test_cache_key_depends_on_extractor_fields(panning_video, isolated_runtime):
    clip = avdemo.load(panning_video)
    next(isolated_runtime.features.iter_chunks(MotionCropExtractor(stride=2), clip))
    assert not isolated_runtime.features.has_first_chunk(MotionCropExtractor(stride=1), clip)


def test_partly_cached_clip_gives_same_features(panning_video, runtime, isolated_runtime):
    middle = avdemo.load(panning_video, start=4, end=14)  # its chunk from 8 s to 12 s is the whole clip's too
    for extractor in EXTRACTORS:
        list(isolated_runtime.features.iter_chunks(extractor, middle))
    isolated_runtime.encoders.image.batch_sizes.clear()
    assert_chunks_close(extract_all(isolated_runtime, panning_video), extract_all(runtime, panning_video))
    assert len(isolated_runtime.encoders.image.batch_sizes) == 4


def test_chunks_after_the_first_share_a_batch(panning_video, runtime, isolated_runtime):
    isolated_runtime.features.batch_size = 64
    chunks = extract_all(isolated_runtime, panning_video)
    keyframe_counts = [chunk.is_keyframe.sum() for chunk in chunks[:5]]
    assert isolated_runtime.encoders.image.batch_sizes == [keyframe_counts[0], sum(keyframe_counts[1:])]
    assert_chunks_close(chunks, extract_all(runtime, panning_video))


@pytest.mark.parametrize("decoder_count", [2, 8])
def test_parallel_decoders_give_the_features_of_one(panning_video, runtime, isolated_runtime, decoder_count):
    isolated_runtime.features.decoder_count = decoder_count
    assert_chunks_close(extract_all(isolated_runtime, panning_video), extract_all(runtime, panning_video))


def test_precomputed_features_serve_another_precision(
    panning_video, runtime, fake_weights_directory, tmp_path
):
    with runtime.features.cache.record_keys() as keys:
        expected_chunks = extract_all(runtime, panning_video)
    runtime.features.cache.copy_as_precomputed(keys, tmp_path)
    fakes = create_fake_runtime(tmp_path / "cache", fake_weights_directory)
    fakes.encoders.image.precision = fakes.encoders.audio.precision = "another"
    server_runtime = avdemo.Runtime(
        replace(fakes.settings, precomputed_directory=tmp_path),
        image_encoder=fakes.encoders.image,
        audio_encoder=fakes.encoders.audio,
    )
    assert_chunks_close(extract_all(server_runtime, panning_video), expected_chunks)
    assert count_encoder_calls(server_runtime) == 0


def test_clips_share_a_batch_and_errors_keep_their_index(isolated_runtime, tmp_path):
    names = ["dog", "sheep", "horse", "rain"]
    clips = [avdemo.load(make_video(tmp_path / f"{name}.mp4", [draw_concepts(name)] * 3)) for name in names]
    error = avdemo.InputError("unreadable")
    isolated_runtime.features.batch_size = 64
    results = list(
        isolated_runtime.features.extract_many(ClipEmbeddingExtractor(), [*clips[:2], error, *clips[2:]])
    )
    assert results.pop(2) is error
    assert isolated_runtime.encoders.image.batch_sizes == [1, 3]
    similarity = (
        np.concatenate([result.frames for result in results])
        @ isolated_runtime.encoders.encode_visual_prompts(names).T
    )
    assert similarity.argmax(1).tolist() == [0, 1, 2, 3]


def test_exported_entries_fill_another_store(panning_video, runtime, isolated_runtime):
    clip = avdemo.load(panning_video)
    isolated_runtime.features.import_entries(runtime.features.export_entries(ClipEmbeddingExtractor(), clip))
    isolated_runtime.features.extract_single(ClipEmbeddingExtractor(), clip)
    assert count_encoder_calls(isolated_runtime) == 0


def test_get_or_compute_computes_once_for_each_key(isolated_runtime):
    def get_value(parameter, value):
        key = FeatureKey("test", 1, (EncoderRole.image,), (parameter,))
        return isolated_runtime.features.get_or_compute_array(key, lambda: np.array(value)).item()

    assert [get_value("a", 1), get_value("a", 2), get_value("b", 3)] == [1, 1, 3]
