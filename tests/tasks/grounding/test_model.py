import re

import numpy as np
import pytest
import torch

from avdemo.models.uboco import EventEncoder
from avdemo.tasks.grounding.dataset import ExampleBuilder
from avdemo.tasks.grounding.layers import convert_to_start_end
from avdemo.tasks.grounding.losses import compute_generalized_iou, compute_grounding_loss
from avdemo.tasks.grounding.model import (
    CURRENT_ARCHITECTURE,
    Eatr,
    GroundingBatch,
    GroundingConfig,
    GroundingOutput,
    MomentDetr,
)
from avdemo.tasks.grounding.window_features import STEP_COUNT, find_pseudo_events, get_step_centers
from avdemo.training.moment_dataset import MomentQuery

CONFIG = GroundingConfig(sentence_dim=24, **CURRENT_ARCHITECTURE)
STEP_CENTERS = get_step_centers(CONFIG.step_count)
QUERY = MomentQuery("a person puts a book on a shelf.", np.array([[6.0, 14.0]]), 30.0, None, "train")
TARGET_SPANS = np.array([[0.1, 0.3], [0.6, 0.9]])
# Softmax is invariant to a bias on the keys, or in slot attention on the queries. Attention to the single
# sentence vector ignores its query and key. Moment-DETR's first decoder layer attends over all-zero content.
EXPECTED_ZERO_GRADIENTS = {
    Eatr: r"attention(\.\d)?\.key\.bias|sentence_attention\.(query|key)|reasoning\.query\.0\.bias",
    MomentDetr: r"attention(\.\d)?\.key\.bias|decoder\.0\.attention\.(query|key|value\.weight)",
}


@pytest.fixture(scope="module")
def examples(runtime):
    return synthesize_examples(runtime, CONFIG)


def synthesize_examples(runtime, config):
    builder = ExampleBuilder(runtime.encoders.image, runtime.load_model(EventEncoder), config)
    rng = np.random.default_rng(0)
    return [builder.synthesize_example(QUERY, rng) for _ in range(4)]


def build_batch(examples, sentence_dim, token_counts=(3, 20, 5, 5)):
    tokens = [np.random.default_rng(count).normal(size=(count, sentence_dim)) for count in token_counts]
    return GroundingBatch.from_examples(
        [example.features for example in examples], tokens[: len(examples)], CONFIG.query_count
    )


def build_perfect_output():
    """Queries 7 and 2 predict TARGET_SPANS, and the others nothing."""
    spans = torch.full((1, 1, CONFIG.query_count, 2), 0.02)
    spans[0, 0, [7, 2]] = torch.tensor([[0.2, 0.2], [0.75, 0.3]])
    logits = torch.full((1, 1, CONFIG.query_count), -20.0)
    logits[0, 0, [7, 2]] = 20
    is_inside = ((TARGET_SPANS[:, :1] <= STEP_CENTERS) & (TARGET_SPANS[:, 1:] > STEP_CENTERS)).any(0)
    return GroundingOutput(spans, logits, torch.tensor(is_inside[None]).float(), spans[0])


def test_generalized_iou_subtracts_the_empty_fraction_of_the_hull():
    spans = torch.tensor([[0, 4], [0, 1], [2, 3.0]])
    other_spans = torch.tensor([[2, 6], [3, 4], [2, 3.0]])
    assert compute_generalized_iou(spans, other_spans).tolist() == pytest.approx([1 / 3, -0.5, 1])


def test_window_without_edges_is_one_pseudo_event():
    assert find_pseudo_events(np.zeros(STEP_COUNT), 10).tolist() == [[0, 1]]


def test_pseudo_events_lie_between_the_peaks():
    edge_strengths = np.zeros(STEP_COUNT)
    edge_strengths[[11, 12, 35]] = [0.4, 1, 0.7]
    expected = np.array([[0, 12.5], [12.5, 35.5], [35.5, 48]]) / STEP_COUNT
    assert find_pseudo_events(edge_strengths, 10) == pytest.approx(expected)


def test_pseudo_events_are_limited_in_number():
    assert len(find_pseudo_events(np.arange(STEP_COUNT) % 2.0, 10)) == 10


def test_loss_is_zero_for_correct_spans_in_any_order():
    assert compute_grounding_loss(build_perfect_output(), [TARGET_SPANS], [TARGET_SPANS]) < 1e-4


def test_loss_penalizes_anchors_that_miss_the_events():
    assert compute_grounding_loss(build_perfect_output(), [TARGET_SPANS], [TARGET_SPANS + 0.05]) > 1


def test_loss_penalizes_spans_in_an_example_without_targets():
    assert compute_grounding_loss(build_perfect_output()._replace(anchors=None), [TARGET_SPANS[:0]], []) > 1


@pytest.mark.parametrize("model_class", [Eatr, MomentDetr])
def test_untrained_model_gives_the_zero_shot_saliency(examples, model_class):
    batch = build_batch(examples, CONFIG.sentence_dim)
    assert torch.allclose(model_class(CONFIG)(batch).saliency * 10, batch.zero_shot_saliency)


@pytest.mark.parametrize("model_class", [Eatr, MomentDetr])
def test_every_effective_parameter_gets_a_nonzero_gradient(examples, model_class):
    torch.manual_seed(0)
    model = model_class(CONFIG).double()  # so that rounding error cannot pass for a gradient
    batch = build_batch(examples, CONFIG.sentence_dim)
    batch = batch._make(tensor.double() if tensor.is_floating_point() else tensor for tensor in batch)
    targets = [example.target_spans for example in examples]
    events = [find_pseudo_events(example.features.edge_strengths, CONFIG.query_count) for example in examples]
    optimizer = torch.optim.SGD(model.parameters(), 1e-2)
    for _ in range(2):  # the zero-initialized output layers block gradients in the first step
        optimizer.zero_grad()
        compute_grounding_loss(model(batch), targets, events).backward()
        optimizer.step()
    zero_gradient_names = {
        name for name, parameter in model.named_parameters() if parameter.grad.abs().max() < 1e-13
    }
    pattern = rf"{EXPECTED_ZERO_GRADIENTS[model_class]}|saliency_head\.2\.bias"  # its loss is pairwise
    assert [name for name in zero_gradient_names if not re.search(pattern, name)] == []


def test_anchors_follow_the_cuts(examples, runtime):
    model = runtime.load_model(Eatr)
    edge_strengths = np.zeros(CONFIG.step_count)
    edge_strengths[[10, 52]] = 1
    features = examples[0].features._replace(edge_strengths=edge_strengths, medium_novelty=0 * edge_strengths)
    output = model(build_batch([examples[0]._replace(features=features)], model.config.sentence_dim))
    anchors = convert_to_start_end(output.anchors[0, :3]).numpy()
    assert anchors == pytest.approx(np.array([[0, 0.14], [0.14, 0.7], [0.7, 1]]), abs=0.02)


@pytest.mark.parametrize("model_class", [Eatr, MomentDetr])
def test_output_is_independent_of_the_rest_of_the_batch(runtime, model_class):
    model = runtime.load_model(model_class)
    examples = synthesize_examples(runtime, model.config)
    single_output = model(build_batch(examples[:1], model.config.sentence_dim))
    batch_output = model(build_batch(examples, model.config.sentence_dim))
    assert torch.allclose(single_output.spans[:, 0], batch_output.spans[:, 0], atol=1e-4)
