"""Dense video and audio features in windows of a few chunks, each joined with its neighbours."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice, repeat

from avdemo.features.audio import AudioFeatures
from avdemo.features.audio_windows import iter_audio_features
from avdemo.features.base import concatenate_features
from avdemo.features.dense_video import DenseVideoExtractor, VideoFeatures
from avdemo.features.store import FeatureStore
from avdemo.media import Clip


@dataclass(frozen=True)
class ContextWindow:
    """The center chunks, with one more chunk of context on each side where the clip has one."""

    center_chunks: list[VideoFeatures]
    video: VideoFeatures  # with the context
    audio: AudioFeatures | None  # with the context
    center_frames: slice  # of `video`

    @cached_property
    def center_video(self) -> VideoFeatures:
        return concatenate_features(self.center_chunks)


def iter_context_windows(
    store: FeatureStore,
    clip: Clip,
    center_chunk_count: int = 1,
    with_audio: bool = True,
    audio_context_seconds: float | None = None,
) -> Iterator[ContextWindow]:
    """Yield windows whose centers cover the clip once. Memory does not grow with its length.

    `audio_context_seconds` is the `context_seconds` of the model that reads the audio embeddings.
    """
    audio_chunks = (
        iter_audio_features(store, clip, audio_context_seconds, is_frame_aligned=True)
        if with_audio
        else repeat(None)
    )
    chunks = zip(store.iter_chunks(DenseVideoExtractor(), clip), audio_chunks, strict=False)
    before: list[tuple[VideoFeatures, AudioFeatures | None]] = []
    after = [next(chunks)]
    while after:
        center = after + list(islice(chunks, center_chunk_count - 1))
        following = next(chunks, None)
        after = [following] if following else []
        context = before + center + after
        audio = [audio for _, audio in context if audio]
        start = sum(len(video.times) for video, _ in before)
        yield ContextWindow(
            center_chunks=[video for video, _ in center],
            video=concatenate_features([video for video, _ in context]),
            audio=concatenate_features(audio) if audio else None,
            center_frames=slice(start, start + sum(len(video.times) for video, _ in center)),
        )
        before = center[-1:]
