"""Identifies the client of a request, and tracks which clients have a stream open."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from ipaddress import IPv6Address, ip_address, ip_network

import gradio as gr
from gradio.context import LocalContext
from starlette.requests import Request

from avdemo.ui.limits import LIMITS

IPV6_SUBSCRIBER_PREFIX_LENGTH = 64

# Keyed by session hash, or by event ID for /call. Only the server's event loop modifies it.
_open_stream_counts = Counter[str]()


@dataclass(frozen=True)
class ClientId:
    """One page or `gradio_client.Client`. Clients behind one NAT have the same address."""

    address: str
    session_hash: str
    event_id: str = field(default="", compare=False)


LOCAL_CLIENT = ClientId("", "")
"""The server process itself. It is always connected."""


def get_client_id(request: gr.Request | None) -> ClientId:
    """Return the client that sent `request`, or LOCAL_CLIENT for a call that did not come over HTTP."""
    if request is None or request.client is None:
        return LOCAL_CLIENT
    address = get_network_address(request, LIMITS.is_behind_proxy)
    return ClientId(address, request.session_hash or "", LocalContext.event_id.get(None) or "")


def get_network_address(request: gr.Request | Request, is_behind_proxy: bool) -> str:
    forwarded_for = request.headers.get("x-forwarded-for", "") if is_behind_proxy else ""
    return find_forwarded_address(forwarded_for) or (request.client.host if request.client else "")


def find_forwarded_address(forwarded_for: str) -> str | None:
    """Return the last public address of an X-Forwarded-For header; the client can forge earlier ones."""
    for entry in reversed(forwarded_for.split(",")):
        try:
            address = ip_address(entry.strip())
        except ValueError:
            continue
        if isinstance(address, IPv6Address) and address.ipv4_mapped:
            address = address.ipv4_mapped
        if not address.is_global:
            continue
        if isinstance(address, IPv6Address):
            return str(ip_network((int(address), IPV6_SUBSCRIBER_PREFIX_LENGTH), strict=False))
        return str(address)
    return None


def is_connected(client: ClientId) -> bool:
    """Return whether the client has its event stream or its heartbeat stream open."""
    if client == LOCAL_CLIENT:
        return True
    return client.session_hash in _open_stream_counts or client.event_id in _open_stream_counts


@contextmanager
def track_stream(stream_key: str) -> Iterator[None]:
    """Count the client with this session hash or event ID as connected during the block."""
    _open_stream_counts[stream_key] += 1
    try:
        yield
    finally:
        _open_stream_counts[stream_key] -= 1
        if not _open_stream_counts[stream_key]:
            del _open_stream_counts[stream_key]
