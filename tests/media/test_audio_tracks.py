import av
import numpy as np
import pytest
from PIL import Image

from avdemo.errors import InputError
from avdemo.media import AudioTrackInfo, audio_tracks, load
from tests.media.patterns import compute_level, make_flat_image, synthesize_beep
from tests.media_factories import add_audio_stream, encode_audio, make_audio, make_video, synthesize_tone

SILENCE = np.zeros(24000, np.float32)
QUIET_TONE = synthesize_tone(0.5, level=0.1)
LOUD_TONE = synthesize_tone(0.5, level=0.5)


def write_tracks(path, waveforms, default_index=0, codecs=None, tags=None, rate=48000):
    with av.open(path, "w") as output:
        streams = []
        for index, waveform in enumerate(waveforms):
            stream = add_audio_stream(output, waveform, rate, codecs[index] if codecs else "flac")
            stream.disposition = av.stream.Disposition.default if index == default_index else 0
            stream.metadata.update(tags[index] if tags else {})
            streams.append(stream)
        for stream, waveform in zip(streams, waveforms, strict=True):
            output.mux(encode_audio(stream, waveform) + stream.encode(None))
    return path


@pytest.mark.parametrize(("default_index", "amplitude"), [(0, 0.1), (1, 0.5)])
def test_an_audible_default_track_is_selected(tmp_path, default_index, amplitude):
    clip = load(write_tracks(tmp_path / "a.mov", [QUIET_TONE, LOUD_TONE], default_index, ["aac", "aac"]))
    assert clip.audio_track == default_index + 1
    assert compute_level(clip.sound()) == pytest.approx(amplitude, abs=0.02)


@pytest.mark.parametrize("default_level", [0, 1e-4, 1e-3], ids=["zeros", "dither", "unconnected_input"])
def test_a_silent_default_track_is_replaced_by_an_audible_track(tmp_path, default_level):
    clip = load(
        write_tracks(tmp_path / "a.mka", [synthesize_tone(0.5, level=default_level), SILENCE, LOUD_TONE])
    )
    assert clip.audio_track == 3
    assert compute_level(clip.sound()) == pytest.approx(0.5, abs=0.02)


def test_a_very_quiet_track_is_preferred_to_a_silent_track(tmp_path):
    assert (
        load(write_tracks(tmp_path / "a.mka", [SILENCE, synthesize_tone(0.5, level=1e-3)])).audio_track == 2
    )


def test_the_default_track_is_kept_if_all_tracks_are_silent(tmp_path):
    assert load(write_tracks(tmp_path / "a.mka", [SILENCE, SILENCE], default_index=1)).audio_track == 2


def test_the_selection_does_not_depend_on_the_span(tmp_path):
    path = write_tracks(tmp_path / "a.mka", [synthesize_beep(2, 1.5), synthesize_tone(2)])
    assert load(path, end=1).audio_track == 1


def test_an_mxf_with_one_stream_per_channel_uses_the_audible_stream(tmp_path):
    with av.open(tmp_path / "a.mxf", "w") as output:
        video = output.add_stream("mpeg2video", 25, width=64, height=48)
        streams = [add_audio_stream(output, SILENCE, codec="pcm_s24le") for _ in range(4)]
        for _ in range(12):
            output.mux(video.encode(av.VideoFrame.from_ndarray(make_flat_image(90), "rgb24")))
        output.mux(video.encode(None))
        for stream, waveform in zip(streams, [SILENCE, SILENCE, LOUD_TONE, SILENCE], strict=True):
            output.mux(encode_audio(stream, waveform[: 12 * 1920]) + stream.encode(None))
    assert compute_level(load(tmp_path / "a.mxf").sound()) == pytest.approx(0.5, abs=0.02)


def test_the_silence_scan_of_a_long_file_is_bounded_and_reaches_its_end(tmp_path, monkeypatch):
    silence = np.zeros(300 * 8000, np.float32)
    late_tone = np.concatenate([silence[: 280 * 8000], synthesize_tone(20, rate=8000)])
    path = write_tracks(tmp_path / "a.mov", [silence, late_tone], codecs=["pcm_s16le"] * 2, rate=8000)
    scanned_durations = []
    convert_to_samples = audio_tracks.convert_to_samples

    def record_frame(frame):
        scanned_durations.append(frame.samples / frame.sample_rate)
        return convert_to_samples(frame)

    monkeypatch.setattr(audio_tracks, "convert_to_samples", record_frame)
    assert load(path).audio_track == 2
    assert sum(scanned_durations) < 2 * 30


def test_audio_track_overrides_the_selection(tmp_path):
    path = write_tracks(tmp_path / "a.mka", [SILENCE, QUIET_TONE, LOUD_TONE])
    assert not load(path, audio_track=1).sound().any()
    assert compute_level(load(path, audio_track=3).sound()) == pytest.approx(0.5, abs=0.02)


def test_audio_track_applies_to_the_replacement_audio(tmp_path):
    video = make_video(tmp_path / "a.mp4", [make_flat_image(0)] * 12, sound=QUIET_TONE)
    clip = load(video, audio=write_tracks(tmp_path / "b.mka", [QUIET_TONE, LOUD_TONE]), audio_track=2)
    assert len(clip.audio_tracks) == 2
    assert compute_level(clip.sound()) == pytest.approx(0.5, abs=0.02)


def test_each_track_has_its_own_content_id(tmp_path):
    path = write_tracks(tmp_path / "a.mka", [SILENCE, QUIET_TONE, LOUD_TONE])
    assert len({load(path, audio_track=number).audio_id[:12] for number in (1, 2, 3)}) == 3
    assert load(path).audio_id == load(path, audio_track=2).audio_id


def test_tracks_are_listed_and_described(tmp_path):
    tags = [{"language": "deu"}, {"title": "Micro\x1b\nphone"}, {}]
    path = write_tracks(tmp_path / "a.mka", [LOUD_TONE, np.stack([LOUD_TONE] * 2), LOUD_TONE], tags=tags)
    assert load(path).audio_tracks == (
        AudioTrackInfo(1, "", "deu", 1),
        AudioTrackInfo(2, "Micro phone", "", 2),
        AudioTrackInfo(3, "", "", 1),
    )
    assert [load(path, audio_track=number).describe_audio_track() for number in (1, 2, 3)] == [
        "Audio track 1 of 3 (deu) was used.",
        "Audio track 2 of 3 (Micro phone) was used.",
        "Audio track 3 of 3 was used.",
    ]


def test_a_single_track_is_not_described(tmp_path):
    assert load(make_audio(tmp_path / "a.wav", LOUD_TONE)).describe_audio_track() == ""


@pytest.mark.parametrize(
    ("audio_track", "message"),
    [
        (3, r"audio_track=3 is out of range: a\.mka has 2 audio tracks"),
        (0, "audio_track must be 1 or greater, got 0"),
        (1.5, r"audio_track must be an integer or None, got 1\.5"),
    ],
)
def test_an_invalid_audio_track_is_rejected(tmp_path, audio_track, message):
    with pytest.raises(InputError, match=message):
        load(write_tracks(tmp_path / "a.mka", [LOUD_TONE] * 2), audio_track=audio_track)


def test_audio_track_is_rejected_for_a_file_without_audio(tmp_path):
    Image.fromarray(make_flat_image(0)).save(tmp_path / "a.png")
    for path in (tmp_path / "a.png", make_video(tmp_path / "a.mp4", [make_flat_image(0)] * 3)):
        assert load(path).audio_track is None
        with pytest.raises(InputError, match="has no audio track"):
            load(path, audio_track=1)


def test_an_undecodable_track_is_skipped_unless_requested(tmp_path):
    path = write_tracks(tmp_path / "a.mov", [QUIET_TONE, LOUD_TONE], codecs=["alac", "aac"])
    path.write_bytes(path.read_bytes().replace(b"alac", b"zzzz"))
    assert compute_level(load(path).sound()) == pytest.approx(0.5, abs=0.02)
    with pytest.raises(InputError, match=r"audio_track=1 of a\.mov cannot be decoded"):
        load(path, audio_track=1)
