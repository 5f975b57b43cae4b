"""360°: sound source directions on the sphere, and the yaw between the sound field and the video."""
