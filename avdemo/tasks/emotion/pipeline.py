"""`read_emotion`: the emotion of a clip and of each person in it, and the attention to each segment."""

from collections.abc import Iterable

from avdemo.core.validation import validate_arguments
from avdemo.errors import InputError
from avdemo.media import Clip
from avdemo.models.base import EncoderRole
from avdemo.models.face_detector import FaceLandmarkDetector
from avdemo.models.lip_sync import LipSyncModel
from avdemo.models.sound_classifier import SoundClassifier
from avdemo.progress import Progress, ignore_progress
from avdemo.runtime import Runtime, resolve_runtime
from avdemo.tasks.emotion.features import extract_clip_features, list_available_modalities
from avdemo.tasks.emotion.inputs import Modality
from avdemo.tasks.emotion.model import EmotionModel
from avdemo.tasks.emotion.result import Emotion
from avdemo.tasks.emotion.scoring import ClipScores
from avdemo.weights import WeightsSource


@validate_arguments
def read_emotion(
    clip: Clip,
    *,
    senses: Iterable[str] | str = ("picture", "sound", "speech"),
    erase_key: bool = False,
    weights: WeightsSource = None,
    progress: Progress = ignore_progress,
    runtime: Runtime | None = None,
) -> Emotion:
    """Estimate the emotion that a clip expresses, which need not be what anybody in it feels.

    Args:
        clip: A video, a photo or an audio file, from `load`.
        senses: The modalities to use, as a list or a comma-separated string: "picture" (faces and scene),
            "sound" (the voice) and "speech" (the transcript, in English). One that the clip or the weights
            lack is skipped.
        erase_key: Whether to erase the key segments, as calling `erase()` on the result does.
        weights: A file, directory or Hub repository from `avdemo train cten`. By default, the shipped one.
        progress: Called with the completed fraction. An exception that it raises cancels the analysis.
        runtime: The encoders, cache and settings. By default, the shared runtime.

    Returns:
        The probability of each label, for the clip, for each person and for each segment.

    Raises:
        InputError: An argument is invalid, the clip has none of `senses`, or every segment is key and
            `erase_key` is set.
        ModelError: An encoder cannot be downloaded or run.
    """
    runtime = resolve_runtime(runtime)
    requested_modalities = Modality.parse_list(senses)
    model = runtime.load_model(EmotionModel, weights)
    available_modalities = list_available_modalities(clip, model.config)
    modalities = tuple(modality for modality in requested_modalities if modality in available_modalities)
    if not modalities:
        missing_modality = requested_modalities[0]
        subject = f"{clip.name} has" if missing_modality in model.config.modalities else "The weights have"
        raise InputError(
            f"{subject} no {missing_modality}; add {available_modalities[0]} to senses, "
            "or choose another clip."
        )
    features = extract_clip_features(runtime, model.config, clip, modalities, model.score_features, progress)
    text_roles = [EncoderRole.speech, EncoderRole.sentence] if Modality.text in modalities else []
    result = Emotion(
        clip=clip,
        senses=modalities,
        erased=frozenset(),
        made_with=runtime.describe_provenance(
            EncoderRole.image,
            EncoderRole.audio,
            *text_roles,
            weights=model.digest,
            face_finder=runtime.load_model(FaceLandmarkDetector).digest,
            lip_sync=runtime.load_model(LipSyncModel).digest,
            projection=runtime.load_model(SoundClassifier).digest,
        ),
        _scores=ClipScores(features),
        _model=model,
    )
    return result.erase() if erase_key else result
