import csv
import json
from xml.etree import ElementTree

import numpy as np
import pytest

import avdemo
from avdemo.cli import main
from avdemo.features.audio_windows import iter_audio_features
from avdemo.media import write_picture
from avdemo.tasks.emotion.labels import LABELS
from avdemo.tasks.emotion.reading import get_top_label
from tests.media_factories import make_audio, make_video
from tests.scenes import EXAMPLES, LAUGH, MEDIA_SAMPLE_RATE, load_portrait
from tests.tasks.emotion.synthetic_clips import draw_frame, synthesize_voice, write_emotion_video

HAPPY_SECONDS = range(5, 8)


@pytest.fixture(scope="module")
def result(emotion_runtime, tmp_path_factory):
    path = write_emotion_video(tmp_path_factory.mktemp("emotion") / "happy.mp4", 13, HAPPY_SECONDS)
    return avdemo.read_emotion(avdemo.load(path), runtime=emotion_runtime)


@pytest.fixture(scope="module")
def laugh_result(real_runtime):
    """Neutral speech, with a laugh from 5 to 8 s."""
    return avdemo.read_emotion(avdemo.load(LAUGH), runtime=real_runtime)


def get_peak_segment(result):
    return max(result.segments, key=lambda segment: segment.attention)


def is_neutral_or_unconfident(result):
    return result.label == "neutral" or not result.confident


def test_happy_segments_among_neutral_ones_decide_the_label_and_are_key(result):
    assert result.label == "happiness"
    assert result.confident
    assert tuple(result.probabilities) == LABELS
    assert sum(result.probabilities.values()) == pytest.approx(1)
    assert [segment.start for segment in result.segments] == list(range(13))
    peak = get_peak_segment(result)
    assert peak.attention == pytest.approx(1)
    assert peak.label == "happiness"
    assert peak.key
    assert {segment.start for segment in result.segments if segment.key} <= set(HAPPY_SECONDS)


def test_erasing_segments_changes_the_prediction_and_erasing_none_restores_it(result):
    erased_result = result.erase(range(4, 9))
    assert erased_result.label == "neutral"
    assert erased_result.describe().startswith("Without 5 segments")
    assert [segment.attention for segment in erased_result.segments if segment.erased] == [0] * 5
    assert result.erase().probabilities["happiness"] < result.probabilities["happiness"]
    assert erased_result.erase([]).probabilities == result.probabilities


@pytest.mark.parametrize(
    ("indices", "message"),
    [(range(13), "every segment"), ([13], "0 to 12, got 13"), ([-1], "got -1"), ([1.5], "got 1.5")],
)
def test_invalid_erasures_are_rejected(result, indices, message):
    with pytest.raises(avdemo.InputError, match=message):
        result.erase(indices)


@pytest.mark.parametrize("modality", ["picture", "sound"])
def test_selecting_one_modality_equals_a_file_with_only_that_modality(
    emotion_runtime, result, modality, tmp_path
):
    unimodal_result = avdemo.read_emotion(result.clip, senses=modality, runtime=emotion_runtime)
    assert unimodal_result.probabilities == pytest.approx(result.alone[modality], abs=1e-5)
    if modality == "sound":
        path = make_audio(tmp_path / "voice.flac", result.clip.sound(MEDIA_SAMPLE_RATE) / 4)
    else:
        path = write_emotion_video(tmp_path / "silent.mp4", 13, HAPPY_SECONDS, has_audio=False)
    file_result = avdemo.read_emotion(avdemo.load(path), senses="picture,sound", runtime=emotion_runtime)
    assert file_result.senses == (modality,)
    assert file_result.probabilities == pytest.approx(unimodal_result.probabilities, abs=0.02)
    assert get_peak_segment(file_result).start in HAPPY_SECONDS


def test_a_span_of_a_rotated_video_keeps_the_source_times(emotion_runtime, tmp_path):
    frames = [draw_frame(70 <= second < 73) for second in range(100)]
    path = make_video(tmp_path / "phone.mov", frames, 1, rotation=90)
    result = avdemo.read_emotion(avdemo.load(path, start=60.2, end=80.7), runtime=emotion_runtime)
    assert (result.segments[0].start, result.segments[-1].end) == (60.2, 80.7)
    assert 70 <= get_peak_segment(result).start < 73


def test_a_long_clip_keeps_its_resolution_and_its_plot_keeps_a_brief_peak(emotion_runtime, tmp_path):
    waveform = np.zeros(250 * MEDIA_SAMPLE_RATE, np.float32)
    waveform[200 * MEDIA_SAMPLE_RATE : 203 * MEDIA_SAMPLE_RATE] = synthesize_voice(True, 3)
    result = avdemo.read_emotion(
        avdemo.load(make_audio(tmp_path / "long.wav", waveform)), runtime=emotion_runtime
    )
    columns = result.build_plot_columns()
    peak_index = int(get_peak_segment(result).start)
    assert len(result.segments) == 250
    assert len(columns.attention) == 125
    assert 200 <= peak_index < 203
    assert 200 <= columns.edges[columns.attention.sum(1).argmax()] < 203
    assert peak_index in result.select_highlights(8)


def test_a_photo_is_one_segment_and_can_be_saved(emotion_runtime, tmp_path):
    write_picture(tmp_path / "happy.png", draw_frame(True))
    result = avdemo.read_emotion(avdemo.load(tmp_path / "happy.png"), runtime=emotion_runtime)
    assert result.label == "happiness"
    assert len(result.segments) == 1
    assert all(path.stat().st_size for path in result.save(tmp_path / "output"))


def test_a_photo_with_audio_has_its_thumbnail_in_every_segment(emotion_runtime, tmp_path):
    write_picture(tmp_path / "neutral.png", draw_frame(False))
    audio_path = make_audio(tmp_path / "voice.wav", synthesize_voice(False, 2))
    result = avdemo.read_emotion(avdemo.load(tmp_path / "neutral.png", audio_path), runtime=emotion_runtime)
    assert len(result.segments) == 4
    assert result.get_thumbnail(3) == result.get_thumbnail(0)


@pytest.mark.parametrize(
    ("senses", "message"),
    [("sound", "cow.jpg has no sound"), ("smell", "senses must be one of .*smell"), ([], "senses must have")],
)
def test_a_missing_or_unknown_modality_is_named(runtime, senses, message):
    with pytest.raises(avdemo.InputError, match=message):
        avdemo.read_emotion(avdemo.load(EXAMPLES / "cow.jpg"), senses=senses, runtime=runtime)


def test_a_path_is_rejected_as_a_clip(runtime):
    with pytest.raises(avdemo.InputError, match="clip must be a Clip"):
        avdemo.read_emotion(LAUGH, runtime=runtime)


@pytest.mark.slow
def test_the_command_saves_a_consistent_figure_table_and_summary(emotion_runtime, result, tmp_path, capsys):
    paths = [str(result.clip.path), str(tmp_path / "absent.mp4")]
    assert main(["emotion", *paths, "-o", str(tmp_path), "--erase-key"], runtime=emotion_runtime) == 1
    expected = result.erase()
    output_directory = tmp_path / "happy"
    assert expected.describe() in capsys.readouterr().out
    summary = json.loads((output_directory / "result.json").read_text())
    assert summary["probabilities"] == pytest.approx(expected.probabilities)
    assert summary["settings"]["erased"] == sorted(expected.erased)
    rows = list(csv.DictReader((output_directory / "emotion.csv").read_text("utf-8-sig").splitlines()))
    expected_happiness = [segment.probabilities["happiness"] for segment in expected.segments]
    assert [float(row["happiness"]) for row in rows] == pytest.approx(expected_happiness, abs=1e-4)
    assert [row["erased"] for row in rows] == [str(int(segment.key)) for segment in result.segments]
    assert avdemo.load(output_directory / "emotion.png").width == 1800
    svg_text = "".join(ElementTree.parse(output_directory / "emotion.svg").getroot().itertext())
    assert "not what a person feels" in svg_text


@pytest.mark.slow
def test_a_real_laugh_is_confident_happiness_in_either_modality(laugh_result):
    assert laugh_result.label == "happiness"
    assert laugh_result.confident
    assert [get_top_label(laugh_result.alone[modality]) for modality in ("picture", "sound")] == [
        "happiness"
    ] * 2
    assert [person.confident for person in laugh_result.people] == [False, True, False]
    assert laugh_result.people[1].label == "happiness"
    assert 5 <= get_peak_segment(laugh_result).start < 8
    assert all(len(segment.faces) == 1 for segment in laugh_result.segments)


@pytest.mark.slow
@pytest.mark.xfail(
    strict=False, reason="The words of a greeting give person 1 happiness 0.40 and neutral 0.34."
)
def test_only_the_laughing_person_is_happy(laugh_result):
    assert [person.label for person in laugh_result.people] == ["neutral", "happiness", "neutral"]


@pytest.mark.slow
def test_real_speech_is_neutral_without_the_laugh(laugh_result):
    assert laugh_result.erase(range(4, 9)).label == "neutral"


@pytest.mark.slow
def test_real_faces_and_voices_are_neutral_without_the_laugh(real_runtime):
    result = avdemo.read_emotion(avdemo.load(LAUGH), senses="picture,sound", runtime=real_runtime)
    assert result.label == "happiness"
    assert result.erase(range(4, 9)).label == "neutral"


def test_a_real_smile_in_a_rotated_video_is_happiness(real_runtime, tmp_path):
    frame = np.ascontiguousarray(np.rot90(load_portrait("smiling"), -1))
    path = make_video(tmp_path / "phone.mov", [frame], 1, rotation=90)
    assert avdemo.read_emotion(avdemo.load(path), runtime=real_runtime).label == "happiness"


@pytest.mark.parametrize(
    "name", ["talker.mp4", "drums-and-guitar.mp4", "dog-and-sheep.mp4", "cow.jpg", "cow.ogg"]
)
def test_an_everyday_clip_is_neutral_or_unconfident(real_runtime, name):
    clip = avdemo.load(EXAMPLES / name, end=1)
    assert is_neutral_or_unconfident(avdemo.read_emotion(clip, runtime=real_runtime))


@pytest.mark.parametrize("seconds", [0.02, 3])
def test_black_frames_and_silence_express_no_emotion(real_runtime, tmp_path, seconds):
    silence = np.zeros(round(seconds * MEDIA_SAMPLE_RATE), np.float32)
    frames = [np.zeros((96, 160, 3), np.uint8)] * round(50 * seconds)
    for path in (
        make_video(tmp_path / "black.mp4", frames, 50, silence),
        make_audio(tmp_path / "silence.wav", silence),
    ):
        result = avdemo.read_emotion(avdemo.load(path), runtime=real_runtime)
        assert is_neutral_or_unconfident(result)
        assert "No voice is heard" in result.describe()
        assert "NaN" not in json.dumps(result.to_summary())


def test_a_silent_audio_file_shorter_than_a_segment_can_be_saved(runtime, tmp_path):
    path = make_audio(tmp_path / "silence.wav", np.zeros(MEDIA_SAMPLE_RATE // 50, np.float32))
    paths = avdemo.read_emotion(avdemo.load(path), runtime=runtime).save(tmp_path / "output")
    assert len(json.loads(paths[-1].read_text())["segments"]) == 1


def test_the_voice_reuses_the_audio_blocks_of_the_sound_model(isolated_runtime, tmp_path):
    clip = avdemo.load(make_audio(tmp_path / "voice.wav", synthesize_voice(is_happy=False, seconds=5)))
    context_seconds = isolated_runtime.load_sound_model().config.context_seconds
    list(iter_audio_features(isolated_runtime.features, clip, context_seconds))
    batch_sizes = isolated_runtime.encoders.audio.batch_sizes
    batch_sizes.clear()
    assert "sound" in avdemo.read_emotion(clip, runtime=isolated_runtime).alone
    assert batch_sizes == []
