from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import avdemo
from avdemo.features.audio import FrameAlignedAudioExtractor, compute_band_levels
from avdemo.features.base import get_analysis_rate
from avdemo.features.context_windows import iter_context_windows
from avdemo.features.dense_video import DenseVideoExtractor
from tests.fakes import synthesize_concept
from tests.media_factories import make_video, synthesize_tone
from tests.scenes import make_texture


@pytest.fixture(scope="module")
def panning_video(tmp_path_factory):
    world = make_texture(500, 96)
    frames = (np.ascontiguousarray(world[:, index : index + 160]) for index in range(225))
    path = tmp_path_factory.mktemp("pan") / "pan.mp4"
    return make_video(path, frames, sound=synthesize_concept("dog", 9), rate=48000)


@settings(max_examples=12)
@given(st.floats(0, 8.99) | st.sampled_from([3.99, 4.0, 7.999]), st.floats(1e-6, 0.1) | st.floats(0.1, 5))
def test_chunks_cover_any_span_once(panning_video, runtime, start, duration):
    clip = avdemo.load(panning_video, start=start, end=start + duration)
    video_chunks = list(runtime.features.iter_chunks(DenseVideoExtractor(), clip))
    audio_chunks = list(runtime.features.iter_chunks(FrameAlignedAudioExtractor(), clip))
    assert np.array_equal(np.concatenate([video.times for video in video_chunks]), clip.get_frame_times())
    for video, audio in zip(video_chunks, audio_chunks, strict=True):
        assert video.is_keyframe[0]
        assert len(video.patches) == video.is_keyframe.sum()
        assert len(audio.embeddings) == len(audio.window_times) > 0
        assert audio.level_times[0] - 0.05 < video.times[0]
        assert video.times[-1] < audio.level_times[-1] + 0.05


@pytest.mark.parametrize(
    ("center_chunk_count", "expected_spans"), [(1, [(0, 8), (0, 9), (4, 9)]), (2, [(0, 9), (4, 9)])]
)
def test_context_windows_add_one_chunk_on_each_side(
    panning_video, runtime, center_chunk_count, expected_spans
):
    clip = avdemo.load(panning_video)
    windows = list(iter_context_windows(runtime.features, clip, center_chunk_count))
    assert [tuple(window.video.times[[0, -1]].round()) for window in windows] == expected_spans
    center_times = [window.video.times[window.center_frames] for window in windows]
    assert np.array_equal(np.concatenate(center_times), clip.get_frame_times())


@given(st.floats(1, 240))
def test_analysis_rate_is_an_integer_ratio_of_the_frame_rate(panning_video, fps):
    rate = get_analysis_rate(replace(avdemo.load(panning_video), fps=fps))
    ratio = max(rate / fps, fps / rate)
    assert 5 - 1e-9 <= rate <= 31 + 1e-9
    assert ratio == pytest.approx(round(ratio))


def test_band_levels_are_dbfs():
    levels = compute_band_levels(synthesize_tone(1, 1000, 16000, level=0.1))[10:-10]
    assert 10 * np.log10((10 ** (levels / 10)).sum(1)) == pytest.approx(-23.0, abs=0.1)
