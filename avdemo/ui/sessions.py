"""Server-side sessions, which outlive a connection and a page load. `browser/session.js` holds the ID."""

import time
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from threading import Lock, RLock
from typing import Any

import gradio as gr
from pydantic import BaseModel, Field, ValidationError

from avdemo.ui.clients import ClientId, get_client_id
from avdemo.ui.examples import get_default_selection
from avdemo.ui.jobs import ReportingJob
from avdemo.ui.limits import LIMITS
from avdemo.ui.selection import ClipSelection
from avdemo.ui.tab_jobs import TabJobs

MAX_SESSION_COUNT = 200


class PageContext(BaseModel):
    """What the browser sends with every event."""

    session_id: str = Field(pattern=r"^[0-9a-f]{32}$")
    tab_name: str = Field("", max_length=100)
    selection_name: str = Field("", max_length=1000)  # empty until the user selects a clip
    is_restored: bool = False  # whether the controls have their values from before the page load


@dataclass(eq=False)
class Session:
    """One browser tab's selection, control values and results. Event handlers hold `lock`."""

    client: ClientId  # the first one; all jobs are queued under it, so they keep their order after a reload
    lost_selection_name: str = ""  # what the browser had selected in a session that no longer exists
    selection: ClipSelection | None = None  # None: each tab shows its own example
    # By tab. They are kept, so that a download that finishes does not replace the clip on display.
    default_selections: dict[str, ClipSelection] = field(default_factory=dict)
    selection_version: int = 0
    upload_tab_name: str = ""  # the tab on which the selection was uploaded
    selection_error: str = ""  # why the last change of the selection, or some of its files, was refused
    tabs: dict[str, TabJobs[Any]] = field(default_factory=dict)
    control_values: dict[gr.components.Component, Any] = field(default_factory=dict)
    suggestions: dict[str, tuple[int, str]] = field(default_factory=dict)  # by tab: selection_version, text
    stream_count: int = 0
    last_access_time: float = 0.0
    lock: RLock = field(default_factory=RLock)

    def get_selection(self, tab_name: str) -> ClipSelection:
        if self.selection is None and tab_name not in self.default_selections:
            self.default_selections[tab_name] = get_default_selection(tab_name)
        return self.selection or self.default_selections[tab_name]

    def set_selection(self, selection: ClipSelection | None) -> None:
        self.selection = selection
        self.selection_version += 1
        self.lost_selection_name = ""

    def describe_lost_selection(self) -> str:
        return (
            f"The server no longer has {self.lost_selection_name}, because it restarted or the session "
            "expired; drop or choose it again."
        )

    def get_active_jobs(self) -> list[ReportingJob]:
        return [job for tab_jobs in list(self.tabs.values()) for job in tab_jobs.get_active_jobs()]

    def attach_jobs(self, client: ClientId) -> None:
        """Keep the session's jobs alive while `client` is connected."""
        for job in self.get_active_jobs():
            job.attach_client(client)


class SessionStore:
    """Holds at most `capacity` sessions, each for `max_idle_seconds` after its last use."""

    def __init__(
        self, capacity: int, max_idle_seconds: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._capacity = capacity
        self._max_idle_seconds = max_idle_seconds
        self._clock = clock
        self._sessions = OrderedDict[str, Session]()
        self._lock = Lock()

    def get_or_create(self, context: PageContext, client: ClientId) -> Session:
        with self._lock:
            self._evict_expired_sessions()
            session = self._sessions.pop(context.session_id, None)
            if session is None:
                self._evict_for_capacity()
                session = Session(client, lost_selection_name=context.selection_name)
            session.last_access_time = self._clock()
            self._sessions[context.session_id] = session
            return session

    def _evict_expired_sessions(self) -> None:
        oldest_time = self._clock() - self._max_idle_seconds
        for session_id, session in list(self._sessions.items()):
            if session.last_access_time < oldest_time and not session.get_active_jobs():
                del self._sessions[session_id]

    def _evict_for_capacity(self) -> None:
        """Evict the least recently used session, preferring one with neither a job nor a selection."""
        if len(self._sessions) < self._capacity:
            return

        def get_priority(session_id: str) -> tuple[bool, bool]:
            session = self._sessions[session_id]
            return bool(session.get_active_jobs()), session.selection is not None

        for job in self._sessions.pop(min(self._sessions, key=get_priority)).get_active_jobs():
            job.cancel()


SESSIONS = SessionStore(MAX_SESSION_COUNT, LIMITS.max_file_age_seconds)


def open_session(context_json: str, request: gr.Request) -> tuple[Session, PageContext]:
    """Return the session of an event, and attach its jobs to the event's connection."""
    try:
        context = PageContext.model_validate_json(context_json)
    except ValidationError:
        raise gr.Error("The page has no valid session; reload it.", print_exception=False) from None
    client = get_client_id(request)
    session = SESSIONS.get_or_create(context, client)
    session.attach_jobs(client)
    return session, context
