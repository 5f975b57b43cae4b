import json

import av
import numpy as np
import pytest

import avdemo
from avdemo.media import write_picture
from avdemo.tasks.localization.export import compute_still_overlay_size
from tests.fakes import draw_concepts, synthesize_concept
from tests.media_factories import make_video
from tests.scenes import MEDIA_SAMPLE_RATE

UPRIGHT_FRAME = np.vstack([draw_concepts(name, width=224, height=168) for name in ("sheep", "horse")])


@pytest.fixture(scope="module")
def result(runtime, tmp_path_factory):
    """A portrait clip from 1 s on: silent for one more second, and then the horse below is heard."""
    waveform = np.concatenate([np.zeros(2 * MEDIA_SAMPLE_RATE, "f4"), synthesize_concept("horse", 2)])
    frames = [np.ascontiguousarray(np.rot90(UPRIGHT_FRAME, -1))] * 100
    path = make_video(
        tmp_path_factory.mktemp("clip") / "phone.mov",
        frames,
        sound=waveform,
        rate=MEDIA_SAMPLE_RATE,
        rotation=90,
    )
    return avdemo.localize(avdemo.load(path, start=1), runtime=runtime)


def compute_change(clip, time):
    pixels = next(clip.frames(start=time)).pixels
    return np.abs(pixels - UPRIGHT_FRAME[: len(pixels), : pixels.shape[1]].astype(int))


def test_overlay_keeps_the_size_and_audio_and_is_in_sync(result, tmp_path):
    result.save(tmp_path, avdemo.Look(("heat",)))
    with av.open(tmp_path / "overlay.mp4") as file:
        assert [stream.codec_context.name for stream in file.streams] == ["h264", "aac"]
    overlay = avdemo.load(tmp_path / "overlay.mp4")
    assert (overlay.width, overlay.height) == (224, 336)
    assert overlay.duration == pytest.approx(3, abs=0.05)
    assert np.corrcoef(overlay.sound(end=3), result.clip.sound(start=1, end=4))[0, 1] > 0.95
    assert compute_change(overlay, 0.5).mean() < 7
    change = compute_change(overlay, 1.4)
    assert change[:140].mean() < 8
    assert change[220:290, 70:160].mean() > 25


def test_maps_boxes_and_summary_are_saved(result, tmp_path):
    names = [path.name for path in result.save(tmp_path, overlay=False)]
    assert sorted(names) == sorted(path.name for path in tmp_path.iterdir())
    with np.load(tmp_path / "maps.npz") as arrays:
        for name in ("times", "maps", "present", "flow"):
            assert np.array_equal(arrays[name], getattr(result, name))

    frames = json.loads((tmp_path / "boxes.json").read_text())["frames"]
    assert frames[0] == {"time": 1.0, "boxes": [], "sources": []}
    box = frames[35]["boxes"][0]
    assert box["left"] < 112 < box["right"]
    assert 168 < (box["top"] + box["bottom"]) / 2 < box["bottom"] <= 336

    summary = json.loads((tmp_path / "result.json").read_text())
    assert (summary["format"], summary["method"], summary["source"]["start"]) == (1, "hear-the-flow", 1)
    assert summary["heard"][0]["label"] == "horse"
    assert summary["made_with"]["encoders"] == ["fake/image@1", "fake/audio@1"]
    assert str(result.clip.path.parent) not in json.dumps(summary)


def test_cancelled_save_keeps_the_earlier_files(result, tmp_path):
    def cancel_halfway(fraction):
        if fraction > 0.5:
            raise InterruptedError

    result.save(tmp_path)
    expected = {path.name: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(InterruptedError):
        result.save(tmp_path, avdemo.Look(("flow",)), overwrite=True, progress=cancel_halfway)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == expected


def test_photo_with_a_prompt_is_saved_as_an_image(runtime, tmp_path):
    write_picture(tmp_path / "photo.png", UPRIGHT_FRAME[:-1, :-1])
    avdemo.localize(avdemo.load(tmp_path / "photo.png"), "a sheep", runtime=runtime).save(tmp_path / "out")
    change = compute_change(avdemo.load(tmp_path / "out/overlay.png"), 0)
    assert change[50:120, 80:140].mean() > 30
    assert change[220:].mean() < 2


@pytest.mark.parametrize(
    ("size", "expected_size"),
    [((5711, 4283), (5711, 4283)), ((20000, 1000), (20000, 1000)), ((20000, 5000), (10000, 2500))],
)
def test_still_overlay_keeps_the_photo_size_up_to_25_megapixels(size, expected_size):
    assert compute_still_overlay_size(*size) == expected_size
