"""Offsets, drift, jumps and dubbing, from synthetic embeddings with a known answer."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter1d, map_coordinates

import avdemo
from avdemo.features.face_tracks import FaceChunk, FaceSegment
from avdemo.features.speech_embeddings import SpeechEmbeddings
from avdemo.models.lip_sync import LipSyncConfig
from avdemo.tasks.matching.dubbing import measure_lip_agreement
from avdemo.tasks.matching.event_evidence import select_event_evidence
from avdemo.tasks.matching.lip_scores import score_lips
from avdemo.tasks.matching.offset_estimation import MIN_OFFSET_CONFIDENCE, EventEvidence, estimate_offset
from avdemo.tasks.matching.sync_model import LAGS
from tests.scenes import EXAMPLES

RATE = 25
DIM = 8
MARGIN_FRAMES = 15 * RATE


def sample_embeddings(frame_count, rng):
    values = gaussian_filter1d(rng.normal(size=(frame_count, DIM)), 1.2, axis=0)
    return values / np.linalg.norm(values, axis=1, keepdims=True)


def build_scores(seconds, get_offset, seed=0, is_speaking=lambda times: times >= 0, fps=25.0, listeners=0):
    """Return a clip and its scores. The mouth is a noisy copy of the speech where `is_speaking`."""
    rng = np.random.default_rng(seed)
    clip = replace(avdemo.load(EXAMPLES / "talker.mp4"), end=seconds, source_duration=seconds, fps=fps)
    frames = np.arange(seconds * RATE)
    speech = sample_embeddings(len(frames) + 2 * MARGIN_FRAMES, rng)
    positions = MARGIN_FRAMES + frames + RATE * get_offset(frames / RATE)
    spoken = np.stack([map_coordinates(column, [positions]) for column in speech.T], 1)
    mouths = [0.6 * spoken * is_speaking(frames / RATE)[:, None] + 0.8 * sample_embeddings(len(frames), rng)]
    mouths += [sample_embeddings(len(frames), rng) for _ in range(listeners)]
    segments = [FaceSegment(0, np.zeros((len(frames), 7, 2)), mouth, np.zeros(1)) for mouth in mouths]
    audio = SpeechEmbeddings(frames, speech[MARGIN_FRAMES:-MARGIN_FRAMES], np.zeros(len(frames)))
    return clip, score_lips(
        clip, [FaceChunk(range(len(frames)), segments, np.zeros(0))], audio, LipSyncConfig()
    )


def build_events(seconds, confidence):
    posterior = confidence * (np.abs(LAGS - seconds) < 0.02)
    return EventEvidence(seconds, confidence, posterior, np.array([0, 12]), np.zeros((1, len(LAGS))))


def is_never_speaking(times):
    return times < 0


@settings(max_examples=10)
@given(st.floats(-9.8, 9.8), st.integers(0, 2))
def test_constant_offset_is_found_within_half_a_frame(offset, listeners):
    estimate = estimate_offset(*build_scores(24, lambda _: offset, listeners=listeners), None)
    assert estimate.seconds == pytest.approx(offset, abs=0.02)
    assert estimate.confidence > MIN_OFFSET_CONFIDENCE
    assert estimate.segments == ()


def test_age_of_frames_at_a_low_frame_rate_is_compensated():
    clip, lips = build_scores(12, lambda times: np.floor(times * 8 + 1e-6) / 8 - times, fps=8.0)
    assert estimate_offset(clip, lips, None).seconds == pytest.approx(0, abs=0.02)


@pytest.mark.parametrize(("seconds", "drift"), [(200, 0.001), (200, -0.001), (60, 0.0417)])
def test_drift_is_followed_within_a_frame(seconds, drift):
    estimate = estimate_offset(*build_scores(seconds, lambda times: 0.3 + drift * times), None)
    times = np.arange(seconds + 1)
    assert estimate.drift == pytest.approx(drift, rel=0.15)
    assert estimate.get_offsets(times) == pytest.approx(0.3 + drift * times, abs=0.04)


@pytest.mark.parametrize("drift", [0, 0.002])
def test_jumps_are_located(drift):
    scores = build_scores(150, lambda times: drift * times + 1.5 * (times > 40) - 0.3 * (times > 100))
    estimate = estimate_offset(*scores, None)
    first, second, third = estimate.segments
    assert [first.start, second.start, third.start, third.end] == pytest.approx([0, 40, 100, 150], abs=1)
    assert second.start_offset - first.end_offset == pytest.approx(1.5, abs=0.04)
    assert third.start_offset - second.end_offset == pytest.approx(-0.3, abs=0.04)
    assert estimate.drift == pytest.approx(drift, abs=3e-4)


@pytest.mark.parametrize(("seconds", "expected_drift"), [(8, None), (20, None), (150, 0)])
def test_drift_is_zero_only_if_the_clip_is_long_enough_to_rule_it_out(seconds, expected_drift):
    assert estimate_offset(*build_scores(seconds, lambda _: 0.5), None).drift == expected_drift


def test_dubbed_span_is_marked_and_is_not_a_jump():
    clip, lips = build_scores(90, lambda _: 0.2, is_speaking=lambda times: np.abs(times - 45) > 15)
    estimate = estimate_offset(clip, lips, None)
    logits = measure_lip_agreement(lips, np.ones(90), estimate).adjust_logits(lips.times, np.full(90, 2.0))
    assert estimate.segments == ()
    assert np.mean(logits[33:57] < 0) > 0.6
    assert logits[:27].min() > 0


@pytest.mark.parametrize("seconds", [8, 40])
def test_dubbed_face_has_no_offset_and_a_low_probability(seconds):
    probabilities = []
    for seed in range(7):
        clip, lips = build_scores(seconds, lambda _: 0, seed, is_never_speaking)
        estimate = estimate_offset(clip, lips, None)
        assert estimate.confidence < MIN_OFFSET_CONFIDENCE
        assert estimate.drift is None
        probabilities.append(measure_lip_agreement(lips, np.ones(seconds), estimate).probability)
    assert np.median(probabilities) < 0.1


@pytest.mark.parametrize(("speech_seconds", "is_answered"), [(40, False), (2, True)])
def test_events_are_doubted_if_a_face_is_dubbed_for_most_of_the_clip(speech_seconds, is_answered):
    clip, lips = build_scores(40, lambda _: 0, is_speaking=is_never_speaking)
    estimate = estimate_offset(clip, lips, build_events(1.2, 0.9))
    agreement = measure_lip_agreement(lips, lips.times < speech_seconds, estimate)
    assert estimate.confidence >= MIN_OFFSET_CONFIDENCE
    assert (agreement.adjust_estimate(estimate).confidence >= MIN_OFFSET_CONFIDENCE) == is_answered


def test_face_is_not_judged_without_speech():
    clip, lips = build_scores(8, lambda _: 0, is_speaking=is_never_speaking)
    assert measure_lip_agreement(lips, np.zeros(8), estimate_offset(clip, lips, None)) is None


@pytest.mark.parametrize("confidence", [0.1, 0.7, 0.95])
def test_events_decide_if_the_lips_have_no_evidence(confidence):
    clip, lips = build_scores(8, lambda _: 0)
    estimate = estimate_offset(
        clip, lips._replace(log_ratios=0 * lips.log_ratios), build_events(1.2, confidence)
    )
    assert (estimate.seconds, estimate.confidence, estimate.cue) == (1.2, pytest.approx(confidence), "events")


@pytest.mark.parametrize("event_seconds", [0.6, -1.2])
def test_clear_lips_refine_or_overrule_the_events(event_seconds):
    estimate = estimate_offset(*build_scores(12, lambda _: 0.5), build_events(event_seconds, 0.99))
    assert estimate.seconds == pytest.approx(0.5, abs=0.02)
    assert estimate.cue == "lips"


@pytest.mark.parametrize(
    ("near_confidence", "distant_confidences", "expected_offset"),
    [
        (0.9, [0.3, 0.2], 0.2),
        (0.85, [1.0, 0.3], -3.6),  # the near peak is a coincidence
        (1.0, [1.0, 1.0], 0.2),  # looped content
        (0.98, [1.0, 0.1], None),
        (0.1, [1.0, 1.0], None),
        (0.1, [0.95, 0.1], None),
    ],
)
def test_near_and_distant_events_compete(near_confidence, distant_confidences, expected_offset):
    distant = list(map(build_events, [-3.6, 4.0], distant_confidences))
    events = select_event_evidence(build_events(0.2, near_confidence), distant)
    assert (events.seconds if events.confidence >= MIN_OFFSET_CONFIDENCE else None) == expected_offset
