"""`track_speakers`: a face track for each person, with the probability that they are speaking."""

from collections import defaultdict

import numpy as np

from avdemo.core.validation import validate_arguments
from avdemo.features.active_speaker import SpeakerTracker, format_person_label
from avdemo.features.face_tracks import require_video
from avdemo.features.speech_embeddings import get_frame_range
from avdemo.media import Clip, require_clip
from avdemo.models.face_detector import FaceLandmarkDetector
from avdemo.models.lip_sync import MOUTH_FRAME_RATE, LipSyncModel
from avdemo.progress import Progress, ignore_progress
from avdemo.runtime import Runtime, resolve_runtime
from avdemo.tasks.speakers.result import Speakers, SpeakerTrack
from avdemo.weights import WeightsSource


@validate_arguments
def track_speakers(
    clip: Clip,
    *,
    weights: WeightsSource = None,
    progress: Progress = ignore_progress,
    runtime: Runtime | None = None,
) -> Speakers:
    """Track the face of each person in a video, and find when each is speaking.

    Args:
        clip: A video, from `load`. Without audio, faces are tracked and nobody speaks.
        weights: The output of `avdemo train face-detector`: a file, a directory or a Hub repository. By
            default the shipped ones.
        progress: Called with the fraction done, from 0 to 1. An exception that it raises cancels the work.
        runtime: The weights and cache to use. By default the shared runtime. No encoder is loaded.

    Returns:
        A track for each person, in order of appearance.

    Raises:
        InputError: The clip is not a video, or the weights are not a face detector's.
    """
    require_clip(clip, "track_speakers")
    require_video(clip)
    runtime = resolve_runtime(runtime)
    detector = runtime.load_model(FaceLandmarkDetector, weights)
    lip_model = runtime.load_model(LipSyncModel)
    frames = get_frame_range(clip)
    parts = defaultdict[int, list[tuple[np.ndarray, ...]]](list)
    for chunk in SpeakerTracker(runtime.features, clip, detector, lip_model).iter_chunks():
        for segment in chunk.segments:
            times = np.array(segment.face.frame_range) / MOUTH_FRAME_RATE
            parts[segment.person_index].append((times, segment.face.boxes, segment.speaking))
        progress((chunk.frame_range.stop - frames.start) / len(frames))
    tracks = [
        SpeakerTrack(format_person_label(index), *map(np.concatenate, zip(*parts[index], strict=True)))
        for index in sorted(parts)
    ]
    return Speakers(clip, tracks, {"weights": detector.digest, "lip_sync": lip_model.digest})
