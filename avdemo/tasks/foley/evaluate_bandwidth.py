"""Evaluates Im2Wav's bandwidth extension on real recordings whose content above 8 kHz was removed."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from scipy.signal import resample_poly

from avdemo.media import load
from avdemo.tasks.foley.im2wav.bandwidth import (
    EXTENDED_SAMPLE_RATE,
    OVERSAMPLING,
    BandwidthExtender,
    compute_band_envelopes,
    is_full_band,
)
from avdemo.tasks.foley.im2wav.vocoder import compute_stft
from avdemo.training.report import Baseline, Metric, MetricResult, ReportSection

MAX_FILE_COUNT = 200
FILE_SECONDS = 3.0


@torch.inference_mode()
def evaluate_bandwidth(extender: BandwidthExtender, paths: Sequence[Path]) -> ReportSection:
    """Use evenly spaced files of `paths`, except those that were low-pass filtered."""
    errors = []
    for path in paths[:: len(paths) // MAX_FILE_COUNT + 1]:
        waveform = torch.from_numpy(load(path, end=FILE_SECONDS).sound(EXTENDED_SAMPLE_RATE))
        if not is_full_band(waveform):
            continue
        low_band = torch.from_numpy(resample_poly(waveform.numpy(), 1, OVERSAMPLING))
        extended = extender.extend_waveforms(low_band, torch.Generator().manual_seed(0))[: len(waveform)]
        expected, actual = (
            compute_band_envelopes(compute_stft(samples, OVERSAMPLING), len(extender.band_weights))
            for samples in (waveform[: len(extended)], extended)
        )
        errors.append(float((actual - expected).norm() / expected.norm()))
    result = MetricResult(
        metric=Metric.relative_error,
        value=float(np.mean(errors)) if errors else None,
        sample_size=len(errors),
        baseline=Baseline(name="silence above 8 kHz", value=1.0),
    )
    title = "The bandwidth extension's error in the compressed power from 8 to 16 kHz"
    return ReportSection(key="bandwidth", title=title, results=[result])
