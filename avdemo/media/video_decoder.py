"""Decode a video's frames at given times: upright, progressive, opaque, scaled and in BT.709."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial
from typing import NamedTuple, Self

import av
import numpy as np
from av.filter import Graph
from av.filter.context import FilterContext

from avdemo.media.container import Track, create_damaged_file_error, decode_track
from avdemo.media.tone_mapping import add_tone_mapping, needs_tone_mapping

TIMESTAMP_TOLERANCE_SECONDS = 0.002  # Matroska stores milliseconds
# FFmpeg's AVColorSpace values.
RGB = 0
BT709 = 1
UNSPECIFIED = 2
BT601 = 6
SUPPORTED_COLOR_MATRICES = {BT709, 4, 5, BT601, 7, 9}  # those that libswscale can convert
ASPECT_RATIO_TOLERANCE = 0.03  # relative; a smaller mid-stream change is stretched, not letterboxed

Size = tuple[int, int]


class CropBox(NamedTuple):
    """A rectangle in fractions of the frame's width and height."""

    left: float = 0.0
    top: float = 0.0
    right: float = 1.0
    bottom: float = 1.0

    @property
    def width(self) -> float:
        return self.right - self.left

    @property
    def height(self) -> float:
        return self.bottom - self.top


FULL_FRAME = CropBox()


class Orientation(NamedTuple):
    """The FFmpeg filters, in order, that make a stored frame upright."""

    transpose: bool = False
    hflip: bool = False
    vflip: bool = False

    @classmethod
    def from_frame(cls, frame: av.VideoFrame) -> Self:
        matrix = frame.side_data.get("DISPLAYMATRIX")
        if matrix is None:
            return cls()
        a, b, _, c, d = np.frombuffer(bytes(matrix), np.int32)[:5].tolist()
        if abs(b) > abs(a):
            return cls(transpose=True, hflip=c < 0, vflip=b < 0)
        return cls(transpose=False, hflip=a < 0, vflip=d < 0)

    @property
    def is_mirrored(self) -> bool:
        return sum(self) % 2 == 1

    def orient_size(self, width: int, height: int) -> Size:
        """Convert a stored size to the upright size, or the reverse."""
        return (height, width) if self.transpose else (width, height)

    def to_stored_box(self, box: CropBox) -> CropBox:
        """Convert a box of the upright frame to the coordinates of the stored frame."""
        if self.vflip:
            box = box._replace(top=1 - box.bottom, bottom=1 - box.top)
        if self.hflip:
            box = box._replace(left=1 - box.right, right=1 - box.left)
        if self.transpose:
            box = CropBox(box.top, box.left, box.bottom, box.right)
        return box


@dataclass(frozen=True)
class Video:
    """A video track with its upright display size, after `crop_box`, and its nominal frame rate."""

    track: Track
    width: int
    height: int
    rate: Fraction
    orientation: Orientation
    has_square_pixels: bool
    timecode: str = ""  # SMPTE timecode of the first frame, from the file's metadata
    is_playable: bool = False  # browsers can play the track unmodified, with the source's timestamps
    crop_box: CropBox = FULL_FRAME  # the region of the upright frame that is returned

    def pixels(self, times: np.ndarray, size: Size) -> Generator[np.ndarray, None, None]:
        """Yield the uint8 RGB frame (H, W, 3) that is displayed at each of the ascending `times`."""
        yield from map(FrameConverter(self, size).to_array, self._decode_for_conversion(times))

    def iter_yuv_frames(self, times: np.ndarray, size: Size) -> Generator[av.VideoFrame, None, None]:
        """Like `pixels`, but yield PyAV frames in BT.709 yuv420p."""
        yield from map(
            FrameConverter(self, size, "yuv420p").convert_frame, self._decode_for_conversion(times)
        )

    def iter_low_res_frames(
        self, times: np.ndarray, grid_size: Size, size: Size
    ) -> Iterator[tuple[np.ndarray, Callable[[], np.ndarray]]]:
        """Yield each frame point-sampled at `grid_size`, with a function that returns it scaled to `size`.

        Scaling a frame takes longer than decoding it, whereas point sampling is almost free.
        """
        sampler = FrameConverter(self, grid_size, uses_point_sampling=True)
        scaler = FrameConverter(self, size)
        for frame in self._decode_for_conversion(times):
            yield sampler.to_array(frame), partial(scaler.to_array, frame)

    def iter_luma_frames(
        self, times: np.ndarray, size: Size
    ) -> Iterator[tuple[np.ndarray, Callable[[], np.ndarray]]]:
        """Yield each frame's uint8 luma (H, W), with a function that returns its RGB, which is slower."""
        luma_converter = FrameConverter(self, size, "gray")
        rgb_converter = FrameConverter(self, size)
        for frame in self._decode_for_conversion(times):
            yield luma_converter.to_array(frame), partial(rgb_converter.to_array, frame)

    def _decode_for_conversion(self, times: np.ndarray) -> Iterator[av.VideoFrame]:
        """A hardware decoder returns its own pixel format, so only frames that are converted may use it."""
        return replace(self, track=replace(self.track, uses_hardware=True)).decode_frames(times)

    def decode_frames(self, times: np.ndarray) -> Generator[av.VideoFrame, None, None]:
        """Yield the decoder's unconverted frame that is displayed at each of the ascending `times`."""
        times = times + TIMESTAMP_TOLERANCE_SECONDS
        start = float(times[0])
        seek_time = start if start > 2 * TIMESTAMP_TOLERANCE_SECONDS else 0
        with closing(decode_track(self.track, seek_time)) as frames:
            current_frame = next_frame = next(frames, None)
            if current_frame is None:
                raise create_damaged_file_error(self.track.path)
            for time in times:
                while next_frame and next_frame[0] <= time:
                    current_frame = next_frame
                    next_frame = next(frames, None)
                yield current_frame[1]


def has_alpha(frame: av.VideoFrame) -> bool:
    """Return whether the pixel format can store transparency."""
    return frame.format.has_palette or any(component.is_alpha for component in frame.format.components)


@dataclass
class FrameConverter:
    """Converts decoded frames to `size` and `pixel_format`, and caches the last result.

    The filter graph is rebuilt whenever the input format changes mid-stream.
    """

    video: Video
    size: Size
    pixel_format: str = "rgb24"
    uses_point_sampling: bool = False
    _graph: "_FilterGraph | None" = None
    _last_conversion: tuple[av.VideoFrame, av.VideoFrame] | None = None

    def to_array(self, frame: av.VideoFrame) -> np.ndarray:
        return np.ascontiguousarray(self.convert_frame(frame).to_ndarray())

    def convert_frame(self, frame: av.VideoFrame) -> av.VideoFrame:
        if self._last_conversion is None or frame is not self._last_conversion[0]:
            try:
                if self._graph is None or self._graph.input_format != _get_format_key(frame):
                    self._graph = _FilterGraph(
                        self.video, frame, self.size, self.pixel_format, self.uses_point_sampling
                    )
                self._last_conversion = (frame, self._graph.filter_frame(frame))
            except av.FFmpegError as error:
                raise create_damaged_file_error(self.video.track.path) from error
        return self._last_conversion[1]


class _FilterGraph:
    """A filter graph for frames in the format of `frame`. It downscales early, to process fewer pixels."""

    def __init__(
        self, video: Video, frame: av.VideoFrame, size: Size, pixel_format: str, uses_point_sampling: bool
    ) -> None:
        self.input_format = _get_format_key(frame)
        self.color_matrix = get_color_matrix(frame)
        self.graph = graph = Graph()
        graph.threads = (
            1 if uses_point_sampling else 0
        )  # thread synchronization would cost more than the work
        geometry = f"video_size={frame.width}x{frame.height}:pix_fmt={frame.format.name}:time_base=1/25"
        filters = [
            graph.add("buffer", f"{geometry}:colorspace={self.color_matrix}:range={frame.color_range}")
        ]
        if frame.interlaced_frame:
            filters.append(graph.add("field"))  # a single field has no combing and needs no adjacent frames

        box = video.orientation.to_stored_box(video.crop_box)
        if box != FULL_FRAME:
            region = f"round(iw*{box.width}):round(ih*{box.height}):round(iw*{box.left}):round(ih*{box.top})"
            filters.append(graph.add("crop", f"{region}:exact={int(_supports_exact_crop(frame))}"))
        if has_alpha(frame):
            filters += _add_white_background(graph)

        width, height = video.orientation.orient_size(*size)
        input_size = (frame.width * box.width, frame.height * box.height)
        scaled_width, scaled_height = _get_letterboxed_size(video, input_size, (width, height))
        if uses_point_sampling:
            kernel = "neighbor"
        else:
            kernel = "area" if scaled_width <= round(input_size[0]) else "bicubic"
        # Without full_chroma_int, scaled RGB is two levels too dark.
        scale = f"w={scaled_width}:h={scaled_height}:flags={kernel}+full_chroma_int"
        if needs_tone_mapping(frame):
            filters += [
                graph.add("scale", scale),
                graph.add("format", "gbrp16le"),
                add_tone_mapping(graph, frame),
            ]
        output_color = ":out_color_matrix=bt709:out_range=tv" if pixel_format == "yuv420p" else ""
        filters += [graph.add("scale", scale + output_color), graph.add("format", pixel_format)]
        if (scaled_width, scaled_height) != (width, height):
            filters.append(graph.add("pad", f"{width}:{height}:-1:-1"))

        filters += [graph.add(name) for name, is_enabled in video.orientation._asdict().items() if is_enabled]
        if video.orientation.vflip:
            filters.append(graph.add("copy"))  # vflip alone leaves a negative stride
        graph.link_nodes(*filters, graph.add("buffersink")).configure()

    def filter_frame(self, frame: av.VideoFrame) -> av.VideoFrame:
        # libswscale rejects unknown transfer and primaries tags, and does not need them here.
        original_tags = (frame.colorspace, frame.color_trc, frame.color_primaries)
        frame.colorspace = self.color_matrix
        frame.color_trc = frame.color_primaries = UNSPECIFIED
        self.graph.vpush(frame)
        # Another converter may receive the same frame.
        frame.colorspace, frame.color_trc, frame.color_primaries = original_tags
        return self.graph.vpull()


def _supports_exact_crop(frame: av.VideoFrame) -> bool:
    """Return whether FFmpeg's `crop` is correct at an offset that is not aligned with subsampled chroma.

    It halves the chroma offset in bytes, so an odd offset splits a 16-bit sample or an interleaved pair.
    """
    components = frame.format.components
    is_fully_planar = len({component.plane for component in components}) == len(components)
    return is_fully_planar and components[0].bits <= 8


def _add_white_background(graph: Graph) -> list[FilterContext]:
    """Add filters that composite over white, as 1 - alpha * (1 - color)."""
    return [
        graph.add("scale", "flags=bicubic+full_chroma_int"),
        graph.add("format", "gbrap"),
        graph.add("negate"),
        graph.add("premultiply", "inplace=1"),
        graph.add("setparams", "alpha_mode=straight"),  # or FFmpeg inserts a filter that undoes it
        graph.add("negate"),
    ]


def _get_format_key(frame: av.VideoFrame) -> tuple[object, ...]:
    color_tags = (frame.colorspace, frame.color_range, frame.color_trc, frame.color_primaries)
    return frame.width, frame.height, frame.format.name, frame.interlaced_frame, color_tags


def get_color_matrix(frame: av.VideoFrame) -> int:
    if frame.format.is_rgb or frame.format.has_palette:
        return RGB
    if frame.colorspace in SUPPORTED_COLOR_MATRICES:
        return frame.colorspace
    # Players assume BT.709 for untagged HD, and BT.601 for anything smaller.
    is_hd = max(frame.width, frame.height) >= 1280 or min(frame.width, frame.height) > 576
    return BT709 if is_hd else BT601


def _get_letterboxed_size(video: Video, input_size: tuple[float, float], output_size: Size) -> Size:
    """Return the part of `output_size` that a frame fills: less than all if its aspect ratio has changed."""
    width, height = output_size
    initial_width, initial_height = video.orientation.orient_size(video.width, video.height)
    aspect_change = input_size[0] * initial_height / (input_size[1] * initial_width)
    if not video.has_square_pixels or abs(aspect_change - 1) < ASPECT_RATIO_TOLERANCE:
        return width, height
    if aspect_change < 1:
        return min(width, max(2, 2 * round(width * aspect_change / 2))), height
    return width, min(height, max(2, 2 * round(height / aspect_change / 2)))
