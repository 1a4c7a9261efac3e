"""The adapter between aiohttp and the HTTP rules."""
