"""`split_events`: a video's shots and chapters, and the self-similarity matrix that they are parsed from."""

from itertools import pairwise

import numpy as np

from avdemo.core.choices import ChoiceEnum
from avdemo.core.validation import validate_arguments
from avdemo.errors import InputError
from avdemo.features.events import DEFAULT_SENSITIVITY, segment_events
from avdemo.features.keyframes import load_keyframes
from avdemo.features.shot_detection import load_shots
from avdemo.features.transcript import transcribe_clip
from avdemo.media import Clip, require_clip
from avdemo.models.base import EncoderRole
from avdemo.ontology.prompt_embeddings import PromptEmbeddings
from avdemo.ontology.title_prompts import TitleEmbeddings
from avdemo.progress import Progress, ignore_progress, scale_progress
from avdemo.runtime import Runtime, resolve_runtime
from avdemo.tasks.events.result import Event, Events
from avdemo.tasks.events.titles import select_spoken_titles, select_visual_titles
from avdemo.tasks.events.weights import load_event_models
from avdemo.weights import WeightsSource

MATRIX_SIZE = 256
KEYFRAME_PROGRESS = 0.4  # the fraction of the work, if the clip is also transcribed


class TitleSource(ChoiceEnum):
    picture = "picture"
    speech = "speech"

    @classmethod
    def get_parameter_name(cls) -> str:
        return "titles"


@validate_arguments
def split_events(
    clip: Clip,
    *,
    sensitivity: float = DEFAULT_SENSITIVITY,
    titles: str = "picture",
    weights: WeightsSource = None,
    progress: Progress = ignore_progress,
    runtime: Runtime | None = None,
) -> Events:
    """Split a video into shots, and group them into titled chapters where its scene changes.

    Args:
        clip: A video, from `load`.
        sensitivity: From 0 for fewer events to 1 for more. It does not change the shots.
        titles: "picture" titles each chapter by what is seen. "speech" transcribes the clip, which is slower,
            and takes a phrase that is said in the chapter if there is one.
        weights: A file, directory or Hub repository with the weights of UBoCo, the shot detector or both.
            By default the shipped ones.
        progress: Called with the fraction done, from 0 to 1.
        runtime: The encoders, weights and cache to use. By default the shared runtime.

    Returns:
        At least one event and one shot, and the self-similarity matrix.

    Raises:
        InputError: The clip is not a video, an argument is out of range, or the weights do not fit.
        ModelError: An encoder cannot be downloaded or loaded.
    """
    require_clip(clip, "split_events")
    if not 0 <= sensitivity <= 1:
        raise InputError(f"sensitivity must be from 0 to 1, got {sensitivity}.")
    title_source = TitleSource(titles)
    uses_speech = title_source is TitleSource.speech and clip.has_audio
    runtime = resolve_runtime(runtime)
    encoder, detector = load_event_models(runtime, weights)
    keyframe_progress = scale_progress(progress, 0, KEYFRAME_PROGRESS) if uses_speech else progress
    keyframes = load_keyframes(runtime.features, clip, motion_crops=False, progress=keyframe_progress)
    shots = load_shots(runtime.features, clip, detector)
    edges, features = segment_events(keyframes, encoder, sensitivity, shots)
    texts = select_visual_titles(
        keyframes, edges, _load_title_prompts(runtime), encoder.config.min_title_cosine
    )
    roles = [EncoderRole.image]
    if uses_speech:
        speech_progress = scale_progress(progress, KEYFRAME_PROGRESS, 1)
        words = transcribe_clip(runtime.features, clip, runtime.load_sound_model(), speech_progress)
        phrases = select_spoken_titles(words, edges, runtime.encoders.encode_sentences)
        texts = [phrase or text for phrase, text in zip(phrases, texts, strict=True)]
        roles += [EncoderRole.audio, EncoderRole.speech, EncoderRole.sentence]
    events = [
        Event(start, end, keyframes.get_thumbnail(start, end), text)
        for (start, end), text in zip(pairwise(edges), texts, strict=True)
    ]
    matrix = _compute_similarity_matrix(keyframes.edges, features)
    made_with = runtime.describe_provenance(*roles, weights=encoder.digest, shot_detector=detector.digest)
    return Events(clip, sensitivity, events, matrix, made_with, shots, str(title_source))


def _load_title_prompts(runtime: Runtime) -> dict[str, np.ndarray]:
    """A weights directory for another encoder, or of an earlier release, may lack either file."""
    prompts: dict[str, np.ndarray] = {}
    for model_class in PromptEmbeddings, TitleEmbeddings:
        if (runtime.settings.weights_directory / model_class.get_file_name()).exists():
            prompts |= runtime.load_model(model_class).by_prompt
    return prompts


def _compute_similarity_matrix(keyframe_edges: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Pool the keyframes' (K, D) `features` into MATRIX_SIZE equal steps, and return their cosines."""
    step_edges = np.linspace(keyframe_edges[0], keyframe_edges[-1], MATRIX_SIZE + 1)
    overlap_seconds = np.diff(keyframe_edges.clip(step_edges[:-1, None], step_edges[1:, None]))
    pooled = overlap_seconds.astype(np.float32) @ features
    pooled /= np.linalg.norm(pooled, axis=1, keepdims=True).clip(min=1e-12)
    return pooled @ pooled.T
