"""The server's resource limits: high on a local machine, and low on a public Space."""

import os
from dataclasses import dataclass, replace

from avdemo.core.timecode import format_time
from avdemo.errors import InputError
from avdemo.media import MAX_DURATION
from avdemo.settings import Settings

GB = 10**9
MINUTE = 60
HOUR = 3600
DURATION_TOLERANCE_SECONDS = 1  # a nominally ten-minute file is usually a few frames longer


@dataclass(frozen=True)
class Limits:
    max_upload_bytes: int  # of one file
    max_file_count: int  # in one request
    max_upload_request_bytes: int  # of one request body, which may hold several files
    max_clip_seconds: int  # between the in and out points
    max_training_frames: int  # of a game
    max_queued_jobs: int  # including the running one
    max_jobs_per_address: int
    max_jobs_per_session: int
    job_timeout_seconds: int
    max_streams_per_address: int  # open event streams; a page has up to two
    session_storage_bytes: int  # of uploads and the files derived from them
    storage_fraction_per_address: float  # of `session_storage_bytes`, that one address's uploads may use
    output_storage_bytes: int  # of exports and overlays, and separately of previews
    max_file_age_seconds: int  # of uploads and exports; also a session's idle timeout
    keeps_previews: bool  # whether new previews go to the shared directory and outlive the server
    offers_suggested_models: bool  # in the menus, beside those that the owner lists
    is_behind_proxy: bool  # whether X-Forwarded-For identifies the client
    disconnect_timeout_seconds: float = 30  # after which a job whose client has no open stream ends

    def check_duration(self, name: str, seconds: float) -> None:
        if seconds > self.max_clip_seconds + DURATION_TOLERANCE_SECONDS:
            raise InputError(
                f"{name} is over this server's limit of {self.max_clip_seconds // MINUTE} minutes, at "
                f"{format_time(seconds)}; set In and Out (start and end) to use a part."
            )

    def check_file_count(self, file_count: int) -> None:
        if file_count > self.max_file_count:
            raise InputError(
                f"{file_count:,} files are over this server's limit of {self.max_file_count:,}; choose fewer."
            )


LOCAL_LIMITS = Limits(
    max_upload_bytes=100 * GB,  # three hours of 4K video from a phone
    max_file_count=50_000,
    max_upload_request_bytes=150 * GB,
    max_clip_seconds=MAX_DURATION,
    max_training_frames=20_000_000,
    max_queued_jobs=32,
    max_jobs_per_address=24,
    max_jobs_per_session=16,
    job_timeout_seconds=12 * HOUR,
    max_streams_per_address=512,
    session_storage_bytes=200 * GB,
    storage_fraction_per_address=1,
    output_storage_bytes=4 * GB,
    max_file_age_seconds=24 * HOUR,
    keeps_previews=True,  # a later `avdemo serve` uses those of `avdemo warm`
    offers_suggested_models=True,
    is_behind_proxy=False,
)
SPACE_LIMITS = Limits(
    max_upload_bytes=GB,
    max_file_count=200,
    max_upload_request_bytes=2 * GB,
    max_clip_seconds=10 * MINUTE,
    max_training_frames=500_000,
    max_queued_jobs=16,
    max_jobs_per_address=12,
    max_jobs_per_session=4,
    job_timeout_seconds=15 * MINUTE,
    max_streams_per_address=256,  # a lecture hall may be behind one NAT
    session_storage_bytes=15 * GB,
    storage_fraction_per_address=1 / 3,
    output_storage_bytes=2 * GB,
    max_file_age_seconds=2 * HOUR,
    keeps_previews=False,
    offers_suggested_models=False,
    is_behind_proxy=True,
)


def _select_limits() -> Limits:
    limits = SPACE_LIMITS if os.environ.get("SPACE_ID") else LOCAL_LIMITS
    storage_bytes = Settings.from_environment().session_storage_bytes
    return replace(limits, session_storage_bytes=storage_bytes or limits.session_storage_bytes)


LIMITS = _select_limits()
