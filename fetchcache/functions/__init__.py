"""The decorators that cache a coroutine function."""
