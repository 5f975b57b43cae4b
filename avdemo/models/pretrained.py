"""The base class of trained models, and the configuration that is saved with their weights."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

from torch import nn

from avdemo.errors import InputError
from avdemo.models.base import EncoderRole, Encoders
from avdemo.weights import load_weights, migrate_keys, save_weights


@dataclass(frozen=True, kw_only=True)
class ModelConfig:
    """The encoders' widths. A subclass adds its architecture and every threshold that depends on an encoder.

    Field names are stored in weights files, so they cannot be renamed. Values are JSON: scalars, lists and
    dicts. A file that lacks a field takes its default, so the defaults are the values for SigLIP base,
    Whisper base and MiniLM, and do not change: refitted values are saved with the weights.
    """

    image_dim: int = 768
    audio_dim: int = 7168
    sentence_dim: int = 384

    @classmethod
    def from_encoders(cls, encoders: Encoders, **fields: Any) -> Self:
        """Return the configuration of a new model on these encoders."""
        return cls(
            image_dim=encoders.image.spec.embedding_dim,
            audio_dim=encoders.audio.spec.embedding_dim,
            sentence_dim=encoders.sentence.spec.embedding_dim,
            **fields,
        )

    @classmethod
    def from_format_1_header(cls, header: Mapping[str, Any]) -> Self:
        """Override this if format 1 stored part of the configuration at the header's top level."""
        return cls()


class PretrainedModel[Config: ModelConfig](nn.Module):
    """A model that `Runtime.load_model` can load. A subclass's constructor takes only its config."""

    model_type: ClassVar[str]  # the stem of its file, and the header's `kind`
    config_type: ClassVar[type[ModelConfig]] = ModelConfig
    encoder_roles: ClassVar[tuple[EncoderRole, ...]] = ()  # the encoders whose outputs it was trained on
    key_migrations: ClassVar[Mapping[str, str]] = {}  # from format 1's tensor keys; see `migrate_keys`

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.digest = ""  # of the file that it was loaded from

    @classmethod
    def from_file(cls, path: Path, encoders: Encoders) -> Self:
        """Return the model in evaluation mode, without gradients."""
        weights = load_weights(path, cls.model_type, _describe_encoders(encoders, cls.encoder_roles))
        tensors = weights.tensors
        try:
            config: Any
            if weights.header["format"] == 1:
                config = cls.config_type.from_format_1_header(weights.header)
                tensors = migrate_keys(tensors, cls.key_migrations)
            else:
                config = cls.config_type(**weights.header["config"])
            model = cls(config)
            model.load_state_dict(tensors)
        except (KeyError, TypeError, RuntimeError) as error:
            raise InputError(f"{path.name} does not fit the {cls.model_type} model: {error}") from error
        if model.get_encoder_roles() != cls.encoder_roles:
            load_weights(path, cls.model_type, _describe_encoders(encoders, model.get_encoder_roles()))
        model.digest = weights.digest
        return model.eval().requires_grad_(False)

    def save(self, path: Path, encoders: Encoders, metadata: Mapping[str, Any] | None = None) -> Path:
        """Write the weights, the config and JSON `metadata` about the training, and return `path`."""
        header = {
            **(metadata or {}),
            "kind": self.model_type,
            "encoders": _describe_encoders(encoders, self.get_encoder_roles()),
            "config": asdict(self.config),
        }
        save_weights(path, self.state_dict(), header)
        return path

    @classmethod
    def get_file_name(cls) -> str:
        return f"{cls.model_type}.safetensors"

    def get_encoder_roles(self) -> tuple[EncoderRole, ...]:
        """Override this if a configuration depends on more encoders than `encoder_roles`."""
        return self.encoder_roles


def _describe_encoders(encoders: Encoders, roles: tuple[EncoderRole, ...]) -> dict[str, str]:
    return {str(role): str(encoders.get_encoder(role).spec) for role in roles}
