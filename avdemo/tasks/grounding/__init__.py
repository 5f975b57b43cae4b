"""Moments: the spans of a clip that match a sentence."""
