"""The encoders' embeddings of a clip or of texts, for the user's own analysis."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from avdemo.core.task_options import MAX_TEXT_LENGTH
from avdemo.core.text import normalize_text
from avdemo.core.validation import validate_arguments
from avdemo.errors import InputError
from avdemo.features.audio_windows import iter_audio_features
from avdemo.features.base import concatenate_features
from avdemo.features.clip_embedding import ClipEmbeddingExtractor
from avdemo.features.sparse_video import SparseVideoExtractor
from avdemo.media import Clip, MediaType
from avdemo.media.borders import crop_borders
from avdemo.runtime import Runtime, resolve_runtime


@dataclass(frozen=True, eq=False)
class Embeddings:
    """The float32 embeddings of a clip. A modality that the clip lacks has no rows.

    Attributes:
        frame_times: (K,) seconds on the source's clock: about every 2.5 s, and at least one in each shot.
        frames: (K, D) unit vectors, in the space of `embed_texts`.
        audio_times: (N,) seconds, 0.5 s apart.
        audio: (N, A) the audio encoder's statistics of the 2 s around each. They are not in the text space.
    """

    frame_times: np.ndarray = field(repr=False)
    frames: np.ndarray = field(repr=False)
    audio_times: np.ndarray = field(repr=False)
    audio: np.ndarray = field(repr=False)


@validate_arguments
def embed_clip(clip: Clip, *, runtime: Runtime | None = None) -> Embeddings:
    """Return the embeddings of a clip's keyframes and audio. They are cached, and shared with the tasks.

    Args:
        clip: A video, a photo or an audio file.
        runtime: The settings and encoders. By default, those of the environment variables.

    Raises:
        InputError: The file is damaged.
        ModelError: An encoder could not be downloaded.
    """
    runtime = resolve_runtime(runtime)
    return Embeddings(*_embed_frames(clip, runtime), *_embed_audio(clip, runtime))


@validate_arguments
def embed_texts(texts: Sequence[str], *, runtime: Runtime | None = None) -> np.ndarray:
    """Return (len(texts), D) float32 unit vectors, whose dot products with `Embeddings.frames` are cosines.

    Args:
        texts: Short captions, such as "a photo of a dog."
        runtime: The settings and encoders. By default, those of the environment variables.

    Raises:
        InputError: `texts` is empty, or one of them is too long.
        ModelError: The encoder could not be downloaded.
    """
    if not texts:
        raise InputError("texts is empty; pass at least one string.")
    normalized_texts = [normalize_text(text, "texts", MAX_TEXT_LENGTH) for text in texts]
    return resolve_runtime(runtime).encoders.image.encode_texts(normalized_texts)


def _embed_frames(clip: Clip, runtime: Runtime) -> tuple[np.ndarray, np.ndarray]:
    if clip.media_type is not MediaType.video:
        frames = runtime.features.extract_single(ClipEmbeddingExtractor(), clip).frames
        return np.full(len(frames), clip.start), frames.astype(np.float32)
    chunks = runtime.features.iter_chunks(SparseVideoExtractor(), crop_borders(clip))
    features = concatenate_features(list(chunks))
    return features.keyframe_times, features.keyframe_embeddings.astype(np.float32)


def _embed_audio(clip: Clip, runtime: Runtime) -> tuple[np.ndarray, np.ndarray]:
    if not clip.has_audio:
        return np.empty(0), np.empty((0, runtime.encoders.audio.spec.embedding_dim), np.float32)
    context_seconds = runtime.load_sound_model().config.context_seconds
    features = concatenate_features(list(iter_audio_features(runtime.features, clip, context_seconds)))
    return features.window_times, features.embeddings.astype(np.float32)
