"""A drop-in cache for aiohttp clients.

The modules here hold the rules, and know no client library. `http.aiohttp` is the adapter.
"""

from fetchcache.hosts.politeness import Politeness
from fetchcache.http.aiohttp.errors import HostPausedError, RobotsError
from fetchcache.http.aiohttp.middleware import CacheMiddleware, wrap

__all__ = ["CacheMiddleware", "HostPausedError", "Politeness", "RobotsError", "wrap"]
