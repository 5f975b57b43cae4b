import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from avdemo.runtime import Runtime
from avdemo.settings import Settings
from avdemo.tasks.matching.lag_estimation import compute_lag_confidence, estimate_lag
from avdemo.tasks.matching.lag_scores import MIN_RELATIVE_OVERLAP, exclude_low_overlap, scale_by_overlap
from avdemo.tasks.matching.model import CorrespondenceConfig, CorrespondenceModel
from avdemo.tasks.matching.result import MIN_OFFSET_CONFIDENCE
from avdemo.tasks.matching.scoring import WindowScores
from avdemo.tasks.matching.speed_correlation import SPEED_CHANNEL, SpeedCorrelation
from avdemo.tasks.matching.sync_model import LAGS, MotionRegions, compute_log_ratios
from avdemo.tasks.matching.transitions import TRANSITION_TAPER_SECONDS, compute_pair_weights


@pytest.fixture(scope="module")
def model():
    """The shipped weights. Loading them needs no encoder."""
    return Runtime(Settings()).load_model(CorrespondenceModel)


def build_scores(windows, ablated_scale=1):
    """Each window maps lags to the heights of their peaks, which ablation multiplies by `ablated_scale`."""
    window_logits = [
        sum(height * np.exp(-(((LAGS - lag) / 0.12) ** 2)) for lag, height in peaks.items())
        for peaks in windows
    ]
    logits = torch.tensor(np.array(window_logits)).float()
    time_count = 24 * len(windows)
    return WindowScores(
        times=np.arange(time_count) / 2,
        audibility=np.ones(time_count),
        match_features=np.ones((time_count, 4)),
        source_logits=np.empty(0),
        lag_log_ratios=compute_log_ratios(logits, torch.eye(len(LAGS))).numpy(),
        ablated_log_ratios=compute_log_ratios(
            torch.tensor(ablated_scale) * logits, torch.eye(len(LAGS))
        ).numpy(),
    )


def compute_confidence(model, windows, ablated_scale=1):
    scores = build_scores(windows, ablated_scale)
    return compute_lag_confidence(scores, estimate_lag(scores, model), model)


def test_high_peaks_accumulate_across_windows(model):
    windows = [{1.2: 4}] * 4
    assert estimate_lag(build_scores(windows), model).seconds == pytest.approx(1.2, abs=0.01)
    assert compute_confidence(model, windows) > 0.95


def test_low_peaks_do_not_accumulate(model):
    assert compute_confidence(model, [{1.2: 1}] * 300) < 0.4


def test_competing_peak_counts_more_at_lag_zero(model):
    assert compute_confidence(model, [{1.2: 4, 0: 3.5}]) < 0.9 * compute_confidence(
        model, [{1.2: 4, -1.2: 3.5}]
    )


def test_lag_supported_by_one_event_is_not_confident(model):
    assert compute_confidence(model, [{1.2: 6}]) > MIN_OFFSET_CONFIDENCE
    assert compute_confidence(model, [{1.2: 6}], ablated_scale=0) < MIN_OFFSET_CONFIDENCE


def test_single_events_in_several_windows_confirm_each_other(model):
    assert compute_confidence(model, [{1.2: 6}] * 3, ablated_scale=0) > MIN_OFFSET_CONFIDENCE


def test_contradiction_counts_only_if_it_has_several_events(model):
    windows = [{1.2: 9}, {-1: 5}]
    assert compute_confidence(model, windows, ablated_scale=[[1], [0]]) > MIN_OFFSET_CONFIDENCE
    assert compute_confidence(model, windows) < MIN_OFFSET_CONFIDENCE


def test_one_high_peak_among_many_windows_is_not_confident(model):
    assert compute_confidence(model, [{1.2: 5}] + [{0: 0}] * 100) < MIN_OFFSET_CONFIDENCE


@given(st.lists(st.floats(0, 12), max_size=6))
def test_pairs_are_masked_near_cuts_and_across_them(cuts):
    cuts = np.sort(cuts)
    times = np.arange(0, 12, 0.2)
    weights = compute_pair_weights(np.column_stack([cuts, cuts]), times, LAGS)
    audio_times = (times + LAGS[:, None])[..., None]
    crosses_cut = ((times[:, None] <= cuts) != (audio_times <= cuts)).any(2)
    distances = np.abs(times[:, None] - cuts).min(1, initial=99)
    taper_start, taper_end = TRANSITION_TAPER_SECONDS
    assert not weights[crosses_cut | (distances <= taper_start)].any()
    assert np.all(weights[~crosses_cut & (distances >= taper_end)] == 1)


@given(st.integers(0, 1000), st.floats(1, 12), st.floats(-20, 20))
def test_lag_with_little_overlap_never_has_the_highest_score(seed, duration, mean_score):
    scores = mean_score + 5 * torch.randn(len(LAGS), generator=torch.Generator().manual_seed(seed))
    overlap = (duration - np.abs(LAGS)).clip(0)
    best_index = exclude_low_overlap(scores, overlap).argmax()
    assert overlap[best_index] >= MIN_RELATIVE_OVERLAP * duration - 1e-6


@pytest.mark.parametrize("mean_score", [-20, 20])
def test_scaling_favors_the_peak_with_more_overlap(mean_score):
    scores = mean_score + torch.tensor([0.0, 5, 0, 6])
    assert scale_by_overlap(scores, np.array([100, 100, 80, 60])).argmax() == 1


@pytest.mark.parametrize("position", [0, 17, 50])
def test_speed_correlation_peaks_where_loudness_follows_one_region(position):
    generator = torch.Generator().manual_seed(0)
    levels = torch.randn(4, 150, generator=generator)
    motion = torch.rand(20, 8, 100, generator=generator)
    motion[3, SPEED_CHANNEL] = levels[:, position : position + 100].mean(0)
    regions = MotionRegions(motion, torch.zeros(20, 4))
    correlation = SpeedCorrelation.from_signals(regions, levels.repeat_interleave(2, 1), torch.ones(150))
    assert correlation.score_positions((0, 0), torch.ones(1, 100)).argmax() == position


@given(st.integers(0, 1000), st.floats(0, 20))
def test_likelihood_ratios_have_a_mean_of_one(seed, scale):
    scores = scale * torch.randn(len(LAGS), generator=torch.Generator().manual_seed(seed))
    assert compute_log_ratios(scores, torch.eye(len(LAGS))).exp().mean().item() == pytest.approx(1, abs=1e-4)


def test_shipped_weights_have_a_lag_bias(model):
    assert model.config.lag_bias_seconds == -0.05


@pytest.mark.parametrize("header", [{}, {"training": {"timing": {"loss": -0.3}}}])
def test_other_format_1_weights_have_no_lag_bias(header):
    assert CorrespondenceConfig.from_format_1_header(header).lag_bias_seconds == 0


def test_lag_bias_is_saved_with_the_weights(model, tmp_path):
    runtime = Runtime(Settings())
    path = model.save(tmp_path / "avc.safetensors", runtime.encoders)
    assert runtime.load_model(CorrespondenceModel, path).config == model.config
