"""A clip's features: of each face, and of each segment's scene, voice and words."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace

import numpy as np
import torch

from avdemo.core.signal import smoothstep
from avdemo.features.audio_activity import compute_audibility
from avdemo.features.audio_windows import iter_audio_features
from avdemo.features.base import concatenate_features
from avdemo.features.transcript import transcribe_clip
from avdemo.media import Clip, MediaType
from avdemo.media.borders import crop_borders
from avdemo.models.sound_classifier import SoundClassifier
from avdemo.progress import Progress, ignore_progress, scale_progress
from avdemo.runtime import Runtime
from avdemo.tasks.emotion.face_motion import compute_motion_presence
from avdemo.tasks.emotion.faces import MIN_FACE_PIXELS, SegmentFace, find_segment_faces
from avdemo.tasks.emotion.inputs import FeatureType, Modality
from avdemo.tasks.emotion.model import EmotionConfig
from avdemo.tasks.emotion.segments import average_by_segment, compute_segment_edges, get_segment_seconds
from avdemo.tasks.emotion.utterances import Utterance, embed_texts, split_utterances
from avdemo.tasks.emotion.visual_features import SegmentLayout, VisualExtractor, VisualSampling

VOICE_CLASSES = ("speech", "singing", "laughter", "scream", "baby", "children")  # of the sound classifier
FULL_PRESENCE_FACE_PIXELS = 40
RELATIVE_DURATIONS = {Modality.visual: 10, Modality.audio: 1, Modality.text: 8}  # of extraction, for progress
TRACKING_PROGRESS_FRACTION = 0.45  # of the visual modality

type Projection = Callable[[FeatureType, np.ndarray], np.ndarray]
"""An affine map of (N, D) features. It is applied to each chunk, so that embeddings do not accumulate."""


@dataclass
class ClipFeatures:
    """Of T segments with M faces in all. `face` and `motion` have M rows, and other feature types T."""

    edges: np.ndarray  # (T + 1,) seconds on the source's clock
    values: dict[FeatureType, np.ndarray] = field(default_factory=dict)  # of the extracted feature types
    presence: dict[FeatureType, np.ndarray] = field(default_factory=dict)  # of each row, from 0 to 1
    faces: list[SegmentFace] = field(default_factory=list)
    thumbnails: list[bytes] = field(default_factory=list)  # JPEG; empty without the visual modality
    texts: list[str] = field(default_factory=list)  # each segment's utterance; empty without a transcript

    def fill_words(self, embedding: np.ndarray) -> None:
        """Give every segment the same text, for a transcript without timestamps."""
        self.values[FeatureType.words] = np.tile(embedding, (len(self.edges) - 1, 1))
        self.presence[FeatureType.words] = np.ones(len(self.edges) - 1)


def keep_embeddings(feature_type: FeatureType, embeddings: np.ndarray) -> np.ndarray:
    return embeddings


def list_available_modalities(clip: Clip, config: EmotionConfig) -> list[Modality]:
    """Return those that both the clip and the weights have."""
    return [
        modality
        for modality in config.modalities
        if (clip.has_frames if modality is Modality.visual else clip.has_audio)
    ]


def extract_clip_features(
    runtime: Runtime,
    config: EmotionConfig,
    clip: Clip,
    modalities: Collection[Modality] = tuple(Modality),
    project: Projection = keep_embeddings,
    progress: Progress = ignore_progress,
) -> ClipFeatures:
    """Return the features of those `modalities` that are available."""
    features = ClipFeatures(compute_segment_edges(clip.start, clip.end))
    modalities = [modality for modality in list_available_modalities(clip, config) if modality in modalities]
    bounds = np.cumsum([0, *(RELATIVE_DURATIONS[modality] for modality in modalities)])
    for index, modality in enumerate(modalities):
        stage_progress = scale_progress(progress, *(bounds[index : index + 2] / bounds[-1]).tolist())
        if modality is Modality.visual:
            _add_visual_features(features, runtime, config, clip, project, stage_progress)
        elif modality is Modality.audio:
            _add_voice_features(features, runtime, config, clip, project, stage_progress)
        else:
            words = transcribe_clip(runtime.features, clip, runtime.load_sound_model(), stage_progress)
            _add_word_features(features, runtime, config, split_utterances(words), project)
    return features


def _add_visual_features(
    features: ClipFeatures,
    runtime: Runtime,
    config: EmotionConfig,
    clip: Clip,
    project: Projection,
    progress: Progress,
) -> None:
    is_video = clip.media_type is MediaType.video
    edges = features.edges if is_video else np.zeros(2)
    faces = find_segment_faces(runtime, clip, edges, scale_progress(progress, 0, TRACKING_PROGRESS_FRACTION))
    min_interval = math.ceil(config.min_image_interval_seconds / get_segment_seconds(clip.duration))
    sampling = VisualSampling(config.face_crop_scale, min_interval, config.close_up_fraction)
    chunks = runtime.features.iter_chunks(
        VisualExtractor(SegmentLayout(edges, faces), sampling),
        crop_borders(clip),
        scale_progress(progress, TRACKING_PROGRESS_FRACTION, 1),
    )
    visual = concatenate_features(
        [
            replace(
                chunk,
                scenes=project(FeatureType.scene, chunk.scenes),
                faces=project(FeatureType.face, chunk.faces),
            )
            for chunk in chunks
        ]
    )
    if not is_video:  # a photo's rows serve every segment of its audio
        segment_indices = range(len(features.edges) - 1)
        visual = concatenate_features([visual] * len(segment_indices))
        faces = [replace(face, segment_index=index) for index in segment_indices for face in faces]
    face_sizes = np.array([face.pixel_size for face in faces])
    face_presence = smoothstep(face_sizes, MIN_FACE_PIXELS / 2, FULL_PRESENCE_FACE_PIXELS)
    features.values |= {
        FeatureType.face: visual.faces,
        FeatureType.scene: visual.scenes,
        FeatureType.motion: project(FeatureType.motion, visual.motion),
    }
    features.presence |= {
        FeatureType.face: face_presence,
        FeatureType.scene: visual.scene_presence,
        FeatureType.motion: face_presence * compute_motion_presence(visual.motion),
    }
    features.faces = faces
    features.thumbnails = [bytes(thumbnail) for thumbnail in visual.thumbnails]


def _add_voice_features(
    features: ClipFeatures,
    runtime: Runtime,
    config: EmotionConfig,
    clip: Clip,
    project: Projection,
    progress: Progress,
) -> None:
    classifier = runtime.load_model(SoundClassifier)
    is_voice_class = np.isin(classifier.class_names, VOICE_CLASSES)
    chunks = []
    voice_probabilities = []
    for chunk in iter_audio_features(runtime.features, clip, config.audio_context_seconds, progress):
        projected = classifier.project_embeddings(torch.from_numpy(chunk.embeddings))
        voice_probabilities.append(classifier.predict_probabilities(projected).numpy() @ is_voice_class)
        chunks.append(replace(chunk, embeddings=project(FeatureType.voice, chunk.embeddings)))
    voice_activity = smoothstep(
        np.concatenate(voice_probabilities), config.min_voice_probability, config.full_voice_probability
    )
    audio = concatenate_features(chunks)
    edges = features.edges
    audibility = average_by_segment(compute_audibility(audio, audio.level_times), audio.level_times, edges)
    presence = audibility * average_by_segment(voice_activity, audio.window_times, edges)
    features.values[FeatureType.voice] = average_by_segment(audio.embeddings, audio.window_times, edges)
    features.presence[FeatureType.voice] = presence


def _add_word_features(
    features: ClipFeatures,
    runtime: Runtime,
    config: EmotionConfig,
    utterances: list[Utterance],
    project: Projection,
) -> None:
    """A segment gets the utterance that overlaps it most, with a presence in proportion to the overlap."""
    if not utterances:
        return
    texts = embed_texts(runtime.features, [utterance.text for utterance in utterances])
    rows, overlaps = assign_utterances(utterances, features.edges)
    is_foreign = smoothstep(
        texts.tokens_per_word, config.native_tokens_per_word, config.foreign_tokens_per_word
    )
    features.values[FeatureType.words] = project(FeatureType.words, texts.embeddings)[rows]
    features.presence[FeatureType.words] = overlaps * (1 - is_foreign[rows])
    features.texts = [
        utterances[row].text if overlap else "" for row, overlap in zip(rows, overlaps, strict=True)
    ]


def assign_utterances(utterances: list[Utterance], edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each segment's index in `utterances`, and the fraction of it that the utterance covers."""
    rows = np.zeros(len(edges) - 1, int)
    fractions = np.zeros(len(edges) - 1)
    for row, (start, end, _) in enumerate(utterances):
        overlaps = np.diff(edges.clip(start, end)) / np.diff(edges).clip(1e-9)
        rows[overlaps > fractions] = row
        fractions = np.maximum(fractions, overlaps)
    return rows, fractions
