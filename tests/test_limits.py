"""The limits that the manual states are those that are enforced."""

import re
from pathlib import Path

import pytest

from hetsim.apps import build_app, find_app
from hetsim.core import limits
from hetsim.core.errors import InputError


@pytest.mark.parametrize(
    ("what", "limit"),
    [
        ("tasks and other steps", limits.MAX_STEPS),
        ("data", limits.MAX_DATA),
        ("dependencies", limits.MAX_EDGES),
        ("workers", limits.MAX_WORKERS),
        ("host memories and GPUs", limits.MAX_MEMORIES),
    ],
)
def test_the_manual_states_each_limit(what, limit):
    manual = (Path(__file__).parents[1] / "docs/files.md").read_text().partition("## Limits")[2]
    assert re.search(rf"^\| {what}.*\| {limit:,} \|$", manual, re.MULTILINE)


@pytest.mark.parametrize(
    ("limit", "most", "words"),
    [("MAX_STEPS", 20, "25 tasks"), ("MAX_DATA", 25, "30 data"), ("MAX_EDGES", 60, "75 depend")],
)
def test_a_random_graph_may_reach_each_limit_but_not_pass_it(monkeypatch, limit, most, words):
    monkeypatch.setitem(find_app("random").__globals__, limit, most)
    assert len(build_app("random", {"layers": 4, "width": 5, "inputs": 3}).steps) == 20
    with pytest.raises(InputError, match=f"{words}.* past the limit of {most}"):
        build_app("random", {"layers": 5, "width": 5, "inputs": 3})
