"""A drop-in cache for aiohttp clients."""

from fetchcache.http.middleware import CacheMiddleware, wrap

__all__ = ["CacheMiddleware", "wrap"]
