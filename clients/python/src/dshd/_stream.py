"""A session's events and deltas, each once and in order, whatever happens to the connection.

The past is read in pages from the log, and the present comes from the subscription. A reader that has lost the
present, to a disconnect or by being slow, goes back to the log at its cursor.
"""

import asyncio
import itertools
import weakref
from collections import deque
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias, TypedDict, cast

from ._errors import DshError, retrying
from ._link import Json, Link

if TYPE_CHECKING:
    from . import protocol

# Items that wait for one reader.
MAX_BACKLOG = 1 << 16
PAGE_EVENTS = 2000
ENDS_ANSWER = ("assistant/message", "assistant/attempt", "turn/end")


class Delta(TypedDict):
    """Live output. The next `assistant/message` has the whole of it; an `assistant/attempt` voids it."""

    type: Literal["delta"]
    kind: "protocol.DeltaKind"
    index: int
    text: str


class Status(TypedDict):
    """`outstanding`: the session is idle, but a subagent or a goal may wake it."""

    type: Literal["status"]
    status: "protocol.Status"
    outstanding: bool


Item: TypeAlias = "protocol.Event | Delta | Status"


class Tap:
    """What has come for one reader."""

    def __init__(self, items: list[Json]) -> None:
        self.items = items
        self.stirred = asyncio.Event()
        self.is_cut = False
        self.error: DshError | None = None


class Feed:
    """What one connection hears about one session."""

    def __init__(self) -> None:
        self._answer: list[Json] = []
        self._taps: weakref.WeakSet[Tap] = weakref.WeakSet()

    def tap(self) -> Tap:
        """Starts with the answer that is streaming, a delta for each block."""
        blocks = (list(deltas) for _, deltas in itertools.groupby(self._answer, lambda delta: delta["index"]))
        tap = Tap([{**deltas[0], "text": "".join(delta["text"] for delta in deltas)} for deltas in blocks])
        self._taps.add(tap)
        return tap

    def publish(self, item: Json) -> None:
        kind = item["type"]
        if kind == "delta":
            self._answer.append(item)
        elif kind in ENDS_ANSWER:
            self._answer = []
        for tap in self._taps:
            if not tap.is_cut:
                tap.items.append(item)
                tap.is_cut = len(tap.items) >= MAX_BACKLOG
                tap.stirred.set()

    def cut(self, error: DshError | None = None) -> None:
        for tap in self._taps:
            tap.is_cut, tap.error = True, error
            tap.stirred.set()
        self._taps.clear()


class Batches:
    """An iterator that is filled a batch at a time, so that a blocking reader changes threads once for each."""

    def __init__(self) -> None:
        self._ready: deque[Item] = deque()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Item:
        if self._ready or await self._fill():
            return self._ready.popleft()
        raise StopAsyncIteration

    async def _fill(self) -> bool:
        """Makes at least one item ready, or says that there are no more. Cancelling it loses nothing."""
        raise NotImplementedError


class AsyncStream(Batches):
    """Goes on for as long as you read it."""

    def __init__(
        self, session_id: str, after: int | None, follow: bool, reach: Callable[[], Awaitable[tuple[Link, Feed]]]
    ) -> None:
        super().__init__()
        self._id, self._cursor, self._follow, self._reach = session_id, after, follow, reach
        self._tap: Tap | None = None
        self._replay_through = -1
        self._pages: dict[int, asyncio.Future[Any]] = {}
        # A status, by the event after which it is due.
        self._owed: dict[int, Json] = {}
        # Characters of the streaming answer: how many were passed on, and how many of those are coming again.
        self._passed = self._repeated = 0

    async def _join(self) -> None:
        self._link, feed = await self._reach()
        tap = feed.tap()
        joined = await self._link.request("session/subscribe", {"sessionId": self._id})
        through = joined["throughSeq"]
        first_live = next((item["seq"] for item in tap.items if "seq" in item), through + 1)
        self._replay_through = min(through, first_live - 1) if self._follow else through
        if self._cursor is None:
            self._cursor = self._replay_through
        elif not -1 <= self._cursor <= through:
            raise DshError("invalid-params", f"`after` must be from -1 to {through}, the session's last event")
        # An older subscription may still have been bringing an answer that ended before the cursor.
        ends = (at for at, item in enumerate(tap.items) if item["type"] in ENDS_ANSWER and item["seq"] <= self._cursor)
        ended = max(ends, default=0)
        tap.items[:ended] = [item for item in tap.items[:ended] if item["type"] != "delta"]
        # The status belongs after `through`. An older subscription may be bringing that event, with or without it.
        current = {"type": "status", "status": joined["status"], "outstanding": joined.get("outstanding", False)}
        if first_live > through:
            tap.items.insert(0, current)
        self._owed = {} if any(item["type"] == "status" for item in tap.items) else {through: current}
        self._tap, self._repeated, self._pages = tap, self._passed, {}

    async def _fill(self) -> bool:
        while not self._ready:
            items = await retrying(self._read)
            if items is None:
                return False
            self._admit(items)
        return True

    async def _read(self) -> list[Json] | None:
        if self._tap is None:
            await self._join()
        tap, cursor = cast(Tap, self._tap), cast(int, self._cursor)
        if cursor < self._replay_through:
            try:
                page = await self._page(cursor)
            except DshError:
                self._tap = None
                raise
            if not page["events"]:
                raise DshError("log-damaged", f'event {cursor + 1} of session "{self._id}" is missing')
            return cast(list[Json], page["events"])
        if not self._follow:
            return None
        if not tap.items and not tap.is_cut:
            tap.stirred.clear()
            await tap.stirred.wait()
        items, tap.items = tap.items, []
        if tap.is_cut and not items:
            self._tap = None
            if tap.error:
                raise tap.error
        if self._owed and (at := next((at for at, item in enumerate(items, 1) if item.get("seq") in self._owed), 0)):
            items.insert(at, self._owed.popitem()[1])
        return items

    def _page(self, after: int) -> Awaitable[Any]:
        """Asks for the following page too, so that the daemon reads one while we parse the other."""

        def end_of(after: int) -> int:
            return min((after // PAGE_EVENTS + 1) * PAGE_EVENTS, self._replay_through)

        for start in after, end_of(after):
            if start < self._replay_through and start not in self._pages:
                span = {"sessionId": self._id, "afterSeq": start, "beforeSeq": end_of(start) + 1, "limit": PAGE_EVENTS}
                self._pages[start] = asyncio.ensure_future(self._link.request("session/history", span))
                # The failure of a page that nobody came to want is not worth a warning.
                self._pages[start].add_done_callback(lambda page: page.cancelled() or page.exception())
        return self._pages.pop(after)

    def _admit(self, items: list[Json]) -> None:
        for item in items:
            kind = item["type"]
            if kind == "delta":
                if repeated := min(self._repeated, len(item["text"])):
                    self._repeated -= repeated
                    item = {**item, "text": item["text"][repeated:]}
                    if not item["text"]:
                        continue
                self._passed += len(item["text"])
            elif kind != "status":
                if item["seq"] <= cast(int, self._cursor):
                    continue
                self._cursor = item["seq"]
                if kind in ENDS_ANSWER:
                    self._passed = self._repeated = 0
            self._ready.append(cast("Item", item))
