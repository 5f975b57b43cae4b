"""Synthetic frames and audio that encode their own time or orientation, and functions that decode it."""

import av
import numpy as np

from tests.ambisonic_fixtures import encode_ambisonics
from tests.media_factories import make_video, synthesize_tone

BARS = np.array([[190, 0, 0], [0, 190, 0], [0, 0, 190], [200, 150, 120], [128, 128, 128], [20, 20, 20]])
BIT_COUNT = 10
# ITU-T H.273 codes.
PQ = 16
HLG = 18
BT2020 = 9
BT709_TO_BT2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
AMBIX_TONE = encode_ambisonics(synthesize_tone(1, 1000, level=0.3), 55, 20)
AMBIX_GAINS = AMBIX_TONE @ AMBIX_TONE[0] / (AMBIX_TONE[0] @ AMBIX_TONE[0])


def make_flat_image(value, width=64, height=48):
    return np.full((height, width, 3), value, np.uint8)


def make_color_bars():
    return np.repeat(np.tile(BARS.astype(np.uint8), (32, 1, 1)), 16, axis=1)


def compute_bar_error(pixels):
    """Return the largest error, in 8-bit levels, at the center of any color bar."""
    height, width, _ = pixels.shape
    centers = ((np.arange(len(BARS)) + 0.5) * width / len(BARS)).astype(int)
    return np.abs(pixels[height // 2, centers] - BARS).max()


def make_corner_markers(width=64, height=32):
    """Return an image that every rotation and reflection changes."""
    pixels = make_flat_image(0, width, height)
    pixels[: height // 2, : width // 2] = 230
    pixels[: height // 2, width // 2 :] = 120
    return pixels


def compute_mean_difference(first, second):
    assert first.shape == second.shape
    return np.abs(first.astype(float) - second).mean()


def make_numbered_frames(frame_count, first=0, height=32):
    """Yield frames that show their own index in binary."""
    for index in range(first, first + frame_count):
        row = np.repeat([200 * (index >> bit & 1) for bit in range(BIT_COUNT)], 16)
        yield np.tile(row.astype(np.uint8)[None, :, None], (height, 1, 3))


def read_frame_number(pixels):
    height, width, _ = pixels.shape
    return sum(
        int(pixels[height // 2, int((bit + 0.5) * width / BIT_COUNT), 1] > 100) << bit
        for bit in range(BIT_COUNT)
    )


def read_frame_numbers(frames):
    return [read_frame_number(frame.pixels) for frame in frames]


def synthesize_beep(seconds, onset, rate=48000):
    times = np.arange(round(seconds * rate)) / rate
    return synthesize_tone(seconds, 880, rate) * ((times >= onset) & (times < onset + 0.2))


def find_beep_time(samples, rate=16000):
    assert np.abs(samples).max() > 0.1
    return np.argmax(np.abs(samples) > 0.5 * np.abs(samples).max()) / rate


def find_flash_time(clip):
    return next(frame.time for frame in clip.frames() if frame.pixels.mean() > 128)


def make_flash_and_beep_video(
    path, fps=25, seconds=2, offset=0.0, video_delay=0.0, audio_delay=0.0, **options
):
    """Write a video that flashes and beeps 1 s after the timestamp `offset`, and return `path`."""
    times = np.arange(round(video_delay * fps), round(seconds * fps)) / float(fps)
    frames = [make_flat_image(255 if 0.999 < time < 1.2 else 0) for time in times]
    audio = synthesize_beep(seconds - audio_delay, 1 - audio_delay, options.get("rate", 48000))
    timestamps = times + offset if offset or video_delay else None
    return make_video(path, frames, fps, audio, times=timestamps, audio_start=offset + audio_delay, **options)


def compute_level(samples):
    """Return the amplitude of a sine, measured on the middle half of `samples`."""
    margin = samples.shape[-1] // 4
    return np.sqrt(2 * np.mean(np.square(samples[..., margin:-margin]), axis=-1))


def measure_ambisonic_gains(track):
    """Return the gains of the track's W, Y, Z and X components, relative to W."""
    samples = track.read_samples(48000, 0.2, 0.8)
    return samples @ samples[0] / (samples[0] @ samples[0])


def read_first_frame(clip, **options):
    return next(clip.frames(**options)).pixels


def read_packets(path, **stream_selection):
    with av.open(path) as container:
        return [bytes(packet) for packet in container.demux(**stream_selection) if packet.size]


def encode_hdr_signal(linear_rgb, transfer):
    """Convert linear BT.709 (..., 3), where 1 is 203 nits, to a 16-bit BT.2020 signal (ITU-R BT.2100)."""
    nits = 203 * linear_rgb @ BT709_TO_BT2020.T
    if transfer == PQ:
        power = (nits / 10000) ** (2610 / 16384)
        signal = ((3424 / 4096 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)
    else:
        scene_light = (nits / 1000) ** (1 / 1.2)
        log_segment = 0.17883277 * np.log(np.maximum(12 * scene_light - 0.28466892, 1e-9)) + 0.55991073
        signal = np.where(scene_light <= 1 / 12, np.sqrt(3 * scene_light), log_segment)
    return np.rint(65535 * signal).astype(np.uint16)
