import numpy as np
import pytest
import torch
from scipy.ndimage import gaussian_filter1d

from avdemo.models.lip_sync import MEL_BAND_COUNT, MEL_STEPS_PER_FRAME, LipSyncConfig, LipSyncModel
from avdemo.training.lip_sync import SPEECH_MARGIN_FRAMES, TakeSampler, fit_lip_sync_model
from avdemo.training.lip_sync_alignment import Take, estimate_speaker_offsets

FRAME_COUNT = 120
CPU = torch.device("cpu")


def synthesize_take(seed, offset_frames=0, is_in_sync=False):
    """A dark ellipse that opens with the loudness, which is late by `offset_frames`."""
    rng = np.random.default_rng(seed)
    opening = 0.5 + gaussian_filter1d(rng.normal(size=FRAME_COUNT), 1.2, mode="wrap").clip(-0.45, 0.5)
    rows, columns = np.ogrid[-24:24, -24:24]
    distances = (rows / (8 * opening[:, None, None])) ** 2 + (columns / 12) ** 2
    crops = 200 - 150 * np.exp(-distances) + rng.normal(0, 2, distances.shape)
    steps = np.arange(FRAME_COUNT * MEL_STEPS_PER_FRAME) / MEL_STEPS_PER_FRAME
    loudness = np.interp(steps - offset_frames, np.arange(FRAME_COUNT), opening, period=FRAME_COUNT)
    log_mel = 6 * loudness + rng.normal(0, 0.2, (MEL_BAND_COUNT, len(steps)))
    return Take(str(seed), torch.tensor(crops).byte(), torch.tensor(log_mel).float(), is_in_sync)


def test_speaker_offsets_are_relative_to_the_speaker_in_sync():
    takes = [synthesize_take(0, is_in_sync=True), *(synthesize_take(seed, seed) for seed in (1, 2, 3))]
    assert estimate_speaker_offsets(takes) == pytest.approx({"0": 0, "1": 1, "2": 2, "3": 3}, abs=0.4)


def test_batches_undo_the_offset_of_their_speaker():
    sampler = TakeSampler([synthesize_take(0, 3)], {"0": 3.0}, CPU)
    batch = sampler.sample_batch(1, False, np.random.default_rng(0))
    loudness = batch.log_mel.mean(1)[:, ::MEL_STEPS_PER_FRAME][:, SPEECH_MARGIN_FRAMES:-SPEECH_MARGIN_FRAMES]
    assert np.corrcoef(batch.crops.float().mean((2, 3)).ravel(), loudness.ravel())[0, 1] < -0.95


@pytest.mark.slow
def test_training_lowers_the_validation_loss(tmp_path, monkeypatch):
    monkeypatch.setattr("avdemo.training.trainer.VALIDATION_COUNT", 1)
    torch.manual_seed(0)
    report = fit_lip_sync_model(
        LipSyncModel(LipSyncConfig(mouth_channels=4, hidden_dim=16)),
        [synthesize_take(seed) for seed in range(3)],
        [synthesize_take(3)],
        torch.zeros(MEL_BAND_COUNT, 100),
        output_directory=tmp_path,
        steps=50,
        speakers_per_batch=1,
        seed=0,
        device=CPU,
    )
    assert report.stages["main"].selected_loss < report.stages["warmup"].initial_loss - 0.5
