"""Pacing for a task that drains a table: at once when asked, and by polling for other processes' rows."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

_POLL_SECONDS = 0.1


class Wakeup:
    def __init__(self) -> None:
        self._asked = asyncio.Event()
        self._next_round_over = asyncio.Event()

    def ask(self) -> None:
        self._asked.set()

    async def ask_and_wait(self, seconds: float) -> None:
        """Return when a round that began after this call has ended, well or not, or after `seconds`."""
        self.ask()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._next_round_over.wait()

    @asynccontextmanager
    async def round(self) -> AsyncIterator[None]:
        with suppress(TimeoutError):
            async with asyncio.timeout(_POLL_SECONDS):
                await self._asked.wait()
        self._asked.clear()
        over, self._next_round_over = self._next_round_over, asyncio.Event()
        try:
            yield
        finally:
            over.set()
