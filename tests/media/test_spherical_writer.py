import av
import numpy as np
import pytest

from avdemo import InputError, load
from avdemo.media.ambisonics import AmbisonicTrack
from avdemo.media.equirectangular import Panorama
from avdemo.media.spherical_writer import write_ambisonics, write_spherical_video
from tests.ambisonic_fixtures import load_panorama
from tests.media.patterns import (
    AMBIX_GAINS,
    AMBIX_TONE,
    measure_ambisonic_gains,
    read_first_frame,
    read_packets,
)
from tests.media_factories import make_video, synthesize_tone


def export_panorama(path, clip):
    write_spherical_video(path, Panorama.from_clip(clip), iter([AMBIX_TONE]))
    return load(path)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", {}),
        ("a.mkv", {}),
        ("a.webm", {"codec": "libvpx-vp9"}),
        ("a.mov", {"times": 2 + np.arange(25) / 25}),
    ],
)
def test_an_export_copies_the_video_and_adds_spatial_metadata(tmp_path, name, options):
    frames = [np.roll(load_panorama(), 8 * index, 1) for index in range(25)]
    source = load(make_video(tmp_path / name, frames, **options), start=0.5)
    clip = export_panorama(tmp_path / "output.mp4", source)
    assert read_packets(clip.path, video=0) == read_packets(source.path, video=0)
    assert clip.duration == pytest.approx(1, abs=0.05)
    assert np.array_equal(read_first_frame(clip, start=0.6), read_first_frame(source, start=0.6))
    assert measure_ambisonic_gains(AmbisonicTrack.from_clip(clip)) == pytest.approx(AMBIX_GAINS, abs=0.02)
    assert clip.audio_source.is_ambisonic
    assert b"SA3D" in clip.path.read_bytes()


def test_the_stereo_mode_is_kept_by_transcoding_and_by_copying(tmp_path):
    vp8_clip = load(make_video(tmp_path / "a.webm", [np.vstack([load_panorama()] * 2)] * 25))
    transcoded_clip = export_panorama(tmp_path / "transcoded.mp4", vp8_clip)
    copied_clip = export_panorama(tmp_path / "copied.mp4", transcoded_clip)
    assert Panorama.from_clip(copied_clip).is_stacked
    assert b"st3d" in copied_clip.path.read_bytes()


def test_an_export_does_not_overwrite_its_source(tmp_path):
    clip = load(make_video(tmp_path / "a.mp4", [load_panorama()] * 2))
    with pytest.raises(InputError, match="overwrite"):
        export_panorama(clip.path, clip)


def test_an_ambisonic_wav_has_no_loudspeaker_layout(tmp_path):
    samples = np.stack([synthesize_tone(0.1, frequency) for frequency in (200, 300, 400, 500)])
    write_ambisonics(tmp_path / "a.wav", iter([samples]))
    with av.open(tmp_path / "a.wav") as container:
        assert container.streams[0].cctx.layout.name == "4 channels"
    assert np.array_equal(load(tmp_path / "a.wav").sound(48000, channels=4), samples)
