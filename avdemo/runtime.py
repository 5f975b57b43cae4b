"""`Runtime`: the settings, encoders, feature store and loaded weights that tasks run on."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any

from avdemo.errors import InputError
from avdemo.features.phrases import PromptEncoder
from avdemo.features.store import FeatureStore
from avdemo.features.tagger_labels import match_labels
from avdemo.models.base import (
    AudioEncoder,
    EncoderRole,
    Encoders,
    ImageTextEncoder,
    SentenceEncoder,
    SpeechRecognizer,
)
from avdemo.models.device import DeviceContext, DeviceExecutor
from avdemo.models.minilm import MINILM, MiniLMEncoder
from avdemo.models.pretrained import PretrainedModel
from avdemo.models.runner_model import RunnerModel
from avdemo.models.runner_tagger import LabelSoundModel, TaggerEncoder
from avdemo.models.shot_model import ShotDetector
from avdemo.models.siglip import SIGLIP_BASE, SiglipEncoder
from avdemo.models.sound_classifier import SoundClassifier
from avdemo.models.sound_model import SoundModel
from avdemo.models.sound_tagger import SoundTagger
from avdemo.models.whisper_asr import WhisperRecognizer
from avdemo.models.whisper_encoder import WHISPER_BASE, WhisperAudioEncoder
from avdemo.ontology.prompt_embeddings import PromptEmbeddings
from avdemo.runners import RunnerKind
from avdemo.settings import Settings
from avdemo.weights import WeightsSource, find_weights_file, read_model_type

DEFAULT_HUB_MODELS = (SIGLIP_BASE, WHISPER_BASE, MINILM)
MAX_LOADED_MODELS = 32
MAX_VARIANTS = 4
SILENCE_LABEL = "silence"  # a zero-shot tagger's choice when no class fits


class Runtime:
    """What every task function takes as `runtime`. Constructing one loads and downloads nothing.

    Args:
        settings: By default, those of the AVDEMO_* environment variables.
        image_encoder: Replaces SigLIP. Like any other encoder, it needs weights that were trained on it, in
            `settings.weights_directory`.
        audio_encoder: Replaces Whisper's encoder.
        sentence_encoder: Replaces MiniLM.
        speech_recognizer: Replaces Whisper, unless `settings.speech_model` does.
        executor: Runs the default encoders in another process, as ZeroGPU requires.
    """

    def __init__(
        self,
        settings: Settings | None = None,
        *,
        image_encoder: ImageTextEncoder | None = None,
        audio_encoder: AudioEncoder | None = None,
        sentence_encoder: SentenceEncoder | None = None,
        speech_recognizer: SpeechRecognizer | None = None,
        executor: DeviceExecutor | None = None,
    ) -> None:
        self.settings = settings or Settings.from_environment()
        self.devices, defaults = _get_default_encoders(
            self.settings.device, self.settings.precision, executor
        )
        self._executor = executor
        # An executor's process has only the networks that were loaded before it forked.
        self._runner_devices = DeviceContext("cpu") if executor else self.devices
        if self.settings.speech_model:
            speech_model = RunnerModel(self.settings.speech_model)
            speech_recognizer = WhisperRecognizer.from_runner(self._runner_devices, speech_model)
        self.encoders = Encoders(
            image=image_encoder or defaults.image,
            audio=audio_encoder or defaults.audio,
            sentence=sentence_encoder or defaults.sentence,
            speech=speech_recognizer or defaults.speech,
        )
        self.features = FeatureStore(self.settings, self.encoders, self.devices)
        self._load_cached_model: Callable[..., Any] = lru_cache(MAX_LOADED_MODELS)(self._load_model_file)
        self._get_variant = lru_cache(MAX_VARIANTS)(self._create_variant)

    def load_model[M: PretrainedModel](self, model_class: type[M], source: WeightsSource = None) -> M:
        """Return the model with the weights of `source`. The instance is shared: copy it before training.

        Raises:
            IncompatibleWeightsError: The weights are for another model type or encoder.
            InputError: `source` has no readable weights.
        """
        source = self.settings.weights_directory if source is None else source
        path = find_weights_file(model_class.model_type, source)
        status = path.stat()
        return self._load_cached_model(model_class, path.resolve(), (status.st_ino, status.st_mtime_ns))

    def load_shot_detector(self) -> ShotDetector:
        """Return that of the weights directory, or else the shipped one, which fits every encoder."""
        is_present = (self.settings.weights_directory / ShotDetector.get_file_name()).exists()
        return self.load_model(ShotDetector, None if is_present else Settings().weights_directory)

    def load_sound_model(self, source: WeightsSource = None) -> SoundModel:
        """Return the sound-tagger weights of `source` if it has them, or else its sound-projection."""
        source = self.settings.weights_directory if source is None else source
        try:
            path = find_weights_file(SoundTagger.model_type, source)
        except InputError:
            return self.load_model(SoundClassifier, source)
        if read_model_type(path) == SoundTagger.model_type:
            return self.load_model(SoundTagger, path)
        return self.load_model(SoundClassifier, path)

    def load_sound_tagger(self, source: WeightsSource = None) -> tuple["Runtime", SoundModel]:
        """Like `load_sound_model`, but use `settings.sound_model` unless `source` is given.

        Returns:
            The runtime whose audio features the model reads, and the model.
        """
        if source is None and self.settings.sound_model:
            return self._runner_tagger
        return self, self.load_sound_model(source)

    def replace_models(self, **names: str) -> "Runtime":
        """Return a runtime with another `speech_model` or `sound_model`, which shares the other encoders."""
        return self._get_variant(replace(self.settings, **names)) if names else self  # type: ignore[arg-type]

    def load_runner(self, kind: RunnerKind) -> None:
        """Download and load the "speech_model" or "sound_model" now, instead of on its first use."""
        is_speech = kind == RunnerKind.speech_model
        (self.encoders.speech if is_speech else self.load_sound_tagger()[0].encoders.audio).load()

    def load_prompt_encoder(self) -> PromptEncoder:
        return PromptEncoder(self.features, self.load_model(PromptEmbeddings))

    def describe_provenance(self, *roles: EncoderRole, **digests: object) -> dict[str, Any]:
        """Return a result's `made_with`: the encoders, their precision, and the digest of each model."""
        encoders = [self.encoders.get_encoder(role) for role in roles]
        return {
            "encoders": list(dict.fromkeys(str(encoder.spec) for encoder in encoders)),
            "precision": str(encoders[0].precision),
            **digests,
        }

    @cached_property
    def _runner_tagger(self) -> tuple["Runtime", SoundModel]:
        base = self.load_sound_model()
        model = RunnerModel(str(self.settings.sound_model))
        encoder = TaggerEncoder(self._runner_devices, model, [*base.class_names, SILENCE_LABEL])
        is_class_label = match_labels(encoder, base.class_names, self.load_prompt_encoder())
        sound_model = LabelSoundModel(base, is_class_label, f"{encoder.spec} {base.digest}")
        return self._create_variant(self.settings, encoder), sound_model

    def _create_variant(self, settings: Settings, audio_encoder: AudioEncoder | None = None) -> "Runtime":
        return Runtime(
            settings,
            image_encoder=self.encoders.image,
            audio_encoder=audio_encoder or self.encoders.audio,
            sentence_encoder=self.encoders.sentence,
            speech_recognizer=self.encoders.speech,
            executor=self._executor,
        )

    def _load_model_file(self, model_class: Any, path: Path, file_version: tuple[int, int]) -> Any:
        """`file_version` is part of the cache key only, so that a replaced file is read again."""
        return model_class.from_file(path, self.encoders)


def resolve_runtime(runtime: Runtime | None = None) -> Runtime:
    """Return `runtime`, or if it is None the shared runtime for the current environment variables."""
    return runtime or _get_shared_runtime(Settings.from_environment())


@lru_cache(1)
def _get_shared_runtime(settings: Settings) -> Runtime:
    return Runtime(settings)


@cache
def _get_default_encoders(
    device: str | None, precision: str | None, executor: DeviceExecutor | None
) -> tuple[DeviceContext, Encoders]:
    """Runtimes with the same device settings share the loaded networks, which take over 1 GB."""
    context = DeviceContext(device, precision, executor)
    whisper = WhisperAudioEncoder(context)
    encoders = Encoders(
        SiglipEncoder(context), whisper, MiniLMEncoder(context), WhisperRecognizer.from_encoder(whisper)
    )
    return context, encoders
