"""Match: audio-visual correspondence, and the offset between audio and video."""
