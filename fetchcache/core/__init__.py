"""The engine: look up, join or start a flight, load, and commit."""
