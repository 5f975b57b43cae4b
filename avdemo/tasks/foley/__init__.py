"""Foley: a fitting sound for a photo or a silent video, generated (Im2Wav) or laid out from recordings."""
