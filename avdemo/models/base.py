"""The protocols that encoders implement. To use another encoder, pass an instance to `Runtime`."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, Protocol, cast

import numpy as np

from avdemo.errors import InputError

SAMPLE_RATE = 16_000  # of all analysed audio; an encoder that needs another rate resamples
WINDOW_SECONDS = 2.0  # of the audio that one embedding describes
WINDOW_SAMPLES = round(WINDOW_SECONDS * SAMPLE_RATE)
WORD_FRAME_SAMPLES = 320  # resolution of word timestamps: 20 ms


class EncoderRole(StrEnum):
    """The attribute of `Encoders` that holds an encoder."""

    image = "image"
    audio = "audio"
    sentence = "sentence"
    speech = "speech"


@dataclass(frozen=True)
class EncoderSpec:
    """The identity of an encoder. It is part of cache keys, and is saved with weights and results."""

    repo_id: str
    revision: str
    embedding_dim: int

    def __str__(self) -> str:
        return f"{self.repo_id}@{self.revision}"


class ImageOutput(StrEnum):
    """Which fields of `ImageEmbeddings` to compute. `pooled` is always computed."""

    pooled = "pooled"
    patches = "patches"  # and border_saliency
    part_tokens = "part_tokens"


class ImageEmbeddings(NamedTuple):
    """float16 embeddings of N images on an h x w patch grid. Fields that were not requested are (N, 0)."""

    pooled: np.ndarray  # (N, D) unit vectors, in the space of the text embeddings
    patches: np.ndarray  # (N, h, w, D) of about unit length, in the same space
    border_saliency: np.ndarray  # (N, h, w) dissimilarity to the border patches, about -0.5 to 0.5
    part_tokens: np.ndarray  # (N, h, w, D) standardized mid-level tokens, which localize object parts


class TranscriptionResult(NamedTuple):
    words: list[str]
    spans: np.ndarray  # (N, 2) start and stop of each word, in frames of WORD_FRAME_SAMPLES
    mean_log_probability: float  # of the tokens
    has_loop: bool  # the decoder repeated itself, and `words` end after the first repetition


class Encoder(Protocol):
    @property
    def spec(self) -> EncoderSpec: ...

    @property
    def precision(self) -> str:
        """The numeric format of the computation. It is part of cache keys."""

    def load(self) -> None:
        """Download and load the model now. Otherwise that happens on first use."""


class ImageTextEncoder(Encoder, Protocol):
    """Embeds images and text in one space."""

    patch_size: int  # pixels
    logit_scale: float  # with `logit_bias`, converts a cosine to the logit that a text describes an image
    logit_bias: float

    def encode_images(self, images: np.ndarray, output: ImageOutput) -> ImageEmbeddings:
        """Embed (N, H, W, 3) uint8 RGB images, where N >= 1 and H and W are multiples of `patch_size`."""

    def encode_texts(self, texts: Sequence[str]) -> np.ndarray:
        """Return (N, D) float32 unit vectors."""


class AudioEncoder(Encoder, Protocol):
    def encode_windows(self, waveforms: np.ndarray) -> np.ndarray:
        """Embed (N, samples) float32 audio at SAMPLE_RATE as (N, D) float16, independently of its gain."""


class BlockAudioEncoder(AudioEncoder, Protocol):
    """An audio encoder whose output can be pooled over any window, so that no sample is encoded twice."""

    def encode_blocks(self, waveforms: np.ndarray, block_count: int) -> np.ndarray:
        """Encode each of (N, samples) waveforms whole, and embed its equal parts as (N, block_count, D)."""

    def pool_blocks(self, blocks: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Pool (..., B, D) blocks into (..., N, D) float16, by (..., N, B) weights whose rows sum to 1.

        Pooling the blocks of one waveform with equal weights gives its `encode_windows`.
        """


def require_block_encoder(encoder: AudioEncoder) -> BlockAudioEncoder:
    """Return `encoder`, or raise InputError if it lacks the methods of `BlockAudioEncoder`."""
    if not (hasattr(encoder, "encode_blocks") and hasattr(encoder, "pool_blocks")):
        raise InputError(
            f"audio_encoder {encoder.spec} has no encode_blocks and pool_blocks, which sound-tagger needs; "
            "implement them, or use sound-projection."
        )
    return cast(BlockAudioEncoder, encoder)


class SentenceEncoder(Encoder, Protocol):
    def encode_tokens(self, sentences: Sequence[str]) -> list[np.ndarray]:
        """Return (token_count, D) float32 for each sentence. Their normalized sum embeds the sentence."""


class SpeechRecognizer(Encoder, Protocol):
    def transcribe(self, waveform: np.ndarray) -> TranscriptionResult:
        """Transcribe up to 30 s of float32 audio at SAMPLE_RATE."""


@dataclass(frozen=True)
class Encoders:
    """One encoder for each `EncoderRole`."""

    image: ImageTextEncoder
    audio: AudioEncoder
    sentence: SentenceEncoder
    speech: SpeechRecognizer

    def get_encoder(self, role: EncoderRole) -> Encoder:
        return getattr(self, role)

    def encode_sentences(self, sentences: Sequence[str]) -> np.ndarray:
        """Return (N, D) float32 unit vectors of the sentence encoder, for N >= 1."""
        sums = np.stack([tokens.sum(0) for tokens in self.sentence.encode_tokens(sentences)])
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)

    def encode_visual_prompts(self, phrases: Sequence[str]) -> np.ndarray:
        """Return (N, D) text embeddings of noun phrases such as "a dog", within a caption template."""
        return self.image.encode_texts([f"a photo of {phrase}." for phrase in phrases])
