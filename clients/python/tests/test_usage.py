"""Requests, usage and budgets."""

from pathlib import Path

import pytest
from conftest import Model

import dshd

TODO = {"tool": "todo_write", "input": {"todos": []}}


def test_a_request_is_what_the_model_got(model: Model) -> None:
    with dshd.Client() as client:
        session = client.session()
        session.run("Hello.")
        sent = session.request(1, wire=True)
        assert (sent["check"], sent.get("body")) == ("matches", model.last_request())
        with pytest.raises(dshd.DshError, match="has steps 1 to 1"):
            session.request(2)


def test_usage_is_priced_from_the_config(model: Model, tmp_path: Path) -> None:
    prices = tmp_path / "prices.yml"
    prices.write_text("- {id: usage, config: {prices: {deepseek-flash: {input: 1000, cacheRead: 0, output: 5000}}}}")
    model.script([TODO])
    with dshd.Client(patch_files=[prices]) as client:
        session = client.session()
        session.run("Go on.")
        assert [request["spent"].get("cost") for request in session.usage()["requests"]] == [0.15, 0.15]
        [row] = client.usage("model", since="yesterday")["rows"]
        assert (row.get("model"), row["spent"].get("cost")) == ("deepseek-official/deepseek-flash", 0.3)


def test_a_budget_ends_a_run_until_it_is_raised(model: Model) -> None:
    model.script([TODO])
    with dshd.Client() as client:
        session = client.session(budget={"steps": 1})
        with pytest.raises(dshd.RunError, match="budget of 1 step is spent"):
            session.run("Go on.")
        session.set_budget({"steps": 5})
        assert session.run("Go on.").text == "done"
        budget = session.budget().get("session")
        assert budget
        assert (budget["limits"], budget["spent"]["steps"]) == ({"steps": 5}, 2)
