"""The asyncio client: starts or reaches a runtime, reconnects, and routes what it sends."""

from __future__ import annotations

import asyncio
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypedDict, Unpack, cast

from ._answers import Answerer, OnApproval, OnQuestion
from ._errors import DshError, retrying
from ._link import Json, Link
from ._run import Result
from ._session import AsyncSession, Prompt
from ._stream import AsyncStream, Feed
from ._tools import Tool

if TYPE_CHECKING:
    from . import protocol

PathName: TypeAlias = str | os.PathLike[str]
Tools: TypeAlias = Iterable[Tool | Callable[..., Any]]

PROTOCOL_VERSION = 1


class SessionOptions(TypedDict, total=False):
    cwd: PathName
    provider: str
    model: str
    reasoning_effort: str
    max_tokens: int
    permission: str
    budget: protocol.Limits
    patch: Sequence[Mapping[str, Any]]


class Options(SessionOptions, total=False):
    """The session options among these are defaults for new sessions."""

    shared: bool
    dsh: PathName
    env: Mapping[str, str]
    profile: str
    patch_files: Sequence[PathName]
    on_approval: OnApproval
    on_question: OnQuestion
    attended: bool


def _check(options: Mapping[str, object], known: frozenset[str]) -> None:
    """A mistyped `permission` must not pass for the default."""
    if unknown := options.keys() - known:
        raise TypeError(f"unknown option `{min(unknown)}`; there are: {', '.join(sorted(known))}")


def _by_name(tools: Tools) -> dict[str, Tool]:
    named: dict[str, Tool] = {}
    for tool in (it if isinstance(it, Tool) else Tool(it) for it in tools):
        if named.setdefault(tool.name, tool) is not tool:
            raise TypeError(f"two tools are named `{tool.name}`; give one another with Tool(function, name=...)")
    return named


class AsyncClient:
    """A private runtime that ends with the client or, with `shared=True`, the shared daemon, started if need be."""

    def __init__(self, **options: Unpack[Options]) -> None:
        _check(options, Options.__optional_keys__)
        self._options = options
        self._answerer = Answerer(
            options.get("on_approval"), options.get("on_question"), options.get("attended", False)
        )
        self._link: Link | None = None
        self._connecting = asyncio.Lock()
        self._is_closed = False
        self._feeds: defaultdict[str, Feed] = defaultdict(Feed)
        self._sessions: dict[str, AsyncSession] = {}
        # The parent of each running subagent that the connection follows.
        self._parents: dict[str, str] = {}

    async def __aenter__(self) -> Self:
        await self._connect()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Ends a private runtime. On the shared daemon, turns go on."""
        self._is_closed = True
        async with self._connecting:
            if self._link:
                await self._link.close()

    async def run(self, prompt: Prompt, *, tools: Tools = (), **options: Unpack[SessionOptions]) -> Result:
        """Runs a task in a new session."""
        session = await self.session(tools=tools, **options)
        try:
            return await session.run(prompt)
        finally:
            await session.detach()

    async def session(self, *, tools: Tools = (), **options: Unpack[SessionOptions]) -> AsyncSession:
        _check(options, SessionOptions.__optional_keys__)
        named, chosen = _by_name(tools), cast(SessionOptions, {**self._options, **options})
        patch = list(chosen.get("patch", ()))
        if "on_question" in self._options and "profile" not in self._options:
            patch.insert(0, {"id": "tool-ask-user", "disabled": False})
        params = {
            "cwd": os.path.abspath(chosen.get("cwd", ".")),
            "provider": chosen.get("provider"),
            "model": chosen.get("model"),
            "reasoningEffort": chosen.get("reasoning_effort"),
            "maxTokens": chosen.get("max_tokens"),
            "patch": patch,
        }
        opened = await self._call("session/create", params)
        if permission := chosen.get("permission"):
            await self._call("session/configure", {"sessionId": opened["sessionId"], "permission": permission})
        if "budget" in chosen:
            limits = {"limits": chosen["budget"], "merge": True}
            await self._call("budget/set", {"sessionId": opened["sessionId"], **limits})
        return await self._adopt(opened, named)

    async def resume(self, session_id: str, *, tools: Tools = ()) -> AsyncSession:
        """Goes on with a stored session, or joins a live one."""
        named = _by_name(tools)
        if earlier := self._sessions.get(session_id):
            await earlier.detach()
        return await self._adopt({"sessionId": session_id}, named)

    async def import_session(self, path: str | os.PathLike[str], *, tools: Tools = ()) -> AsyncSession:
        """Reads an exported file into a new session of this client's workspace."""
        named = _by_name(tools)
        return await self._adopt(await self._call("session/import", {"path": os.path.abspath(path)}), named)

    async def events(self, session_id: str, *, after: int | None = -1, follow: bool = True) -> AsyncStream:
        """Watches any session without loading it.

        It starts after the event whose `seq` is `after`: -1 is the beginning, and `None` is now. Without `follow`, it
        ends with the last event that is in the log now.
        """

        async def reach() -> tuple[Link, Feed]:
            return await self._connect(), self._feeds[session_id]

        stream = AsyncStream(session_id, after, follow, reach)
        await retrying(stream._join)
        return stream

    async def usage(
        self, *by: protocol.Grouping, since: str | None = None, until: str | None = None
    ) -> protocol.UsageTable:
        """Tokens and cost of all stored sessions: `await client.usage("day", "model", since="2027-01-01")`."""
        return cast("protocol.UsageTable", await self._call("usage/report", {"by": by, "since": since, "until": until}))

    @property
    def call(self) -> protocol.AsyncCaller:
        """Any method of the protocol: `await client.call("session/list", {})`."""
        return cast("protocol.AsyncCaller", self._call)

    async def _call(self, method: str, params: Mapping[str, Any]) -> Any:
        return await (await retrying(self._connect)).request(method, params)

    async def _adopt(self, opened: Json, tools: Mapping[str, Tool]) -> AsyncSession:
        session = self._sessions[opened["sessionId"]] = AsyncSession(self, opened["sessionId"], tools)
        try:
            await retrying(session._reach)
        except BaseException:
            await session.detach()
            raise
        return session

    async def _connect(self) -> Link:
        async with self._connecting:
            if self._is_closed:
                raise DshError("closed", "the client is closed")
            if self._link and self._link.is_open:
                return self._link
            command, env, hello = self._launch()
            link = Link(self._receive, self._lost)
            await link.open(command, env)
            try:
                await link.request("initialize", hello)
            except BaseException as error:
                await link.close()
                if isinstance(error, DshError) and error.kind == "disconnected" and self._link is None:
                    raise DshError("unavailable", error.message) from None
                raise
            self._link = link
            return link

    def _launch(self) -> tuple[list[str], dict[str, str], Json]:
        options = self._options
        env = {**os.environ, **options.get("env", {})}
        dsh = os.fspath(options.get("dsh") or env.get("DSH_BIN") or "dsh")
        profile = options.get("profile", "sdk")
        patch_files = [os.path.abspath(file) for file in options.get("patch_files", ())]
        hello = {
            "protocolVersion": PROTOCOL_VERSION,
            "client": {"name": "dshd-python"},
            "capabilities": {"approvals": self._answerer.is_present},
            "cwd": os.path.abspath(options.get("cwd", ".")),
            "env": env,
            "profile": profile,
            "patchFiles": patch_files,
        }
        if not options.get("shared"):
            return [dsh, "sdk", f"--profile={profile}", *(f"--patch={file}" for file in patch_files)], env, hello
        # A daemon that this starts outlives us, so it gets only those of our settings that say where it lives.
        names = ("HOME", "DSH_HOME", "DSH_SOCKET", "DSH_REMOTE", "DSH_SSH_COMMAND")
        where: dict[str, str] = {name: env[name] for name in names if name in env}
        return [dsh, "connect"], {**os.environ, **where}, hello

    def _owns(self, session_id: str) -> bool:
        return session_id in self._sessions or (session_id in self._parents and self._owns(self._parents[session_id]))

    async def _hear_pending(self, link: Link) -> None:
        """Takes up the approvals and questions that were asked while this client was not listening."""
        if self._answerer.is_present:
            for pending in (await link.request("approval/list", {}))["pending"]:
                if self._owns(pending["sessionId"]):
                    self._answerer.hear(link, pending["sessionId"], pending["event"])

    def _receive(self, link: Link, frame: Json) -> None:
        params = frame["params"]
        match frame["method"]:
            case "session.delta":
                params["type"] = "delta"
                self._feeds[params.pop("sessionId")].publish(params)
            case "session.event":
                self._feeds[params["sessionId"]].publish(params["event"])
                if self._owns(params["sessionId"]):
                    self._answerer.hear(link, params["sessionId"], params["event"])
            case "session.status":
                self._feeds[params.pop("sessionId")].publish({"type": "status", "outstanding": False, **params})
            case "session.error":
                self._feeds[params["sessionId"]].cut(DshError(params["kind"], params["message"]))
            case "subagent.started":
                self._parents[params["childSessionId"]] = params["parentSessionId"]
            case "subagent.finished":
                self._parents.pop(params["childSessionId"], None)
            case "plugin/call":
                session = self._sessions.get(params["pluginId"])
                self._answerer.call_tool(link, frame, session._tools.get(params["handler"]) if session else None)
            case "plugin.cancel":
                self._answerer.withdraw((params["pluginId"], params["callId"]))
            case "plugin.detached" if session := self._sessions.get(params["pluginId"]):
                session._link = None

    def _lost(self, _: Link) -> None:
        self._answerer.withdraw_all()
        for feed in self._feeds.values():
            feed.cut()
        self._feeds.clear()
        self._parents.clear()
