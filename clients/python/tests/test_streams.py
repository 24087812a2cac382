"""Events and deltas come once and in order, whatever happens."""

import asyncio
import json
import os
import signal
import subprocess
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from conftest import Model

import dshd


def through(items: Iterable[dshd.Item], kind: str) -> Iterator[dshd.Item]:
    for item in items:
        yield item
        if item["type"] == kind:
            return


def durable(items: Iterable[dshd.Item]) -> list[dshd.Item]:
    return [item for item in items if "seq" in item]


def text(items: Iterable[dshd.Item]) -> str:
    return "".join(item["text"] for item in items if item["type"] == "delta")


def kill_runtime(client: dshd.Client) -> None:
    os.kill(client.call("daemon/status", {})["pid"], signal.SIGKILL)


def test_a_watcher_misses_nothing_across_a_restart() -> None:
    with dshd.Client(shared=True) as driver, dshd.Client(shared=True) as watcher:
        session = driver.session()
        events = watcher.events(session.id)
        session.run("One")
        seen = list(through(events, "turn/start"))
        subprocess.run([os.environ["DSH_BIN"], "daemon", "restart"], check=True, capture_output=True)
        session.run("Two")
        seen += [*through(events, "turn/end"), *through(events, "turn/end")]
        log = driver.call("session/history", {"sessionId": session.id})["events"]
        assert durable(seen) == log
        assert list(watcher.events(session.id, after=2, follow=False)) == log[3:]


@pytest.mark.parametrize("shared", [False, True])
def test_a_crash_fails_the_run_and_the_session_goes_on(model: Model, shared: bool) -> None:
    model.script(["Half", None])
    with dshd.Client(shared=shared, model="chosen") as client:
        session = client.session()
        run = session.start("Go")
        list(through(run, "delta"))
        kill_runtime(client)
        with pytest.raises(dshd.RunError, match="interrupted"):
            run.result()
        assert session.run("Go on").text == "done"
        assert model.last_request()["model"] == "chosen"


def test_a_lost_connection_repeats_no_text(model: Model, tmp_path: Path) -> None:
    model.script(["é😀 ", None, "two"])
    dsh = tmp_path / "dsh"
    dsh.write_text(f'#!/bin/sh\necho $$ > "{tmp_path}/bridge"\nexec "$DSH_BIN" "$@"\n')
    dsh.chmod(0o755)
    with dshd.Client(shared=True, dsh=dsh) as client:
        session = client.session()
        run = session.start("Go")
        seen = list(through(run, "delta"))
        os.kill(int((tmp_path / "bridge").read_text()), signal.SIGKILL)
        with ThreadPoolExecutor() as pool:
            rest = pool.submit(list, run)
            assert text(through(session.events(), "delta")) == "é😀 "
            model.release()
            seen += rest.result()
        # The end of the answer may be in the log before the run is back.
        assert text(seen) in ("é😀 ", "é😀 two")
        assert run.result().text == "é😀 two"


def test_a_reader_that_joins_mid_answer_gets_all_of_it(model: Model) -> None:
    model.script(["one ", None, "two"])
    with dshd.Client(shared=True) as client, dshd.Client(shared=True) as other:
        session = client.session()
        list(through(session.start("Go"), "delta"))
        readers = [client.events(session.id), other.events(session.id)]
        assert [text(through(reader, "delta")) for reader in readers] == ["one "] * 2
        model.release()
        assert [text(through(reader, "turn/end")) for reader in readers] == ["two"] * 2


def test_a_reader_that_joins_while_an_event_is_on_its_way_gets_the_status_after_it(model: Model) -> None:
    def rename(session_id: str) -> None:
        """This blocks, so the client has yet to read the event."""
        subprocess.run([os.environ["DSH_BIN"], "sessions", "rename", session_id, "Named"], check=True)

    async def join() -> list[dshd.Item]:
        async with dshd.AsyncClient(shared=True) as client:
            session = await client.session()
            async for item in await session.start("Go"):
                if item["type"] == "delta":
                    break
            rename(session.id)
            events = await client.events(session.id, after=None)
            model.release()
            return [await anext(events) for _ in range(3)]

    model.script(["Busy", None])
    seen = asyncio.run(join())
    assert [item["type"] for item in seen] == ["delta", "session/title", "status"]
    assert seen[-1] == {"type": "status", "status": "running", "outstanding": False}


def test_a_reader_that_starts_after_an_answer_that_is_still_on_its_way_gets_none_of_its_text(model: Model) -> None:
    def dsh(*args: str) -> bytes:
        """This blocks, so the client has yet to read the turn."""
        return subprocess.check_output([os.environ["DSH_BIN"], *args])

    async def first_text() -> str:
        async with dshd.AsyncClient(shared=True) as client:
            session = await client.session()
            dsh("headless", "--session-id", session.id, "One")
            last = json.loads(dsh("log", "tail", "--json", "-n1", session.id))
            events = await client.events(session.id, after=last["seq"])
            await session.run("Two")
            return await anext(item["text"] async for item in events if item["type"] == "delta")

    model.script(["Old"], ["New"])
    assert asyncio.run(first_text()) == "New"


def test_a_reader_that_stalls_catches_up_from_the_log(model: Model, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr("dshd._stream.MAX_BACKLOG", 3)
    monkeypatch.setattr("dshd._stream.PAGE_EVENTS", 4)
    words = [f"{number} " for number in range(50_000)]
    model.script(words)
    with dshd.Client() as client:
        session = client.session()
        stalled = session.events()
        assert session.run("Go").text == "".join(words)
        assert (
            durable(through(stalled, "turn/end")) == client.call("session/history", {"sessionId": session.id})["events"]
        )


def test_a_long_reply_comes_whole(model: Model) -> None:
    words = [f"{number} " for number in range(50_000)]
    model.script(words)
    with dshd.Client() as client:
        assert text(client.session().start("Go")) == "".join(words)
