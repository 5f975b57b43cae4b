"""Emotion: video emotion recognition with CTEN, on face, scene and voice features."""
