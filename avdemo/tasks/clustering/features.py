"""Each modality's input vectors for clustering, and the terms that name a cluster."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from avdemo.features.clip_embedding import ClipEmbedding
from avdemo.models.sound_classifier import SoundClassifier
from avdemo.ontology.prompt_embeddings import PromptEmbeddings
from avdemo.runtime import Runtime

# Selected on training and validation clips. The temperatures divide the calibrated logit scales of the image
# encoder and of the sound classifier, so that a clip gets a mixture of terms.
VISUAL_TEMPERATURE = 117.3 / 70
AUDIO_TEMPERATURE = 2.0
ENCODER_EMBEDDING_WEIGHT = 0.6  # relative to the term embedding
REDUCED_DIM = 48

DATASET_MEAN_WEIGHT = 0.5  # of a term's mean probability over all clips, which is subtracted from its score
MAX_TERM_SCORE_RATIO = 3  # of the best term's score to that of any other selected term


@dataclass(frozen=True)
class ModalityFeatures:
    """Of N clips. A clip that lacks the modality has rows of zeros."""

    terms: list[str]  # visual prompts or sound classes
    term_probabilities: Tensor  # (N, len(terms))
    term_embeddings: Tensor  # (N, image_dim) the probability-weighted mean of the terms' text embeddings
    encoder_embeddings: Tensor  # (N, D), which distinguish clips that have the same terms
    is_present: Tensor  # (N,) bool

    def compute_vectors(self, fallback: "ModalityFeatures") -> Tensor:
        """Return (N, up to REDUCED_DIM) unit vectors. Missing rows take the term embeddings of `fallback`."""
        term_embeddings = torch.where(
            self.is_present[:, None], self.term_embeddings, fallback.term_embeddings
        )
        encoder_mean = self.encoder_embeddings.sum(0) / self.is_present.sum().clamp(min=1)
        term_vectors = _reduce_dimensions(term_embeddings - term_embeddings.mean(0))
        encoder_vectors = _reduce_dimensions(
            (self.encoder_embeddings - encoder_mean) * self.is_present[:, None]
        )
        return _reduce_dimensions(torch.cat([term_vectors, ENCODER_EMBEDDING_WEIGHT * encoder_vectors], 1))

    def select_terms(self, member_mask: np.ndarray, max_count: int) -> list[str]:
        """Return the terms, best first, that are more probable in a cluster than in the whole dataset."""
        member_probabilities = self.term_probabilities[member_mask][self.is_present[member_mask]]
        if not len(member_probabilities):
            return []
        dataset_mean = self.term_probabilities[self.is_present].mean(0)
        scores = member_probabilities.mean(0) - DATASET_MEAN_WEIGHT * dataset_mean
        top_scores, indices = scores.topk(min(max_count, len(self.terms)))
        return [self.terms[index] for index in indices[top_scores >= top_scores[0] / MAX_TERM_SCORE_RATIO]]


class ClusteringFeatures(NamedTuple):
    visual: ModalityFeatures
    audio: ModalityFeatures

    def compute_vectors(self) -> list[Tensor]:
        """Return the visual vectors and the audio vectors."""
        return [self.visual.compute_vectors(self.audio), self.audio.compute_vectors(self.visual)]


def compute_clustering_features(
    runtime: Runtime, classifier: SoundClassifier, clips: list[ClipEmbedding]
) -> ClusteringFeatures:
    return ClusteringFeatures(
        _compute_visual_features(runtime, classifier, clips), _compute_audio_features(classifier, clips)
    )


def _compute_visual_features(
    runtime: Runtime, classifier: SoundClassifier, clips: list[ClipEmbedding]
) -> ModalityFeatures:
    ontology = runtime.load_model(PromptEmbeddings)
    embedding_by_prompt = dict(zip(ontology.config.visual_prompts, ontology.prompt_embeddings, strict=True))
    embedding_by_prompt.update(zip(classifier.visual_prompts, classifier.prompt_embeddings, strict=True))
    text_embeddings = torch.stack(list(embedding_by_prompt.values()))
    logit_scale = runtime.encoders.image.logit_scale / VISUAL_TEMPERATURE
    clip_frames = [torch.from_numpy(clip.frames).float() for clip in clips]
    probabilities = torch.stack(
        [_average_rows((logit_scale * frames @ text_embeddings.T).softmax(1)) for frames in clip_frames]
    )
    return ModalityFeatures(
        terms=list(embedding_by_prompt),
        term_probabilities=probabilities,
        term_embeddings=F.normalize(probabilities @ classifier.center_text_embeddings(text_embeddings)),
        encoder_embeddings=torch.stack([_average_rows(frames) for frames in clip_frames]),
        is_present=probabilities.any(1),
    )


def _compute_audio_features(classifier: SoundClassifier, clips: list[ClipEmbedding]) -> ModalityFeatures:
    embeddings = torch.stack(
        [_average_rows(classifier.project_embeddings(torch.from_numpy(clip.audio))) for clip in clips]
    )
    is_present = embeddings.any(1)
    logit_scale = classifier.config.logit_scale / AUDIO_TEMPERATURE
    probabilities = classifier.predict_probabilities(embeddings, logit_scale) * is_present[:, None]
    text_embeddings = classifier.center_text_embeddings(classifier.prompt_embeddings)
    return ModalityFeatures(
        terms=classifier.class_names,
        term_probabilities=probabilities,
        term_embeddings=F.normalize(probabilities @ classifier.class_to_prompt @ text_embeddings),
        encoder_embeddings=embeddings,
        is_present=is_present,
    )


def _average_rows(rows: Tensor) -> Tensor:
    """Return zeros if there is no row."""
    return rows.sum(0) / max(len(rows), 1)


def _reduce_dimensions(vectors: Tensor) -> Tensor:
    """Truncated SVD to unit vectors. With the large `eps`, a row of rounding errors stays near zero."""
    vectors = F.normalize(vectors, eps=1e-3)
    components = torch.linalg.svd(vectors, full_matrices=False).Vh[:REDUCED_DIM]
    return F.normalize(vectors @ components.T, eps=0.1)
