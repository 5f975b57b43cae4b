"""Im2Wav, scaled down for a CPU: a two-level codec, and a transformer prior for each level."""
