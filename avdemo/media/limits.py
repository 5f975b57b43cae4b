"""Limits on input size."""

MAX_DURATION = 4 * 3600  # seconds between the in and out points
MAX_SIDE = 8192  # pixels on the long side of a video
MAX_PHOTO_PIXELS = 210_000_000  # phone cameras reach 200 megapixels
