"""Background jobs whose failure ends the role that runs them, instead of passing unseen."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Coroutine
from contextlib import asynccontextmanager
from typing import Any


@asynccontextmanager
async def running(*jobs: Coroutine[Any, Any, object]) -> AsyncIterator[None]:
    """Run `jobs` beside the block. If one raises, the block is cancelled and raises the same."""
    try:
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(job) for job in jobs]
            yield
            for task in tasks:
                task.cancel()
    except BaseExceptionGroup as failures:
        raise failures.exceptions[0] from failures.exceptions[0].__cause__


async def raise_when(failure: Awaitable[BaseException]) -> None:
    """A job for `running`, from a future that holds the cause of a failure."""
    raise await asyncio.shield(failure)
