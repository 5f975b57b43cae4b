import numpy as np
import pytest

import avdemo
from avdemo.progress import ignore_progress
from avdemo.tasks.grounding.audio_search import search_audio
from tests.media_factories import make_audio
from tests.moment_fixtures import AUDIO_RATE, synthesize_sounds
from tests.scenes import EXAMPLES


@pytest.fixture(scope="module")
def farm_clip(tmp_path_factory):
    samples = synthesize_sounds(("dog", 3), ("sheep", 3), (None, 3), ("dog", 2.9))
    return avdemo.load(make_audio(tmp_path_factory.mktemp("audio") / "farm.wav", samples, AUDIO_RATE))


def search_query(runtime, clip, query, progress=ignore_progress):
    classifier = runtime.load_sound_model()
    matcher = runtime.load_prompt_encoder().get_class_matcher(classifier.class_names)
    class_names = matcher.match_classifier_classes(query).classes
    return search_audio(runtime.features, clip, class_names, classifier, progress)


def get_spans(result):
    return np.array(sorted((moment.start, moment.end) for moment in result.moments))


def test_every_occurrence_is_trimmed_to_its_ends_at_any_gain(tmp_path, runtime):
    bark = synthesize_sounds(("dog", 1.8))
    samples = np.random.default_rng(0).normal(0, 1e-4, 14 * AUDIO_RATE)
    for start, gain in (2.3, 1), (9.1, 0.1):
        samples[round(start * AUDIO_RATE) :][: len(bark)] += gain * bark
    result = search_query(
        runtime, avdemo.load(make_audio(tmp_path / "a.wav", samples, AUDIO_RATE)), "barking"
    )
    assert get_spans(result) == pytest.approx(np.array([[2.3, 4.1], [9.1, 10.9]]), abs=0.15)
    assert {(moment.sense, moment.text) for moment in result.moments} == {("sound", "dog")}
    assert result.saliency.max() == result.moments[0].score >= result.moments[1].score >= 0.5


def test_query_finds_only_its_own_sound(farm_clip, runtime):
    spans = get_spans(search_query(runtime, farm_clip, "a sheep bleats"))
    assert spans == pytest.approx(np.array([[3, 6]]), abs=0.6)


def test_absent_sound_has_saliency_but_no_moments(farm_clip, runtime):
    result = search_query(runtime, farm_clip, "applause")
    assert result.moments == []
    assert len(result.times) == len(result.saliency) > 0


def test_another_sound_separates_two_moments(tmp_path, runtime):
    samples = synthesize_sounds(("dog", 3), ("piano", 3), ("dog", 3))
    result = search_query(runtime, avdemo.load(make_audio(tmp_path / "a.wav", samples, AUDIO_RATE)), "dog")
    first_span, second_span = get_spans(result)
    assert first_span[1] < 4.5 < second_span[0]


@pytest.mark.slow
def test_group_query_names_the_class_that_matched(real_runtime):
    result = search_query(real_runtime, avdemo.load(EXAMPLES / "cow.ogg"), "farm animals")
    assert [moment.text for moment in result.moments] == ["cow"]


@pytest.mark.parametrize(("start", "end"), [(9.9, 11.52), (10.49, 10.8), (10.1, 11.503)])
def test_result_lies_between_the_in_and_out_points(farm_clip, runtime, start, end):
    result = search_query(runtime, avdemo.load(farm_clip.path, start=start, end=end), "a dog barks")
    (moment,) = result.moments
    assert start <= moment.start < moment.end <= end
    assert start <= result.times[0] <= result.times[-1] <= end
    assert (np.diff(result.times) > 0).all()


@pytest.mark.parametrize(("seconds", "gain"), [(3, 0), (3, 4e-4), (0.02, 0)])
def test_inaudible_sound_has_zero_saliency(tmp_path, runtime, seconds, gain):
    samples = gain * synthesize_sounds(("rain", seconds))
    result = search_query(runtime, avdemo.load(make_audio(tmp_path / "a.wav", samples, AUDIO_RATE)), "rain")
    assert result.moments == []
    assert not result.saliency.any()


def test_visual_query_encodes_no_audio(farm_clip, isolated_runtime):
    result = search_query(isolated_runtime, farm_clip, "a man in a blue shirt")
    assert len(result.times) == 0
    assert isolated_runtime.encoders.audio.batch_sizes == []


def test_further_query_reads_no_audio_features(farm_clip, runtime, monkeypatch):
    search_query(runtime, farm_clip, "music")
    monkeypatch.setattr(runtime.features, "iter_chunks", None)
    assert len(search_query(runtime, farm_clip, "dog").moments) == 2


def test_cancelled_search_caches_no_partial_index(farm_clip, isolated_runtime):
    def cancel_search(fraction):
        raise InterruptedError

    with pytest.raises(InterruptedError):
        search_query(isolated_runtime, farm_clip, "dog", cancel_search)
    fractions = []
    assert len(search_query(isolated_runtime, farm_clip, "dog", fractions.append).moments) == 2
    assert fractions == pytest.approx([1 / 3, 2 / 3, 1])
