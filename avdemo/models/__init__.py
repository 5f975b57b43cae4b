"""Frozen encoders behind protocols, and the trained models that several tasks share."""
