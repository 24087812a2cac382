"""The blocking client: the asyncio one on a thread of its own. Each method is documented on its twin."""

from __future__ import annotations

import asyncio
import os
import threading
from collections.abc import Coroutine, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeVar, Unpack, cast

from ._answers import Decision
from ._client import AsyncClient, Options, SessionOptions, Tools
from ._errors import DshError
from ._run import AsyncRun, Result
from ._session import AsyncSession, Prompt
from ._stream import Batches, Item

if TYPE_CHECKING:
    from . import protocol

T = TypeVar("T")

# Seconds that abandoned work gets to end.
WIND_DOWN = 5


def run(prompt: Prompt, *, tools: Tools = (), **options: Unpack[Options]) -> Result:
    """Runs one task, with a client that is closed afterwards."""
    with Client(**options) as client:
        return client.run(prompt, tools=tools)


class Client:
    """A private runtime that ends with the client or, with `shared=True`, the shared daemon, started if need be.

    Any thread may use it.
    """

    def __init__(self, **options: Unpack[Options]) -> None:
        self._client = AsyncClient(**options)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="dshd", daemon=True)
        self._thread.start()
        try:
            self._wait(self._client.__aenter__())
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        async def finish() -> None:
            await self._client.close()
            # Other threads may be waiting on these, which end now that the client is closed.
            if others := asyncio.all_tasks() - {asyncio.current_task()}:
                await asyncio.wait(others, timeout=WIND_DOWN)

        if not self._loop.is_closed():
            self._wait(finish())
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()

    def run(self, prompt: Prompt, *, tools: Tools = (), **options: Unpack[SessionOptions]) -> Result:
        return self._wait(self._client.run(prompt, tools=tools, **options))

    def session(self, *, tools: Tools = (), **options: Unpack[SessionOptions]) -> Session:
        return Session(self, self._wait(self._client.session(tools=tools, **options)))

    def resume(self, session_id: str, *, tools: Tools = ()) -> Session:
        return Session(self, self._wait(self._client.resume(session_id, tools=tools)))

    def import_session(self, path: str | os.PathLike[str], *, tools: Tools = ()) -> Session:
        return Session(self, self._wait(self._client.import_session(path, tools=tools)))

    def events(self, session_id: str, *, after: int | None = -1, follow: bool = True) -> Stream:
        return Stream(self, self._wait(self._client.events(session_id, after=after, follow=follow)))

    def usage(self, *by: protocol.Grouping, since: str | None = None, until: str | None = None) -> protocol.UsageTable:
        return self._wait(self._client.usage(*by, since=since, until=until))

    @property
    def call(self) -> protocol.Caller:
        return cast("protocol.Caller", lambda method, params: self._wait(self._client._call(method, params)))

    def _wait(self, work: Coroutine[Any, Any, T]) -> T:
        if self._loop.is_closed():
            work.close()
            raise DshError("closed", "the client is closed")
        if threading.current_thread() is self._thread:
            work.close()
            raise RuntimeError("an async tool or handler cannot use the blocking client; make it a plain function")
        ended = threading.Event()

        async def watched() -> T:
            try:
                return await work
            finally:
                ended.set()

        future = asyncio.run_coroutine_threadsafe(watched(), self._loop)
        try:
            return future.result()
        except KeyboardInterrupt:
            # A run cancels its turn on the way out, which must happen before the program ends.
            future.cancel()
            ended.wait(WIND_DOWN)
            raise


class Session:
    def __init__(self, client: Client, session: AsyncSession) -> None:
        self.id = session.id
        self._client, self._session, self._wait = client, session, client._wait

    def run(self, prompt: Prompt) -> Result:
        return self._wait(self._session.run(prompt))

    def start(self, prompt: Prompt) -> Run:
        return Run(self._client, self._wait(self._session.start(prompt)))

    def steer(self, prompt: Prompt) -> None:
        self._wait(self._session.steer(prompt))

    def cancel(self, *, keep_queued: bool = False) -> None:
        self._wait(self._session.cancel(keep_queued=keep_queued))

    def events(self, *, after: int | None = -1, follow: bool = True) -> Stream:
        return Stream(self._client, self._wait(self._session.events(after=after, follow=follow)))

    def fork(self, *, through: int | None = None) -> Session:
        return Session(self._client, self._wait(self._session.fork(through=through)))

    def request(
        self, step: int | None = None, *, turn: int | None = None, attempt: int | None = None, wire: bool = False
    ) -> protocol.SentRequest:
        return self._wait(self._session.request(step, turn=turn, attempt=attempt, wire=wire))

    def usage(self) -> protocol.SessionUsage:
        return self._wait(self._session.usage())

    def budget(self) -> protocol.Budgets:
        return self._wait(self._session.budget())

    def set_budget(self, limits: protocol.Limits | None) -> None:
        self._wait(self._session.set_budget(limits))

    def turns(self) -> list[protocol.TurnInfo]:
        return self._wait(self._session.turns())

    def diff(self, *, first: int | None = None, last: int | None = None) -> protocol.Diff:
        return self._wait(self._session.diff(first=first, last=last))

    def rewind(
        self, turn: int | None = None, *, scope: protocol.RewindScope = "both", apply: bool = False, force: bool = False
    ) -> protocol.Rewound:
        return self._wait(self._session.rewind(turn, scope=scope, apply=apply, force=force))

    def undo_rewind(self, *, apply: bool = False, force: bool = False) -> protocol.Rewound:
        return self._wait(self._session.undo_rewind(apply=apply, force=force))

    def replay(
        self, *, ignore: Sequence[str] = (), run_tools: Sequence[str] = (), keep: bool = False
    ) -> protocol.Replayed:
        return self._wait(self._session.replay(ignore=ignore, run_tools=run_tools, keep=keep))

    def compare(
        self, *variants: protocol.Variant, turn: int | None = None, prompt: str | None = None, keep: bool = False
    ) -> protocol.Compared:
        return self._wait(self._session.compare(*variants, turn=turn, prompt=prompt, keep=keep))

    def export(self, path: str | os.PathLike[str]) -> protocol.Exported:
        return self._wait(self._session.export(path))

    def approve(self, approval_id: str, decision: Decision) -> None:
        self._wait(self._session.approve(approval_id, decision))

    def answer(self, question_id: str, answers: list[protocol.Answer] | None) -> None:
        self._wait(self._session.answer(question_id, answers))

    def detach(self) -> None:
        self._wait(self._session.detach())


class Stream:
    def __init__(self, client: Client, source: Batches) -> None:
        self._source, self._wait = source, client._wait

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Item:
        if not self._source._ready and not self._wait(self._source._fill()):
            raise StopIteration
        return self._source._ready.popleft()


class Run(Stream):
    _source: AsyncRun

    def result(self) -> Result:
        return self._wait(self._source.result())
