"""Small helpers that know nothing of caching."""
