"""The only code that reads or writes media. Other packages get upright RGB, float32 audio and seconds."""

from avdemo.media.audio_tracks import AudioTrackInfo
from avdemo.media.clip import PROBE_SECONDS, Clip, Frame, MediaType, fit, load, require_clip
from avdemo.media.files import PathLike, compute_content_id, find_media, is_media
from avdemo.media.limits import MAX_DURATION, MAX_PHOTO_PIXELS, MAX_SIDE
from avdemo.media.writers import encode_jpeg, overwrite_sound, write_picture, write_sound, write_video

__all__ = [
    "MAX_DURATION",
    "MAX_PHOTO_PIXELS",
    "MAX_SIDE",
    "PROBE_SECONDS",
    "AudioTrackInfo",
    "Clip",
    "Frame",
    "MediaType",
    "PathLike",
    "compute_content_id",
    "encode_jpeg",
    "find_media",
    "fit",
    "is_media",
    "load",
    "overwrite_sound",
    "require_clip",
    "write_picture",
    "write_sound",
    "write_video",
]
