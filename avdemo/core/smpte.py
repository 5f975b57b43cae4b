"""SMPTE timecode: frame counts, and their HH:MM:SS:FF labels."""

import re
from fractions import Fraction
from typing import NamedTuple, Self

SECONDS_PER_DAY = 24 * 3600
NTSC_FACTOR = Fraction(1000, 1001)
DROP_FRAME_RATES = (30 * NTSC_FACTOR, 60 * NTSC_FACTOR)
# The frame rates that video editors offer.
STANDARD_RATES = (24 * NTSC_FACTOR, *DROP_FRAME_RATES, *map(Fraction, (24, 25, 30, 50, 60)))
LABEL_PATTERN = re.compile(r"(\d\d):([0-5]\d):([0-5]\d)([:;.])(\d{2,3})")


class Timecode(NamedTuple):
    """A count of frames since 00:00:00:00 at one of `STANDARD_RATES`.

    Drop-frame timecode skips the first labels of nine minutes in ten, so that labels track real time.
    """

    frame_index: int
    rate: Fraction
    is_drop_frame: bool = False

    @classmethod
    def from_label(cls, label: str, source_rate: Fraction, rate: Fraction) -> Self:
        """Convert the `label` of a video at `source_rate` to `rate`. An invalid label gives frame 0."""
        match = LABEL_PATTERN.fullmatch(label.strip())
        if not match:
            return cls(0, rate)
        hours, minutes, seconds, frame_number = map(int, match.group(1, 2, 3, 5))
        minutes += 60 * hours
        is_drop_frame = match[4] != ":" and rate in DROP_FRAME_RATES
        nominal_rate = round(rate)
        frame_number = frame_number * nominal_rate // round(source_rate)
        label_index = (60 * minutes + seconds) * nominal_rate + frame_number
        dropped_count = _count_dropped_labels(rate, is_drop_frame) * (minutes - minutes // 10)
        return cls(label_index - dropped_count, rate, is_drop_frame)

    def add_frames(self, frame_count: int) -> Self:
        """Return the timecode `frame_count` frames later."""
        return self._replace(frame_index=self.frame_index + frame_count)

    def format_span(self, frame_count: int) -> str:
        """Return the in and out labels of `frame_count` frames that start at this timecode.

        An out point past midnight continues from 24:00:00:00, since parsers subtract the two labels.
        """
        day_count = self._split_label()[0] // SECONDS_PER_DAY
        return f"{self} {self.add_frames(frame_count)._format_label(day_count)}"

    def __str__(self) -> str:
        return self._format_label(self._split_label()[0] // SECONDS_PER_DAY)

    def _split_label(self) -> tuple[int, int]:
        """Return the label's seconds since 00:00:00, not wrapped at midnight, and its frame number."""
        nominal_rate = round(self.rate)
        dropped_count = _count_dropped_labels(self.rate, self.is_drop_frame)
        ten_minute_count, remainder = divmod(self.frame_index, 600 * nominal_rate - 9 * dropped_count)
        remainder_minutes = max(remainder - dropped_count, 0) // (60 * nominal_rate - dropped_count)
        drop_minute_count = 9 * ten_minute_count + remainder_minutes
        return divmod(self.frame_index + dropped_count * drop_minute_count, nominal_rate)

    def _format_label(self, day_count: int) -> str:
        seconds, frame_number = self._split_label()
        seconds -= day_count * SECONDS_PER_DAY
        separator = ";" if self.is_drop_frame else ":"
        return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}{separator}{frame_number:02}"


def find_standard_rate(rate: Fraction) -> Fraction:
    """Return the nearest standard rate that is a multiple or a divisor of `rate`, or else the nearest."""
    ratios = {candidate: max(candidate / rate, rate / candidate) for candidate in STANDARD_RATES}
    return min(STANDARD_RATES, key=lambda candidate: (ratios[candidate].denominator != 1, ratios[candidate]))


def _count_dropped_labels(rate: Fraction, is_drop_frame: bool) -> int:
    """Return the labels skipped in a minute that drops any: 2 at 29.97 fps, and 4 at 59.94 fps."""
    return round(rate / 15) if is_drop_frame else 0
