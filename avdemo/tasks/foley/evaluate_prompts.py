"""Evaluates whether contrasting prompts within a class change the audio in the expected direction."""

import tomllib
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.signal import resample_poly
from tqdm import tqdm

from avdemo.media.muxing import OUTPUT_SAMPLE_RATE
from avdemo.models.base import SAMPLE_RATE
from avdemo.ontology.classes import get_role
from avdemo.progress import ignore_progress
from avdemo.runtime import Runtime
from avdemo.tasks.foley.attributes import measure_attributes
from avdemo.tasks.foley.engine import AudioRequest, SoundEngine
from avdemo.tasks.foley.im2wav.engine import Im2WavEngine
from avdemo.tasks.foley.im2wav.model import Im2Wav
from avdemo.tasks.foley.im2wav.sampling import SamplingOptions
from avdemo.tasks.foley.loudness import detect_onsets, measure_loudness
from avdemo.tasks.foley.mixer import Excerpt, GainCurve, Layer, convert_to_index, mix_layers
from avdemo.tasks.foley.sample_engine import LibraryEngine
from avdemo.tasks.foley.sample_library import open_library
from avdemo.training.report import Baseline, Metric, MetricResult, ReportSection

SEEDS_PER_PROMPT = 3
TRACK_SECONDS = 4.0
TARGET_LUFS = -19.0
# A smaller difference is a failure: a semitone in octaves, 1 LU, and 0.1 onsets a second.
MIN_DIFFERENCES = {"pitch": 1 / 12, "level": 1.0, "tempo": 0.1}
BASELINE = Baseline(name="a random direction", value=0.5)


class PromptPair(NamedTuple):
    sound_class: str
    attribute: str  # a key of MIN_DIFFERENCES
    higher_prompt: str
    lower_prompt: str


def load_prompt_pairs(split: str) -> list[PromptPair]:
    rows = tomllib.loads(Path(__file__).with_name("prompt_pairs.toml").read_text("utf-8"))[split]
    return [PromptPair(*row) for row in rows]


def evaluate_prompts(model: Im2Wav, split: str, runtime: Runtime) -> ReportSection:
    """Each engine gets the pairs of its classes."""
    engines: dict[str, SoundEngine] = {
        "library": LibraryEngine(open_library(None, runtime), runtime),
        "im2wav": Im2WavEngine(model, SamplingOptions(), runtime),
    }
    results = []
    for method, engine in engines.items():
        pairs = [pair for pair in load_prompt_pairs(split) if pair.sound_class in engine.supported_classes]
        is_correct = []
        for pair in tqdm(pairs, f"Prompts, {method}", disable=None):
            difference = _measure_prompt(engine, pair, pair.higher_prompt)
            difference -= _measure_prompt(engine, pair, pair.lower_prompt)
            is_correct.append(difference >= MIN_DIFFERENCES[pair.attribute])
        for subset in "", *MIN_DIFFERENCES:
            if indices := [index for index, pair in enumerate(pairs) if subset in ("", pair.attribute)]:
                results.append(
                    MetricResult(
                        metric=Metric.pairwise_accuracy,
                        value=float(np.take(is_correct, indices).mean()),
                        sample_size=len(indices),
                        baseline=BASELINE,
                        method=method,
                        subset=subset,
                    )
                )
    title = f"Contrasting prompts whose audio differs as expected, in the mean of {SEEDS_PER_PROMPT} seeds"
    return ReportSection(key="prompts", title=title, results=results)


def _measure_prompt(engine: SoundEngine, pair: PromptPair, description: str) -> float:
    values = []
    for seed in range(SEEDS_PER_PROMPT):
        request = AudioRequest(
            sound_class=pair.sound_class,
            role=get_role(pair.sound_class),
            duration=TRACK_SECONDS,
            seed=seed,
            target_lufs=TARGET_LUFS,
            description=description,
        )
        values.append(
            _measure_attribute(_mix_excerpts(engine.render_cue(request, ignore_progress)), pair.attribute)
        )
    return float(np.mean(values))


def _mix_excerpts(excerpts: list[Excerpt]) -> np.ndarray:
    """Return mono audio, after the mixer's limiter."""
    layer = Layer(excerpts, 0.0, GainCurve(times=np.zeros(1), gain=np.ones(1), pan=np.zeros(1)))
    return np.concatenate(list(mix_layers([layer], convert_to_index(TRACK_SECONDS))), 1).mean(0)


def _measure_attribute(samples: np.ndarray, attribute: str) -> float:
    if attribute == "pitch":
        return measure_attributes(resample_poly(samples, SAMPLE_RATE, OUTPUT_SAMPLE_RATE)).pitch
    return measure_loudness(samples) if attribute == "level" else len(detect_onsets(samples)) / TRACK_SECONDS
