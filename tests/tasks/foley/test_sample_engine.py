from itertools import pairwise

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from avdemo.ontology.classes import get_role
from avdemo.progress import ignore_progress
from avdemo.tasks.foley.engine import AudioRequest
from avdemo.tasks.foley.mixer import GainCurve, Layer, mix_layers
from avdemo.tasks.foley.sample_engine import LibraryEngine
from avdemo.tasks.foley.sample_library import open_library

SAMPLE_RATE = 48000
CONTINUOUS_CLASSES = ["rain", "bee", "flute"]
END_TIMES = st.floats(0.02, 40)
SEEDS = st.integers(0, 99)


def arrange_source(runtime, sound_class, end, seed, impact_times=()):
    request = AudioRequest(
        sound_class=sound_class,
        role=get_role(sound_class),
        duration=end,
        seed=seed,
        target_lufs=-20,
        impact_times=np.array(impact_times),
        impact_strengths=np.ones(len(impact_times)),
    )
    return LibraryEngine(open_library(None, runtime), runtime).render_cue(request, ignore_progress)


@given(st.sampled_from([*CONTINUOUS_CLASSES, "dog", "hammer"]), END_TIMES, SEEDS)
def test_excerpts_stay_within_the_span_of_their_source(runtime, sound_class, end, seed):
    impact_times = np.arange(0, end, 0.7) if sound_class == "hammer" and seed % 2 else ()
    excerpts = arrange_source(runtime, sound_class, end, seed, impact_times)
    assert excerpts
    assert all(0 <= excerpt.start < excerpt.end <= end for excerpt in excerpts)


@given(st.sampled_from(CONTINUOUS_CLASSES), END_TIMES, SEEDS)
def test_excerpts_of_a_continuous_source_cover_its_span(runtime, sound_class, end, seed):
    excerpts = arrange_source(runtime, sound_class, end, seed)
    assert (excerpts[0].start, excerpts[-1].end) == (0, end)
    assert all(next_excerpt.start < excerpt.end for excerpt, next_excerpt in pairwise(excerpts))


def test_long_ambience_has_no_level_dips_or_loops(runtime):
    curve = GainCurve(times=np.zeros(1), gain=np.ones(1), pan=np.zeros(1))
    blocks = mix_layers([Layer(arrange_source(runtime, "rain", end=72, seed=0), 0, curve)], 72 * SAMPLE_RATE)
    samples = np.concatenate([block.mean(0) for block in blocks])[3 * SAMPLE_RATE : -SAMPLE_RATE]
    levels = samples.reshape(-1, SAMPLE_RATE // 2).std(1)
    assert levels.min() > 0.5 * np.median(levels)
    autocorrelation = np.fft.irfft(np.abs(np.fft.rfft(samples, 2 * len(samples))) ** 2)[: len(samples)]
    assert autocorrelation[SAMPLE_RATE:].max() < 0.3 * autocorrelation[0]
