"""A drop-in cache for aiohttp clients.

The modules here hold the rules, and know no client library. `http.aiohttp` is the adapter.
"""

from fetchcache.http.aiohttp.middleware import CacheMiddleware, wrap

__all__ = ["CacheMiddleware", "wrap"]
