"""Events: the shots of a video, and its titled chapters."""
