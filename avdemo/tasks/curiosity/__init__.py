"""Curiosity: reinforcement learning on Atari with an audio-visual intrinsic reward (See, Hear, Explore)."""
