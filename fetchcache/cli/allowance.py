"""`--concurrency` and `--timeout`, which apply to an input only while it is on the network.

So many inputs can be under way at once, and their reads and writes of a store share a commit,
while none of them uses up its time in a queue.
"""

import asyncio

from aiohttp import ClientHandlerType, ClientRequest, ClientResponse

from fetchcache.errors import FetchcacheError


class TimedOut(FetchcacheError):
    """An input has had its time. Unlike a `TimeoutError`, this is not retried."""


class Allowance:
    """An `inner` middleware for one input, with its seconds and its hold on a shared slot.

    With `lingers`, the slot is kept after a good response until `release`, so that bodies don't
    pile up faster than their text is extracted.
    """

    def __init__(self, slots: asyncio.Semaphore, seconds: float, lingers: bool) -> None:
        self._slots = slots
        self._seconds = self._left = seconds
        self._lingers = lingers
        self._is_lingering = False

    async def __call__(self, request: ClientRequest, handler: ClientHandlerType) -> ClientResponse:
        if request.url.path == "/robots.txt":  # that is for all of a host's inputs
            return await Allowance(self._slots, self._seconds, lingers=False).send(request, handler)
        return await self.send(request, handler)

    async def send(self, request: ClientRequest, handler: ClientHandlerType) -> ClientResponse:
        await self._slots.acquire()
        loop = asyncio.get_running_loop()
        deadline = loop.time() + self._left
        try:
            async with asyncio.timeout_at(deadline) as timeout:
                response = await handler(request)
        except BaseException as error:
            self._end(deadline, False)
            if isinstance(error, TimeoutError) and timeout.expired():
                raise self._timed_out() from None
            raise
        if response.connection is None:
            self._end(deadline, response.status < 300)
            return response
        timer = loop.call_at(deadline, self._cut_off, response)

        def on_release() -> None:
            timer.cancel()
            self._end(deadline, response.status < 300)

        response.connection.add_callback(on_release)
        return response

    def release(self, for_good: bool = False) -> None:
        """Call it before the input waits for anything else, such as its next hop."""
        self._lingers &= not for_good
        if self._is_lingering:
            self._is_lingering = False
            self._slots.release()

    def _end(self, deadline: float, is_good: bool) -> None:
        self._left = deadline - asyncio.get_running_loop().time()
        if is_good and self._lingers and not self._is_lingering:
            self._is_lingering = True
        else:
            self._slots.release()

    def _cut_off(self, response: ClientResponse) -> None:
        response.content.set_exception(self._timed_out())
        response.close()

    def _timed_out(self) -> TimedOut:
        return TimedOut(f"timed out after {self._seconds:g} s")
