"""Classification of generated audio, to check that it is of the intended class."""

import numpy as np
import torch
from scipy.signal import resample_poly

from avdemo.models.base import SAMPLE_RATE, WINDOW_SAMPLES
from avdemo.models.sound_classifier import SoundClassifier


def classify_audio(samples, runtime, sample_rate=48000):
    """Return the three most probable classes of the first and last windows of `samples`."""
    samples = resample_poly(samples, SAMPLE_RATE, sample_rate)
    windows = np.stack([samples[:WINDOW_SAMPLES], samples[-WINDOW_SAMPLES:]])
    classifier = runtime.load_model(SoundClassifier)
    embeddings = torch.from_numpy(runtime.encoders.audio.encode_windows(windows))
    probabilities = classifier.predict_probabilities(classifier.project_embeddings(embeddings)).mean(0)
    return [classifier.class_names[index] for index in probabilities.topk(3).indices]
