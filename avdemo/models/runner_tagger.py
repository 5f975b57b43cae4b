"""A sound tagger from transformers: an encoder whose embedding is its label probabilities, and its head."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import scipy
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from avdemo.errors import ModelError
from avdemo.models.base import SAMPLE_RATE, EncoderSpec
from avdemo.models.device import DeviceContext, Placement, Precision
from avdemo.models.runner_model import RunnerModel
from avdemo.models.sound_model import SPEECH_CLASS, SoundModel, SoundModelConfig
from avdemo.progress import check_cancelled

ZERO_SHOT_MODEL_TYPE = "clap"  # the only architecture of transformers' zero-shot-audio-classification
AUDIOSET_LABEL_COUNT = 527  # those models are multi-label, but their configurations do not say so
BATCH_SIZE = 4
# A constant last component keeps the probabilities' scale through the normalization to a unit vector.
REFERENCE_COMPONENT = 0.3
SPEECH_THRESHOLDS = (0.1, 0.3, 0.7)


class TaggerEncoder:
    """An `AudioEncoder`. A zero-shot model gets `candidate_labels`; any other has its own."""

    def __init__(self, context: DeviceContext, model: RunnerModel, candidate_labels: Sequence[str]) -> None:
        self._context = context
        self._model = model
        self.is_zero_shot = model.config.get("model_type") == ZERO_SHOT_MODEL_TYPE
        labels_by_index = model.config.get("id2label", {})
        own_labels = [labels_by_index[key] for key in sorted(labels_by_index, key=int)]
        self.labels = list(candidate_labels) if self.is_zero_shot else own_labels
        if not self.labels:
            raise ModelError(f"sound_model must be an audio-classification or CLAP model, got {model.name}.")
        self.spec: EncoderSpec = replace(model.spec, embedding_dim=len(self.labels))
        self._label_embeddings: Tensor | None = None

    @property
    def precision(self) -> Precision:
        return self._context.local_placement.precision

    def load(self) -> None:
        self._load_network(self._context.local_placement)

    def encode_windows(self, waveforms: np.ndarray) -> np.ndarray:
        """Return the (N, labels) probabilities."""
        self.load()  # first, since it names the cause if the model does not fit
        batches = [waveforms[start : start + BATCH_SIZE] for start in range(0, len(waveforms), BATCH_SIZE)]
        return np.concatenate([self._context.run_locally(self._predict_batch, batch) for batch in batches])

    @cached_property
    def _feature_extractor(self) -> Any:
        from transformers import AutoFeatureExtractor

        return AutoFeatureExtractor.from_pretrained(self._model.download_files(), trust_remote_code=False)

    def _load_network(self, placement: Placement) -> Any:
        class_name = "ClapModel" if self.is_zero_shot else "AutoModelForAudioClassification"
        return self._model.load_network(class_name, placement)

    def _predict_batch(self, placement: Placement, waveforms: np.ndarray) -> np.ndarray:
        check_cancelled()
        network = self._load_network(placement)
        sample_rate = self._feature_extractor.sampling_rate
        resampled = scipy.signal.resample_poly(waveforms, sample_rate, SAMPLE_RATE, axis=1)
        inputs = self._feature_extractor(list(resampled), sampling_rate=sample_rate, return_tensors="pt")
        inputs = inputs.to(placement.device, placement.precision.dtype)
        if self.is_zero_shot:
            embeddings = F.normalize(network.get_audio_features(**inputs).pooler_output.float())
            logits = network.logit_scale_a.exp() * embeddings @ self._embed_labels(network, placement).T
        else:
            logits = network(**inputs).logits.float()
        is_multi_label = network.config.problem_type == "multi_label_classification"
        is_multi_label |= len(self.labels) == AUDIOSET_LABEL_COUNT
        return (logits.sigmoid() if is_multi_label else logits.softmax(-1)).half().cpu().numpy()

    def _embed_labels(self, network: Any, placement: Placement) -> Tensor:
        from transformers import AutoTokenizer

        if self._label_embeddings is None:
            tokenizer = AutoTokenizer.from_pretrained(self._model.download_files(), trust_remote_code=False)
            tokens = tokenizer(
                [f"This is a sound of {label}." for label in self.labels], padding=True, return_tensors="pt"
            )
            embeddings = network.get_text_features(**tokens.to(placement.device)).pooler_output
            self._label_embeddings = F.normalize(embeddings.float()).cpu()
        return self._label_embeddings.to(placement.device)


class LabelSoundModel(SoundModel[SoundModelConfig]):
    """Reads a `TaggerEncoder`. The classes and their visual prompts are those of `base`.

    A class's probability is the highest among its labels, which are the columns of `is_class_label`.
    """

    model_type = "sound-runner"

    def __init__(self, base: SoundModel, is_class_label: np.ndarray, digest: str) -> None:
        config = base.config
        super().__init__(
            SoundModelConfig(
                image_dim=config.image_dim,
                audio_dim=is_class_label.shape[1],
                class_names=config.class_names,
                visual_prompts=config.visual_prompts,
                background_count=config.background_count,
            )
        )
        self.class_to_prompt = base.class_to_prompt
        self.prompt_embeddings = base.prompt_embeddings
        self.background_embeddings = base.background_embeddings
        self.is_class_label = nn.Buffer(torch.from_numpy(is_class_label))
        self.digest = digest

    @property
    def speech_thresholds(self) -> tuple[float, float, float]:
        return SPEECH_THRESHOLDS

    def project_embeddings(self, audio_embeddings: Tensor) -> Tensor:
        probabilities = (audio_embeddings.float()[:, None] * self.is_class_label).amax(-1)
        return F.normalize(F.pad(probabilities, (0, 1), value=REFERENCE_COMPONENT), dim=-1)

    def predict_probabilities(self, projected: Tensor) -> Tensor:
        return (REFERENCE_COMPONENT * projected[..., :-1] / projected[..., -1:].clamp(min=1e-6)).clamp(0, 1)

    def detect_classes(self, projected: Tensor) -> Tensor:
        """Shift the logits, so that a class matches from `min_class_probability`."""
        threshold = torch.tensor(self.config.min_class_probability)
        return (self.predict_probabilities(projected).logit(1e-6) - threshold.logit()).sigmoid()

    def compute_union_probability(self, probabilities: Tensor) -> Tensor:
        return probabilities.amax(1)

    def score_speech(self, projected: Tensor) -> Tensor:
        return self.predict_probabilities(projected)[:, self.class_names.index(SPEECH_CLASS)]
