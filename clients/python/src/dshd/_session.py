"""A session that this client drives."""

from __future__ import annotations

import asyncio
import contextlib
import os
import uuid
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, cast

from ._answers import Decision, log, outcome
from ._errors import DshError, retrying
from ._link import Link
from ._run import AsyncRun, Result
from ._stream import AsyncStream, Feed
from ._tools import Tool

if TYPE_CHECKING:
    from . import protocol
    from ._client import AsyncClient

Prompt: TypeAlias = str | Sequence[Mapping[str, Any]]

# Seconds that a cancel may take when the caller has stopped waiting.
CANCEL_LIMIT = 3


class AsyncSession:
    def __init__(self, client: AsyncClient, session_id: str, tools: Mapping[str, Tool]) -> None:
        self.id = session_id
        self._client, self._tools = client, tools
        # The connection that has this session loaded and its tools attached.
        self._link: Link | None = None
        self._opening = asyncio.Lock()

    async def run(self, prompt: Prompt) -> Result:
        """Runs a task to its end. If you stop waiting, by a timeout or Ctrl-C, the turn is cancelled."""
        try:
            return await (await self.start(prompt)).result()
        except asyncio.CancelledError:
            with contextlib.suppress(DshError, TimeoutError):
                await asyncio.wait_for(self.cancel(), CANCEL_LIMIT)
            raise

    async def start(self, prompt: Prompt) -> AsyncRun:
        """Returns once the prompt is on disk. It waits its turn if the session is busy."""
        stream = await self.events(after=None)
        return AsyncRun(self.id, await self._prompt(prompt, "queue"), stream)

    async def steer(self, prompt: Prompt) -> None:
        """Gives the running turn a message before its next step. An idle session starts a turn."""
        await self._prompt(prompt, "steer")

    async def cancel(self, *, keep_queued: bool = False) -> None:
        """Aborts the running turn and drops the prompts that wait behind it."""
        await self._call("session/cancel", keepQueued=keep_queued)

    async def events(self, *, after: int | None = -1, follow: bool = True) -> AsyncStream:
        """As `AsyncClient.events`, and it brings back this session's tools after a restart."""
        stream = AsyncStream(self.id, after, follow, self._reach)
        await retrying(stream._join)
        return stream

    async def fork(self, *, through: int | None = None) -> AsyncSession:
        """A new session with the same tools, and the history up to the event `through` or the last finished turn."""
        return await self._client._adopt(await self._call("session/fork", throughSeq=through), self._tools)

    async def request(
        self, step: int | None = None, *, turn: int | None = None, attempt: int | None = None, wire: bool = False
    ) -> protocol.SentRequest:
        """What the model was sent for a step, the last unless given. Its `check` says whether the digest matches."""
        sent = await self._call("log/request", step=step, turn=turn, attempt=attempt, wire=wire)
        return cast("protocol.SentRequest", sent)

    async def usage(self) -> protocol.SessionUsage:
        """Tokens and cost, with those of subagents, and request by request."""
        return cast("protocol.SessionUsage", await self._call("usage/session"))

    async def budget(self) -> protocol.Budgets:
        """This session's limits and the day's, and how much of them is spent."""
        return cast("protocol.Budgets", await self._call("budget/get"))

    async def set_budget(self, limits: protocol.Limits | None) -> None:
        """Replaces the limits of this session with its subagents. `None` goes back to those of the config."""
        await self._call("budget/set", limits=limits)

    async def turns(self) -> list[protocol.TurnInfo]:
        """The points to go back to."""
        return cast("protocol.Turns", await self._call("session/turns"))["turns"]

    async def diff(self, *, first: int | None = None, last: int | None = None) -> protocol.Diff:
        """What this session changed in its workspace, in these turns or in all."""
        return cast("protocol.Diff", await self._call("session/diff", fromTurn=first, throughTurn=last))

    async def rewind(
        self, turn: int | None = None, *, scope: protocol.RewindScope = "both", apply: bool = False, force: bool = False
    ) -> protocol.Rewound:
        """Goes back to before a turn, or the last. Without `apply` it is a preview. Resume the result's `sessionId`."""
        rewound = await self._call("session/rewind", turn=turn, scope=scope, apply=apply, force=force)
        return cast("protocol.Rewound", rewound)

    async def undo_rewind(self, *, apply: bool = False, force: bool = False) -> protocol.Rewound:
        return cast("protocol.Rewound", await self._call("session/rewind/undo", apply=apply, force=force))

    async def replay(
        self, *, ignore: Sequence[str] = (), run_tools: Sequence[str] = (), keep: bool = False
    ) -> protocol.Replayed:
        """Runs the recorded answers against real tools in a scratch copy, up to the first `divergence`."""
        replayed = await self._call("session/replay", ignore=ignore, runTools=run_tools, keep=keep)
        return cast("protocol.Replayed", replayed)

    async def compare(
        self, *variants: protocol.Variant, turn: int | None = None, prompt: str | None = None, keep: bool = False
    ) -> protocol.Compared:
        """Runs one turn under two plugin trees, each in its own copy of the workspace."""
        compared = await self._call("session/compare", variants=variants, turn=turn, prompt=prompt, keep=keep)
        return cast("protocol.Compared", compared)

    async def export(self, path: str | os.PathLike[str]) -> protocol.Exported:
        """Writes this session and its checkpoints to a new file."""
        return cast("protocol.Exported", await self._call("session/export", path=os.path.abspath(path)))

    async def approve(self, approval_id: str, decision: Decision) -> None:
        """Answers an `approval/asked`. `True` allows it once."""
        await self._call("approval/respond", approvalId=approval_id, outcome=outcome(decision))

    async def answer(self, question_id: str, answers: list[protocol.Answer] | None) -> None:
        """Answers a `question/asked`. `None` declines."""
        await self._call("question/respond", questionId=question_id, answers=answers)

    async def detach(self) -> None:
        """Takes your tools and handlers off the session, and ends your streams of it. Its turn goes on."""
        if self._client._sessions.get(self.id) is not self:
            return
        del self._client._sessions[self.id]
        link, self._link = self._link, None
        if feed := self._client._feeds.pop(self.id, None):
            feed.cut(self._detached())
        if link:
            with contextlib.suppress(DshError):
                await link.request("session/unsubscribe", {"sessionId": self.id})
                if self._tools:
                    await link.request("plugin/detach", {"pluginId": self.id})

    async def _prompt(self, prompt: Prompt, delivery: protocol.Delivery) -> str:
        blocks = [{"type": "text", "text": prompt}] if isinstance(prompt, str) else list(prompt)
        # A session takes each id once, so sending it again is harmless.
        message_id = str(uuid.uuid4())
        params = {"contentBlocks": blocks, "delivery": delivery, "messageId": message_id}
        await retrying(lambda: self._call("session/prompt", **params))
        return message_id

    async def _call(self, method: str, **params: Any) -> Any:
        link, _ = await retrying(self._reach)
        return await link.request(method, {"sessionId": self.id, **params})

    async def _reach(self) -> tuple[Link, Feed]:
        async with self._opening:
            if self._client._sessions.get(self.id) is not self:
                raise self._detached()
            link = await self._client._connect()
            if self._link is not link:
                resumed = await link.request("session/resume", {"sessionId": self.id})
                for warning in resumed.get("warnings", []):
                    log.warning("%s", warning)
                await self._client._hear_pending(link)
                if self._tools:
                    tools = [tool._declaration for tool in self._tools.values()]
                    await link.request("plugin/attach", {"sessionId": self.id, "pluginId": self.id, "tools": tools})
                self._link = link
            return link, self._client._feeds[self.id]

    def _detached(self) -> DshError:
        return DshError("closed", f'session "{self.id}" was detached; resume it to go on')
