"""From a scenario's file or name to everything that decides its runs."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Annotated, Any, get_type_hints

import msgspec

from hetsim.apps import APPS, build_app, find_app
from hetsim.core.errors import listing
from hetsim.core.graph import TaskGraph
from hetsim.core.platform import Platform
from hetsim.core.scenario import Scenario
from hetsim.formats.bundled import find
from hetsim.formats.document.fields import Integer, Name, Real, Scalar, Switch, Text, parse_choice
from hetsim.formats.document.node import Node, read_document
from hetsim.formats.document.overrides import overridden
from hetsim.formats.document.validation import Entry, scalars, unknown_key, validate
from hetsim.formats.native.platform_file import platform_from
from hetsim.formats.native.scenario_file import check_scenario, scenario_from

_PLATFORM = "platform."
_FIELD_TYPES: dict[Any, Any] = {int: Integer, float: Real, bool: Switch, str: Text}
_FIELD_TYPES |= {plain | None: field | None for plain, field in _FIELD_TYPES.items()}
_DURATIONS = Scalar(
    "models or trace", lambda word: parse_choice(word, "source", ("models", "trace"))
)
_APP = Scalar("an app's name", lambda name: name.strip().casefold())


class TraceEntry(Entry, kw_only=True):
    """A graph file or a bundled trace. A StarPU trace's `durations` are `models` or `trace`."""

    trace: Name
    durations: Annotated[str, _DURATIONS] | None = None


def load_scenario(path_or_name: str | Path, overrides: Mapping[str, Any] | None = None) -> Scenario:
    """Reads a scenario file, or a bundled scenario, with its platform and workload.

    `overrides` replace values of the files, written as in the files, by dotted keys:
    `workload.tile`, `use.gpus`, `platform.links.0.bandwidth`, `platform.gpus.*.memory`.
    """
    return build_scenario(scenario_document(path_or_name), overrides)


def scenario_document(path_or_name: str | Path) -> Node:
    return read_document(find("scenarios", str(path_or_name), Path(path_or_name)))


def build_scenario(
    document: Node, overrides: Mapping[str, Any] | None = None, graph: TaskGraph | None = None
) -> Scenario:
    """A `graph` made in Python stands in for the document's workload."""
    changes = (overrides or {}).items()
    document = overridden(document, {k: v for k, v in changes if not k.startswith(_PLATFORM)})
    check_scenario(document)
    to_platform = {k.removeprefix(_PLATFORM): v for k, v in changes if k.startswith(_PLATFORM)}
    platform = platform_from(overridden(platform_document(document), to_platform))
    options: dict[str, Any] = {}
    if graph is None:
        graph, options = load_workload(document["workload"]), workload_options(document["workload"])
    scenario = scenario_from(document, platform, graph)
    return replace(scenario, workload=options, overrides=dict(changes))


def load_platform(path_or_name: str | Path) -> Platform:
    """Reads a platform file, or a bundled platform, with its models."""
    return platform_from(read_document(find("platforms", str(path_or_name), Path(path_or_name))))


def platform_document(scenario: Node) -> Node:
    node = scenario["platform"]
    if isinstance(node.value, dict):
        return node
    return read_document(find("platforms", node.value, node.path(node.value), node.place))


def workload_path(workload: Node) -> Path:
    """The file of a workload that gives `trace`."""
    name = str(workload["trace"].value)
    return find("traces", name, workload.path(name), workload["trace"].place)


def load_workload(workload: Node) -> TaskGraph:
    options = workload_options(workload)
    if "trace" in options:
        from hetsim.formats.graphs import read_graph

        return read_graph(workload_path(workload), options.get("durations", "models"))
    with workload.blamed():
        return build_app(options.pop("app"), options)


def workload_options(workload: Node) -> dict[str, Any]:
    """What `workload` gives, checked and interpreted."""
    given = [key for key in ("app", "trace") if key in workload.value]
    if len(workload.value) == 1 and not given:
        raise unknown_key(next(iter(workload)), ["app", "trace"])
    if len(given) != 1:
        raise workload.error(
            f"`workload` needs `app` or `trace`, but has {listing(workload.value) or 'none'}",
            f"Write {{trace: graph.yaml}}, or {{app: NAME}} with one of {', '.join(APPS)}.",
        )
    entry: type[msgspec.Struct] = TraceEntry
    if given == ["app"]:
        with workload["app"].blamed():
            entry = app_entry(find_app(str(workload["app"].value)))
    checked = msgspec.structs.asdict(validate(workload, entry)) | scalars(workload, entry)
    return {key: checked[key] for key in workload.value if checked[key] is not None}


@cache
def app_entry(app: Callable[..., TaskGraph]) -> type[msgspec.Struct]:
    """The `workload` mapping that an app's signature describes."""
    hints = get_type_hints(app)
    options: list[Any] = [("app", Annotated[str, _APP])]
    for name, parameter in inspect.signature(app).parameters.items():
        default = msgspec.NODEFAULT if parameter.default is parameter.empty else parameter.default
        options.append((name, _FIELD_TYPES.get(hints[name], hints[name]), default))
    return msgspec.defstruct(app.__name__, options, bases=(Entry,), kw_only=True)
