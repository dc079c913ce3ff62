"""`hetsim.run`: a scenario from Python, written as in its file."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any

from hetsim.analysis.result import Result
from hetsim.core.graph import TaskGraph
from hetsim.core.scenario import Scenario
from hetsim.formats.document.node import Node
from hetsim.formats.loading import build_scenario, scenario_document
from hetsim.study.run import noting_warnings, run_scenario


def run(
    scenario: str | Path | Mapping[str, Any],
    overrides: Mapping[str, Any] | None = None,
    *,
    what_if: bool = False,
) -> Result:
    """Simulates a scenario under each of its schedulers.

    `scenario` is a file, the name of a bundled scenario, or a mapping with a file's keys.
    `overrides` replace values by dotted keys, such as `workload.tile` or `use.gpus`.
    In either mapping, `workload` may be a TaskGraph and a scheduler may be a class.
    """
    notes: list[str] = []
    with noting_warnings(notes):
        loaded = python_scenario(scenario, overrides)
    result = run_scenario(loaded, what_if=what_if)
    return replace(result, warnings=(*notes, *result.warnings))


def python_scenario(
    scenario: str | Path | Mapping[str, Any], overrides: Mapping[str, Any] | None
) -> Scenario:
    objects = _Objects()
    if isinstance(scenario, Mapping):
        document = Node(objects.as_written(scenario), "scenario")
    else:
        document = scenario_document(scenario)
    changes = objects.as_written(overrides or {})
    loaded = build_scenario(document, changes, objects.graph)
    choices = [replace(c, policy=objects.classes.get(c.name)) for c in loaded.schedulers]
    return replace(loaded, schedulers=tuple(choices))


class _Objects:
    """What a file cannot hold is set aside, and a name takes its place."""

    def __init__(self) -> None:
        self.graph: TaskGraph | None = None
        self.classes: dict[str, type] = {}

    def as_written(self, value: Any) -> Any:
        if isinstance(value, TaskGraph):
            self.graph = value
            return {}
        if isinstance(value, type):
            name = value.__name__.casefold()
            while self.classes.setdefault(name, value) is not value:
                name += "'"
            return name
        if isinstance(value, Mapping):
            return {key: self.as_written(part) for key, part in value.items()}
        if isinstance(value, list | tuple):
            return [self.as_written(part) for part in value]
        if hasattr(value, "item"):  # a NumPy scalar, as a loop over an array gives
            return value.item()
        return str(value) if isinstance(value, PurePath) else value
