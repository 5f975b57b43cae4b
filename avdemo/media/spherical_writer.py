"""Write 360° video and ambisonic audio, with the metadata that YouTube and players require."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import av
import numpy as np

from avdemo.core.filesystem import write_atomically
from avdemo.errors import InputError
from avdemo.media.ambisonics import AmbisonicTrack
from avdemo.media.clip import Clip
from avdemo.media.equirectangular import Panorama
from avdemo.media.muxing import OUTPUT_SAMPLE_RATE, create_mp4, encode_audio_blocks
from avdemo.media.passthrough import MainAudio
from avdemo.media.source_video import add_source_video
from avdemo.media.writers import write_with_audio
from avdemo.progress import Progress, ignore_progress


def write_spherical_video(
    path: Path, panorama: Panorama, audio_blocks: Iterator[np.ndarray], progress: Progress = ignore_progress
) -> None:
    """Write the whole source as an MP4, with AmbiX blocks (4, n) at 48 kHz as its ambisonic track."""
    clip = _remove_trim(panorama.clip)
    with suppress(InputError):  # without an ambisonic track, `audio_blocks` replaces the track in use
        clip = AmbisonicTrack.from_clip(clip).clip
    stereo_mode = "top-bottom" if panorama.is_stacked else "mono"
    write_with_audio(path, clip, MainAudio(audio_blocks, 4, is_ambisonic=True), progress, stereo_mode)


def write_video_track(path: Path, clip: Clip, progress: Progress) -> None:
    """Copy the whole video stream of `clip`, which must be playable, into an MP4 with no other stream."""
    with create_mp4(path) as writer:
        add_source_video(writer, _remove_trim(clip), progress)


def write_ambisonics(path: Path, audio_blocks: Iterator[np.ndarray], rate: int = OUTPUT_SAMPLE_RATE) -> None:
    """Write ambisonic blocks (4, n) as float WAV or 16-bit FLAC, according to the suffix of `path`."""
    is_wav = path.suffix == ".wav"
    options = {"rf64": "auto"} if is_wav else {}
    with (
        write_atomically(path) as temporary_path,
        av.open(str(temporary_path), "w", path.suffix[1:], container_options=options) as output,
    ):
        stream: Any = output.add_stream("pcm_f32le" if is_wav else "flac", rate)
        # FFmpeg remixes channels that have loudspeaker positions. FLAC always implies "quad".
        stream.cctx.layout = av.AudioLayout("4 channels" if is_wav else "quad")
        for packet in encode_audio_blocks(stream, audio_blocks):
            output.mux(packet)


def _remove_trim(clip: Clip) -> Clip:
    return replace(clip, start=0.0, end=clip.source_duration)
