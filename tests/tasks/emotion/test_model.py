from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from avdemo.tasks.emotion.calibration import select_threshold
from avdemo.tasks.emotion.composition import ScoredExample, VideoSampler, add_speaker_bias
from avdemo.tasks.emotion.dataset import LabeledItem
from avdemo.tasks.emotion.inputs import BASE_FEATURE_TYPES, FeatureType, Modality, ProbeScores
from avdemo.tasks.emotion.label_evaluation import compute_valence
from avdemo.tasks.emotion.labels import LABELS, NEUTRAL_INDEX, get_target_distribution
from avdemo.tasks.emotion.model import (
    Cten,
    EmotionConfig,
    EmotionModel,
    LocalAttention,
    Variant,
    find_key_segments,
)
from avdemo.tasks.emotion.scoring import add_expression_change
from avdemo.tasks.emotion.segments import compute_segment_edges
from avdemo.tasks.emotion.train import compute_erasing_loss
from avdemo.training.linear_models import fit_ridge
from avdemo.training.metrics import compute_accuracy, compute_ece

TYPE_COUNT = len(FeatureType)
FULL_CONFIG = EmotionConfig(feature_types=list(FeatureType))


@pytest.fixture(scope="module")
def network(runtime):
    """It has the shipped weights, since its shapes do not depend on the encoders."""
    return runtime.load_model(EmotionModel).get_network()


@pytest.fixture(scope="module")
def composed_batch():
    examples = [
        ScoredExample(
            LabeledItem(Path(label), get_target_distribution(label), Path("collection"), "actor", "train"),
            build_probe_scores([label] * 3, 0.1),
        )
        for label in ("anger", "fear", "neutral")
    ]
    return VideoSampler(examples).sample_batch(32, np.random.default_rng(0))


def build_probe_scores(labels, margin=0.6):
    """Return scores in which the face, scene and voice probes predict each second's label."""
    one_hot = F.one_hot(torch.tensor([LABELS.index(label) for label in labels]), 7)
    scores = margin * one_hot + (1 - margin) / 7
    presence = torch.tensor(
        [[float(feature_type in BASE_FEATURE_TYPES) for feature_type in FeatureType]] * len(labels)
    )
    return ProbeScores(scores[:, None].repeat(1, TYPE_COUNT, 1), presence, torch.ones(len(labels)))


@given(st.floats(0, 14_000), st.floats(0, 400))
def test_segments_cover_the_span_with_bounded_durations(start, duration):
    edges = compute_segment_edges(start, start + duration)
    durations = np.diff(edges)
    assert (edges[0], edges[-1]) == (start, start + duration)
    assert durations.max() <= 1.5 + 1e-6
    assert len(durations) == 1 or durations.min() >= 0.25 - 1e-6
    assert not (edges[1:-1] % 0.5).any()


@pytest.mark.parametrize("label", LABELS[:NEUTRAL_INDEX])
@pytest.mark.parametrize("modality", [Modality.visual, Modality.audio])
def test_either_modality_localizes_each_emotion_among_neutral_segments(network, label, modality):
    video = build_probe_scores(["neutral"] * 8 + [label] * 3 + ["neutral"] * 4)
    output = network.classify_video(video.keep_modalities(modality))
    assert 8 <= output.attention[0].sum(-1).argmax() < 11
    assert LABELS[output.logits.argmax()] == label


@given(st.integers(0, 2**31), st.integers(2, 40))
def test_erased_segments_and_absent_features_do_not_affect_the_output(network, seed, segment_count):
    torch.manual_seed(seed)
    segment_mask = (torch.rand(segment_count) < 0.5) | (torch.arange(segment_count) == 0)
    presence = torch.rand(segment_count, TYPE_COUNT) * (torch.rand(segment_count, TYPE_COUNT) < 0.7)
    video = ProbeScores(torch.rand(segment_count, TYPE_COUNT, 7), presence, torch.ones(segment_count))
    video = video.keep_segments(segment_mask)
    is_used = ((presence > 0) & segment_mask[:, None])[..., None]
    perturbed_video = video._replace(
        scores=video.scores.where(is_used, torch.rand(segment_count, TYPE_COUNT, 7))
    )
    output = network.classify_video(video)
    assert torch.allclose(output.logits, network.classify_video(perturbed_video).logits, atol=1e-4)
    assert not output.attention[0, ~segment_mask].any()


def test_an_uninformative_modality_does_not_dilute_the_other(network):
    video = build_probe_scores(["anger"] * 4)
    video.scores[:, Modality.visual.feature_indices] = 1 / 7
    anger_index = LABELS.index("anger")
    audio_probability = network.predict_probabilities(video.keep_modalities(Modality.audio))[anger_index]
    assert audio_probability > 0.7
    assert network.predict_probabilities(video)[anger_index] > audio_probability - 0.1


def test_either_modality_marks_key_segments_unless_its_attention_is_nearly_uniform():
    visual = [0, 0, 1.0, 0]
    uniform_audio = [0.5, 0.6, 0.5, 0.5]
    peaked_audio = [0, 0.5, 0, 0]
    attention = torch.tensor([[visual, uniform_audio], [visual, peaked_audio]]).mT
    assert find_key_segments(attention, torch.ones(2, 4)).int().tolist() == [[0, 0, 1, 0], [0, 1, 1, 0]]


def test_key_segments_are_the_top_of_the_range_and_uniform_attention_makes_all_key():
    attention = torch.tensor([[1.0, 2.0, 1.75, 1.6, 0.0], [1, 1, 1, 0, 0]])[..., None].repeat(1, 1, 2)
    durations = torch.tensor([[1, 1, 1, 1, 0], [1, 1, 1, 0, 0]])
    assert find_key_segments(attention, durations).int().tolist() == [[0, 1, 1, 0, 0], [1, 1, 1, 0, 0]]


def test_composed_videos_contain_their_labelled_excerpt(composed_batch):
    videos, targets = composed_batch
    has_target_label = videos.scores[:, :, 0].argmax(-1) == targets.argmax(1, keepdim=True)
    assert (has_target_label & (videos.durations > 0)).any(1).all()
    assert videos.durations.sum(1).max() > 12


def test_speaker_bias_changes_only_the_face_and_scene_scores_of_videos_with_a_voice(composed_batch):
    videos, _ = composed_batch
    is_changed = (add_speaker_bias(videos, np.random.default_rng(0)).scores != videos.scores).any(-1).any(1)
    has_voice = videos.presence[:, :, 2].any(1)
    assert is_changed.tolist() == [[is_voiced] * 2 + [False] * 4 for is_voiced in has_voice.tolist()]


@pytest.mark.parametrize("variant", Variant)
def test_every_variant_reduces_the_erasing_loss(composed_batch, variant):
    torch.manual_seed(0)
    network = Cten(FULL_CONFIG, variant)
    optimizer = torch.optim.Adam(network.parameters(), 0.02)
    losses = []
    for _ in range(10):
        optimizer.zero_grad()
        loss = compute_erasing_loss(network, *composed_batch)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < 0.7 * losses[0]


def test_training_a_frozen_network_changes_only_its_response_to_new_feature_types():
    torch.manual_seed(0)
    source = Cten(EmotionConfig())
    network = Cten(FULL_CONFIG)
    network.copy_parameters(source)
    network.freeze_parameters(source)
    base_video = build_probe_scores(["anger", "neutral", "fear"])
    full_video = base_video._replace(presence=torch.ones_like(base_video.presence))
    initial_probability = network.predict_probabilities(full_video)[0].item()
    network.predict_probabilities(full_video)[0].backward()
    torch.optim.SGD(network.parameters(), lr=0.1, maximize=True).step()
    assert network.predict_probabilities(full_video)[0] > initial_probability
    assert torch.allclose(network.predict_probabilities(base_video), source.predict_probabilities(base_video))


@pytest.mark.parametrize("index", [0, 9, 10, 24])
def test_attention_reads_exactly_the_segments_within_its_radius(index):
    torch.manual_seed(0)
    config = EmotionConfig()
    inputs = torch.randn(1, 25, config.hidden_dim, requires_grad=True)
    LocalAttention(config)(inputs, [(inputs, torch.ones(1, 25))])[0, index].sum().backward()
    expected = (torch.arange(25) - index).abs() <= config.attention_radius
    assert torch.equal(inputs.grad[0].any(1), expected)


def test_a_network_with_more_feature_types_starts_with_the_same_output():
    torch.manual_seed(0)
    source = Cten(EmotionConfig())
    for parameter in source.parameters():
        parameter.data.normal_(0, 0.2)
    network = Cten(FULL_CONFIG)
    network.copy_parameters(source)
    video = build_probe_scores(["neutral", "fear", "anger"])
    torch.testing.assert_close(network.classify_video(video), source.classify_video(video))


@given(st.integers(0, 2**31))
def test_the_expression_change_is_zero_at_rest_and_independent_of_a_constant_bias(seed):
    torch.manual_seed(seed)
    video = build_probe_scores(["neutral", "neutral", "happiness"])
    video.presence[:, FeatureType.motion.column] = 1
    biased_video = video._replace(scores=video.scores + torch.randn(len(LABELS)))
    change = add_expression_change(biased_video).scores[:, FeatureType.change.column] - 1 / len(LABELS)
    assert change[:2].abs().max() < 1e-5
    assert change[2].tolist() == pytest.approx([0, 0, 0, 0.6, 0, 0, -0.6], abs=1e-5)


@pytest.mark.parametrize(("rated_count", "expected"), [(0, 0.6), (40, 0.71)])
def test_the_threshold_reaches_the_target_precision_on_rated_speech_too(rated_count, expected):
    confidences = np.array([0.7] * 40 + [0.9] * 400)
    is_correct = np.arange(440) >= 20
    assert select_threshold(confidences, is_correct, np.arange(440) < rated_count) == expected


def test_metrics_equal_precomputed_values():
    probabilities = np.zeros((4, 7))
    probabilities[:, 0] = 0.95, 0.95, 0.65, 0.35
    probabilities[:, 3] = 1 - probabilities[:, 0]
    labels = np.array([0, 3, 0, 3])
    assert compute_accuracy(probabilities, labels) == 0.75
    assert compute_ece(probabilities, labels) == pytest.approx((2 * 0.45 + 2 * 0.35) / 4)
    assert compute_valence(probabilities)[0] == pytest.approx(-0.9)


@pytest.mark.parametrize("row_count", [5, 30])
def test_ridge_minimizes_the_weighted_error_in_the_dual_and_the_primal(row_count):
    torch.manual_seed(0)
    features = torch.randn(row_count, 12)
    targets = torch.randn(row_count, 2)
    weights = torch.rand(row_count)
    solution = fit_ridge(features, targets, weights, 0.1)
    gradient = features.T @ (weights[:, None] * (features @ solution - targets)) + 0.1 * 12 * solution
    assert gradient.abs().max() < 1e-4
