import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from avdemo.tasks.clustering.deep_clustering import Method, concatenate_modalities, iter_training_rounds
from avdemo.tasks.clustering.kmeans import compare_modalities, run_ward_kmeans, select_cluster_count
from avdemo.tasks.clustering.layout import compute_grid_layout


def synthesize_modalities(clip_count=120, class_count=4, nuisance_weight=0.0):
    """Return two modalities' vectors, which share their classes, and have independent nuisance classes."""
    torch.manual_seed(0)
    signal = torch.randn(2, class_count, 16)[:, torch.arange(clip_count) % class_count]
    nuisance = torch.stack(
        [torch.randn(class_count, 16)[torch.randint(class_count, (clip_count,))] for _ in range(2)]
    )
    noise = 0.3 * torch.randn(2, clip_count, 32)
    return list(F.normalize(torch.cat([signal, nuisance_weight * nuisance], 2) + noise, dim=2))


def train_embeddings(inputs, method):
    *_, embeddings = iter_training_rounds(inputs, 4, method, 0)
    return embeddings


def compute_agreement(embeddings):
    return compare_modalities([vectors.numpy() for vectors in embeddings], 4, 0).agreement


def test_only_cross_modal_supervision_aligns_the_modalities():
    inputs = synthesize_modalities(nuisance_weight=1.15)
    assert compute_agreement(inputs) < 0.8
    assert compute_agreement(train_embeddings(inputs, Method.sdc)) < 0.8
    assert compute_agreement(train_embeddings(inputs, Method.xdc)) > 0.9


@pytest.mark.parametrize("method", Method)
def test_the_visual_encoder_is_deterministic_and_depends_on_audio_except_in_sdc(method):
    visual, audio = synthesize_modalities()
    _, other_audio = synthesize_modalities(class_count=5)
    embeddings, _ = train_embeddings([visual, audio], method)
    repeated_embeddings, _ = train_embeddings([visual, audio], method)
    other_embeddings, _ = train_embeddings([visual, other_audio], method)
    assert torch.equal(embeddings, repeated_embeddings)
    assert torch.allclose(embeddings, other_embeddings, atol=1e-5) == (method is Method.sdc)
    assert np.bincount(run_ward_kmeans(embeddings.numpy(), 4, 0)).tolist() == [30] * 4


@pytest.mark.parametrize("class_count", [2, 5, 9])
def test_the_selected_cluster_count_is_the_class_count(class_count):
    assert (
        select_cluster_count(concatenate_modalities(synthesize_modalities(class_count=class_count)), 0)
        == class_count
    )


@settings(max_examples=8)
@given(st.integers(3, 50), st.integers(1, 4), st.floats(0, 1))
def test_the_layout_is_compact_and_has_one_clip_per_cell(clip_count, class_count, scale):
    vectors = scale * concatenate_modalities(synthesize_modalities(clip_count, class_count))
    cells = compute_grid_layout(vectors, np.arange(clip_count) % class_count, 0)
    assert len(np.unique(cells, axis=0)) == clip_count
    assert cells.min(0).tolist() == [0, 0]
    assert np.prod(cells.max(0) + 1) <= 3 * clip_count


@pytest.mark.parametrize("seed", range(8))
def test_every_cell_of_a_small_layout_is_adjacent_to_its_cluster(seed):
    labels = np.arange(20) % 5
    cells = compute_grid_layout(concatenate_modalities(synthesize_modalities(20, 5)), labels, seed)
    distances = np.abs(cells[:, None] - cells).max(2)
    assert ((distances == 1) & (labels[:, None] == labels)).any(1).all()
