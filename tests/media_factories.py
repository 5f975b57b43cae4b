"""Writing small synthetic media files with PyAV alone."""

from fractions import Fraction
from itertools import chain
from pathlib import Path

import av
import numpy as np

VIDEO_CODECS = {".webm": "libvpx", ".mpg": "mpeg2video", ".wmv": "wmv2", ".gif": "gif"}
AUDIO_CODECS = {
    ".webm": "libopus",
    ".opus": "libopus",
    ".ogg": "libopus",
    ".wav": "pcm_f32le",
    ".aiff": "pcm_s16be",
    ".flac": "flac",
    ".mp3": "libmp3lame",
    ".avi": "pcm_s16le",
    ".mpg": "mp2",
    ".wmv": "wmav2",
}
CODEC_OPTIONS = {
    "libx264": {"preset": "veryfast", "crf": "12"},
    "libx265": {"preset": "ultrafast", "crf": "12", "x265-params": "log-level=none"},
    "libvpx": {"deadline": "realtime", "crf": "4", "qmax": "10"},
    "libvpx-vp9": {"deadline": "realtime", "crf": "4", "qmax": "10"},
}
BT709 = {"colorspace": 1, "color_primaries": 1, "color_trc": 1, "color_range": 1}


def synthesize_tone(seconds, frequency=440, rate=48000, level=0.5):
    """Return a float32 sine (n,) of `frequency` Hz and amplitude `level`, sampled at `rate` Hz."""
    return (level * np.sin(2 * np.pi * frequency * np.arange(round(seconds * rate)) / rate)).astype("f4")


def make_video(
    path,
    frames,
    fps=25,
    sound=None,
    rate=48000,
    rotation=0,
    *,
    hflip=False,
    times=None,
    codec=None,
    pix_fmt="yuv420p",
    options=None,
    settings=BT709,
    sound_codec=None,
    audio_start=0.0,
    layout=None,
    is_audio_first=False,
    container_format=None,
    container_options=None,
):
    """Write uint8 RGB frames (H, W, 3), and optional float32 audio (n,) or (channels, n); return the path.

    Frames are stored as given and tagged for display rotated `rotation` degrees counterclockwise, then
    mirrored if `hflip`. `times` gives each frame's timestamp in seconds instead of index / fps. The suffix
    selects the container and default codecs. `options` go to the encoder and `settings` onto its context.
    """
    path = Path(path)
    fps = Fraction(fps).limit_denominator(1001)
    time_base = 1 / fps if times is None else Fraction(1, 60000)
    codec = codec or VIDEO_CODECS.get(path.suffix, "libx264")
    frames = iter(frames)
    first_frame = next(frames)
    with av.open(str(path), "w", container_format, container_options=container_options) as output:
        if sound is not None and is_audio_first:
            audio_stream = add_audio_stream(output, sound, rate, sound_codec, layout)
        options = CODEC_OPTIONS.get(codec, {"qmax": "3"}) | (options or {})
        video_stream = output.add_stream(codec, fps, options, time_base=time_base)
        video_stream.cctx.height, video_stream.cctx.width = first_frame.shape[:2]
        video_stream.cctx.pix_fmt = pix_fmt
        for name, value in settings.items():
            setattr(video_stream.codec_context, name, value)
        if rotation or hflip:
            video_stream.set_display_rotation(rotation, hflip=hflip)
        if sound is not None and not is_audio_first:
            audio_stream = add_audio_stream(output, sound, rate, sound_codec, layout)
        packets = []
        reformatter = av.video.reformatter.VideoReformatter()
        for index, pixels in enumerate(chain([first_frame], frames)):
            frame = reformatter.reformat(
                av.VideoFrame.from_ndarray(pixels, "rgb24" if pixels.dtype == np.uint8 else "rgb48le"),
                format=pix_fmt,
                dst_colorspace={1: "ITU709", 9: "BT2020"}.get(settings.get("colorspace"), "ITU601"),
                dst_color_range=settings.get("color_range", 1),
            )
            frame.pts = index if times is None else round(times[index] / time_base)
            frame.time_base = time_base
            packets += video_stream.encode(frame)
        packets += video_stream.encode(None)
        for packet in packets:
            packet.duration = round(1 / fps / packet.time_base)
        if sound is not None:
            packets += encode_audio(audio_stream, sound, audio_start) + audio_stream.encode(None)
        output.mux(sorted(packets, key=lambda packet: packet.dts * packet.time_base))
    return path


def make_audio(
    path, samples, rate=48000, *, codec=None, layout=None, container_format=None, container_options=None
):
    """Write float32 samples (n,) or (channels, n); return the path. The suffix selects the format."""
    with av.open(str(path), "w", container_format, container_options=container_options) as output:
        stream = add_audio_stream(output, samples, rate, codec, layout)
        output.mux(encode_audio(stream, samples) + stream.encode(None))
    return Path(path)


def add_audio_stream(output, samples, rate=48000, codec=None, layout=None):
    """Add and return an audio stream with as many channels as `samples` has."""
    channel_count = len(np.atleast_2d(samples))
    codec = codec or AUDIO_CODECS.get(Path(output.name).suffix, "aac")
    options = {"aac_coder": "fast"} if codec == "aac" else {}
    stream = output.add_stream(codec, rate, options, layout=layout or f"{channel_count}c")
    stream.cctx.bit_rate = 64000 * channel_count
    return stream


def encode_audio(stream, samples, start=0.0):
    """Return the packets for `samples` that begin at `start` seconds. The encoder is not flushed."""
    interleaved_samples = np.ascontiguousarray(np.atleast_2d(samples).T, np.float32).reshape(1, -1)
    frame = av.AudioFrame.from_ndarray(interleaved_samples, "flt", stream.cctx.layout.name)
    frame.sample_rate = stream.cctx.rate
    frame.time_base = Fraction(1, stream.cctx.rate)
    frame.pts = round(start * stream.cctx.rate)
    return stream.encode(frame)
