"""`find_similar_moments`: the spans of a video that resemble a photo or a frame."""

from dataclasses import dataclass, replace

import numpy as np

from avdemo.core.timecode import format_time
from avdemo.core.validation import validate_arguments
from avdemo.errors import InputError
from avdemo.features.batching import encode_images
from avdemo.features.sparse_video import CROP_SIDE, KEYFRAME_GRID
from avdemo.media import Clip, MediaType, require_clip
from avdemo.media.borders import crop_borders
from avdemo.models.base import EncoderRole
from avdemo.models.uboco import EventEncoder
from avdemo.ontology.text_matching import ClassifierMatch
from avdemo.progress import Progress, ignore_progress
from avdemo.runtime import Runtime, resolve_runtime
from avdemo.tasks.grounding.model import Method
from avdemo.tasks.grounding.moment import Modality
from avdemo.tasks.grounding.query import QueryPlan, SearchTarget
from avdemo.tasks.grounding.result import Moments
from avdemo.tasks.grounding.search_state import SearchState
from avdemo.tasks.grounding.visual_search import VideoSearch, convert_regions


@dataclass(frozen=True)
class ExampleImage:
    name: str
    embedding: np.ndarray  # (D,)

    @classmethod
    def from_clip(cls, example: Clip, runtime: Runtime) -> "ExampleImage":
        """Encode a photo, or a video's frame at its in point, as a keyframe is encoded."""
        if not example.has_frames:
            raise InputError(f"example must be a photo or a video, but {example.name} has only sound.")
        frame = next(crop_borders(example).frames(size=(CROP_SIDE, CROP_SIDE)))
        embedding = encode_images(runtime.encoders, [frame.pixels], KEYFRAME_GRID).pooled[0]
        position = f" at {format_time(example.start)}" if example.media_type is MediaType.video else ""
        return cls(example.name + position, embedding.astype(np.float32))

    def compute_similarity(self, image_embeddings: np.ndarray, encoder: EventEncoder) -> np.ndarray:
        """Return the (N,) similarities of (N, D) images, on the scale of a sentence's similarities."""
        config = encoder.config
        cosines = encoder.whiten_embeddings(image_embeddings) @ encoder.whiten_embeddings(self.embedding)
        return config.match_threshold + config.example_scale * (cosines - config.example_threshold)

    def search_clip(self, runtime: Runtime, clip: Clip, progress: Progress) -> Moments:
        if clip.media_type is not MediaType.video:
            raise InputError(f"clip must be a video to be searched by an example, got {clip.name}.")
        encoder = runtime.load_model(EventEncoder)
        index = VideoSearch(runtime.features, clip, encoder, False, progress).load_index()
        similarity = index.compute_similarity(self.embedding, self)
        # A similar image is either there or not, however many other scenes the video has.
        similarity = replace(similarity, threshold=encoder.config.match_threshold)
        modalities = (Modality.picture,)
        state = SearchState.from_plan(
            clip, QueryPlan(SearchTarget(self.name, modalities, ClassifierMatch()), ())
        )
        state.included.add_result(convert_regions(similarity), Modality.picture)
        made_with = runtime.describe_provenance(EncoderRole.image, events=encoder.digest)
        return state.build_moments(state.included, self.name, Method.events, modalities, False, made_with)


@validate_arguments
def find_similar_moments(
    clip: Clip, example: Clip, *, progress: Progress = ignore_progress, runtime: Runtime | None = None
) -> Moments:
    """Find every span of a video that resembles an image.

    Args:
        clip: A video, from `load`.
        example: A photo, or a video whose frame at its in point is the image: `load(path, start=12.5)`.
        progress: Called with the fraction done, from 0 to 1.
        runtime: The encoders, weights and cache to use. By default the shared runtime.

    Returns:
        The same as `find_moments`, with the example's name as the `query`.

    Raises:
        InputError: `clip` is not a video, or `example` has no image.
        ModelError: An encoder cannot be downloaded or loaded.
    """
    require_clip(clip, "find_similar_moments")
    require_clip(example, "find_similar_moments")
    runtime = resolve_runtime(runtime)
    result = ExampleImage.from_clip(example, runtime).search_clip(runtime, clip, progress)
    progress(1.0)
    return result
