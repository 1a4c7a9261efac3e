"""Threads of our own to extract on. The loop's are needed for DNS, and a queue would hold them."""

import os
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import cache


@cache
def threads_for(is_pdf: bool) -> Executor:
    """PDFium reads one file at a time, so PDFs queue apart, where they hold up no page."""
    name = "fetchcache-pdf" if is_pdf else "fetchcache-extract"
    return ThreadPoolExecutor(1 if is_pdf else 4, name)


if hasattr(os, "register_at_fork"):  # a child has the pools but none of their threads
    os.register_at_fork(after_in_child=threads_for.cache_clear)
