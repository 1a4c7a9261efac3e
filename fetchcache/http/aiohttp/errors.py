"""Errors that a program which knows only aiohttp already catches."""

from aiohttp import ClientError

from fetchcache.errors import FetchcacheError, WaitTooLongError


class HostPausedError(WaitTooLongError, ClientError):
    """A host's pause, or the line for it, outlasts the caller's timeout. Nothing was sent."""

    host = ""


class RobotsError(FetchcacheError, ClientError):
    """A site's robots.txt forbids a URL, or can't be read. Nothing was sent for that URL."""


def host_paused(host: str, seconds: float, is_pause: bool) -> HostPausedError:
    if not seconds:
        message = f"the timeout ran out while waiting for a turn at {host}"
    elif is_pause:
        message = f"{host} asked for a pause, and the {seconds:,.1f} s left outlast the timeout"
    else:
        message = f"the next turn at {host} is {seconds:,.1f} s away, which outlasts the timeout"
    error = HostPausedError(message)
    error.host, error.seconds = host, seconds
    return error
