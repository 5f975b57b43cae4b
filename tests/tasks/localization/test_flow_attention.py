import json
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import avdemo
from avdemo.features.dense_video import VideoFeatures
from avdemo.runtime import Runtime
from avdemo.settings import Settings
from avdemo.tasks.localization.config import ARCHITECTURE_VERSION, TRAINED_FIELDS, LocalizerConfig
from avdemo.tasks.localization.flow_attention import SPEED_CHANNELS, ChannelFlowAttention
from avdemo.tasks.localization.flow_evaluation import (
    FROZEN_COPY,
    MOVING_DISTRACTOR,
    ZERO_FLOW,
    score_flow_attention,
)
from avdemo.tasks.localization.losses import compute_masked_trimap_loss, compute_pair_loss
from avdemo.tasks.localization.model import LOCALIZER_CLASSES, Method, SimilarityHead, pool_patch_flow
from avdemo.tasks.localization.pipeline import LocalizationPipeline
from tests.fakes import CONCEPTS, synthesize_concept
from tests.media_factories import make_video
from tests.scenes import EXAMPLES, MEDIA_SAMPLE_RATE, make_texture

RELEASED_WEIGHTS = Path(__file__).parent / "released_weights"


def create_video_features(frame_count=25, cut_index=0):
    """Return 25 frames a second of random flow on an 8 x 12 grid, with 4 x 6 random patches."""
    rng = np.random.default_rng(0)
    patches = rng.normal(size=(1, 4, 6, 768))
    indices = np.arange(frame_count)
    return VideoFeatures(
        times=indices / 25,
        color=None,
        flow=rng.normal(0, 0.2, (frame_count, 8, 12, 2)).astype(np.float16),
        camera=rng.normal(0, 0.01, (frame_count, 3, 2)).astype(np.float32),
        residual=None,
        is_cut=indices == cut_index,
        is_keyframe=indices == 0,
        keyframe_embeddings=None,
        patches=(patches / np.linalg.norm(patches, axis=-1, keepdims=True)).astype(np.float16),
        border_saliency=None,
    )


def compute_patch_scores(localizer, video):
    head = localizer.similarity_head
    patches = torch.from_numpy(video.patches).float()
    keys = head.embed_patches(patches, pool_patch_flow(video, 10)[None])[0]
    return keys @ head.embed_queries(F.normalize(patches[0, 0].sum(0), dim=0))


def load_localizer(method, weights=None):
    return Runtime(Settings()).load_model(LOCALIZER_CLASSES[method], weights)


@pytest.mark.parametrize("method", Method)
def test_released_weights_give_their_released_scores(method):
    localizer = load_localizer(method, RELEASED_WEIGHTS)
    expected = json.loads((RELEASED_WEIGHTS / "scores.json").read_text())[method]
    assert compute_patch_scores(localizer, create_video_features()).tolist() == pytest.approx(
        expected, abs=1e-6
    )
    assert (localizer.synchrony is None) == (method is Method.lvs)


def test_released_weights_run_with_their_classifier_and_without_the_later_cues():
    runtime = Runtime(Settings())
    clip = avdemo.load(EXAMPLES / "cow.jpg", audio=EXAMPLES / "cow.ogg")
    pipeline = LocalizationPipeline.from_arguments(runtime, clip, weights=RELEASED_WEIGHTS)
    assert pipeline.classifier.model_type == "sound-projection"
    assert pipeline.classifier.config.context_seconds is None
    config = pipeline.localizer.config
    assert (config.border_prior_weight, config.refinement_weight, config.region_evidence_weight) == (0, 0, 0)
    assert LocalizationPipeline.from_arguments(runtime, clip).classifier.model_type == "sound-tagger"


@pytest.mark.parametrize("method", Method)
def test_shipped_weights_have_the_thresholds_of_newly_trained_ones(method):
    expected = LocalizerConfig(architecture_version=ARCHITECTURE_VERSION, **TRAINED_FIELDS)
    assert load_localizer(method).config == expected


def test_shipped_methods_differ_by_the_attention_alone():
    lvs_state = load_localizer(Method.lvs).state_dict()
    flow_state = load_localizer(Method.hear_the_flow).state_dict()
    assert {key for key in flow_state if ".attention." not in key} == lvs_state.keys()
    assert all(torch.equal(tensor, flow_state[key]) for key, tensor in lvs_state.items())


def test_zero_flow_gives_the_scores_of_lvs():
    video = create_video_features()
    lvs_scores = compute_patch_scores(load_localizer(Method.lvs), video)
    localizer = load_localizer(Method.hear_the_flow)
    assert not torch.allclose(compute_patch_scores(localizer, video), lvs_scores, atol=1e-3)
    video.flow[:] = 0
    assert torch.allclose(compute_patch_scores(localizer, video), lvs_scores, atol=1e-6)


def test_pooled_speed_excludes_other_shots_and_false_camera_motion():
    video = create_video_features(50, cut_index=25)
    video.flow[:] = 0
    video.flow[:25] = 1
    video.flow[25:, :, :6, 0] = 0.2
    video.camera[:] = 0
    assert pool_patch_flow(video, 26)[SPEED_CHANNELS, :, :3].sinh() == pytest.approx(5, rel=0.01)
    video.camera[:, 2, 0] = 0.2
    assert not pool_patch_flow(video, 26)[SPEED_CHANNELS, :, 3:].any()


def test_masked_trimap_loss_contrasts_the_object_with_its_background_and_the_silent_part():
    similarity = torch.tensor([[0.7] + [0.6] * 4 + [0.4] * 5])
    appearance = torch.tensor([[9.0, 3, 0, -3, -9, 0, 0, 0, 0, 0]])
    loss = compute_masked_trimap_loss(similarity, appearance, torch.arange(10) < 5)
    assert loss.item() == pytest.approx(np.log(np.exp(np.array([0, -0.1, -0.3]) / 0.07).sum()), rel=1e-3)


def test_pair_loss_teaches_the_attention_to_prefer_a_moving_object_to_its_copy():
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    *queries, background = torch.eye(8)[:7]
    examples = []
    for query in queries:
        patches = background.repeat(10, 10, 1)
        patches[3:8, 3:8] = F.normalize(background + 0.2 * query, dim=0)
        flow = torch.zeros(5, 10, 10)
        flow[:, 3:8, 3:8] = 1
        examples.append({"patches": patches, "other_patches": patches, "flow": flow, "query": query})
    head = SimilarityHead(8, ChannelFlowAttention)
    optimizer = torch.optim.Adam(head.attention.parameters(), 0.02)
    for _ in range(30):
        optimizer.zero_grad()
        compute_pair_loss(head, examples, rng).backward()
        optimizer.step()
    keys = head.embed_patches(torch.cat([patches, patches], 1)[None], torch.cat([0 * flow, flow], 2)[None])
    still_scores, moving_scores = (keys @ query).view(10, 20).chunk(2, 1)
    assert moving_scores.max() > 1.2 * still_scores.max()


@pytest.mark.slow
def test_evaluation_separates_the_attention_from_appearance_and_from_motion(runtime, tmp_path):
    def draw_frame(name, index):
        pixels = np.dstack([make_texture(256, 256)[..., 0] // 6 + 110] * 3)
        source = make_texture(120, 120, 1) // 5 + np.array(CONCEPTS[name].color, np.uint8) - 25
        pixels[60 + 8 * (index % 3) :, 68:][:120, :120] = source
        return pixels

    labels = ["dog", "sheep"]
    paths = [
        make_video(
            tmp_path / f"{name}.mp4",
            [draw_frame(name, index) for index in range(10)],
            10,
            sound=synthesize_concept(name, 1),
            rate=MEDIA_SAMPLE_RATE,
        )
        for name in labels
    ]
    section = score_flow_attention([*map(avdemo.load, paths)], labels, None, None, runtime)
    scores = {(result.subset, result.method): result.value for result in section.results}
    baselines = {result.subset: result.baseline.value for result in section.results}
    assert scores[FROZEN_COPY, "hear-the-flow"] == scores[MOVING_DISTRACTOR, "hear-the-flow"] == 1
    assert scores[FROZEN_COPY, ZERO_FLOW] == scores[FROZEN_COPY, "lvs"]
    assert baselines == {FROZEN_COPY: 1, MOVING_DISTRACTOR: 0}
