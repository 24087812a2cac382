"""Rewinding, replaying, comparing and moving sessions."""

from pathlib import Path

import pytest
from conftest import Model

import dshd


def bash(command: str) -> list[object]:
    return [{"tool": "bash", "input": {"command": command, "description": "Run"}}]


def test_a_turn_is_shown_rewound_and_brought_back(model: Model) -> None:
    model.script(bash("echo A > a.txt"))
    with dshd.Client() as client:
        session = client.session()
        session.run("Write a.txt")
        assert [(turn["prompt"], turn["changedFiles"]) for turn in session.turns()] == [("Write a.txt", 1)]
        assert [(change["path"], change["change"]) for change in session.diff()["changes"]] == [("a.txt", "added")]
        assert not session.rewind()["applied"]
        assert Path("a.txt").exists()
        fork = client.resume(session.rewind(1, apply=True)["sessionId"])
        assert not Path("a.txt").exists()
        assert fork.turns() == []
        assert fork.undo_rewind(apply=True)["sessionId"] == session.id
        assert Path("a.txt").read_text() == "A\n"
        with pytest.raises(dshd.DshError, match="has no turn 7"):
            session.rewind(7)


def test_a_session_is_exported_replayed_and_compared(model: Model, tmp_path: Path) -> None:
    model.script(bash("echo A > a.txt"), ["Done."], bash("echo B > b.txt"), ["Left."], ["Right."])
    with dshd.Client() as client:
        session = client.session()
        session.run("Write")
        assert session.export(tmp_path / "one.dsh")["events"] > 0
        replayed = client.import_session(tmp_path / "one.dsh").replay()
        assert (replayed["toolCalls"], replayed.get("divergence")) == (1, None)
        left, right = session.compare({}, {"patch": [{"id": "tool-bash", "disabled": True}]})["runs"]
        assert (left["answer"], [change["path"] for change in left["changes"]]) == ("Left.", ["b.txt"])
        assert (right["answer"], right["changes"]) == ("Right.", [])
    assert [path.name for path in Path().iterdir()] == ["a.txt"]
