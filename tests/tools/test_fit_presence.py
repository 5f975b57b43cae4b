import json
from dataclasses import replace

import pytest

import avdemo
from avdemo.tasks.localization.model import HearTheFlowLocalizer
from tests.fakes import draw_concepts, synthesize_concept
from tests.media_factories import make_video
from tests.scenes import MEDIA_SAMPLE_RATE
from tools.fit_presence import fit_presence


@pytest.mark.slow
def test_fitted_model_separates_own_from_mismatched_audio_without_the_test_split(runtime, tmp_path):
    (tmp_path / "clips").mkdir()
    rows = [{"file": "missing.mp4", "split": "test"}]
    for name, split in ("dog", "train"), ("sheep", "train"), ("horse", "val"), ("piano", "val"):
        waveform = synthesize_concept(name, 1)
        path = tmp_path / f"clips/{name}.mp4"
        make_video(path, [draw_concepts(name)] * 5, 5, sound=waveform, rate=MEDIA_SAMPLE_RATE)
        rows.append({"file": path.name, "label": name, "split": split})
    (tmp_path / "clips/manifest.jsonl").write_text("\n".join(map(json.dumps, rows)))

    config = replace(
        runtime.load_model(HearTheFlowLocalizer).config, presence_weights=fit_presence(tmp_path, runtime)
    )
    weights_path = HearTheFlowLocalizer(config).save(tmp_path / "fitted.safetensors", runtime.encoders)
    own, mismatched = (
        avdemo.localize(
            avdemo.load(path, audio=audio_path), weights=weights_path, runtime=runtime
        ).present.mean()
        for audio_path in (path, tmp_path / "clips/dog.mp4")
    )
    assert own > 0.8
    assert mismatched < 0.2
