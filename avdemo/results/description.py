"""Parts of `describe()` that tasks share."""

from avdemo.media import Clip


def append_audio_track(description: str, clip: Clip) -> str:
    """Return `description`, followed by the audio track that was used if the clip has several."""
    return f"{description} {clip.describe_audio_track()}".rstrip()
