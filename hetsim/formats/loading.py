"""From a scenario's file or name to everything that decides its runs."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_type_hints

import msgspec

from hetsim.apps import APPS, build_app, find_app
from hetsim.core.errors import listing, warn
from hetsim.core.graph import TaskGraph
from hetsim.core.platform import Platform
from hetsim.core.process_grid import GridOption
from hetsim.core.scenario import Scenario, SchedulerChoice
from hetsim.core.speedups import by_codelet
from hetsim.formats.bundled import find
from hetsim.formats.document.fields import (
    Count,
    Integer,
    Name,
    Real,
    Scalar,
    Switch,
    Text,
    Time,
    parse_choice,
)
from hetsim.formats.document.node import Node, read_document
from hetsim.formats.document.overrides import overridden
from hetsim.formats.document.validation import Entry, scalars, unknown_key, validate
from hetsim.formats.native.grid_entry import Grid, read_grid
from hetsim.formats.native.platform_extension import with_changes
from hetsim.formats.native.platform_file import platform_from
from hetsim.formats.native.scenario_file import check_scenario, scenario_from
from hetsim.formats.profiles.detection import is_profile, stem

if TYPE_CHECKING:
    from hetsim.core.replay import Replay

_PLATFORM = "platform."
_FIELD_TYPES: dict[Any, Any] = {int: Integer, float: Real, bool: Switch, str: Text}
_FIELD_TYPES |= {plain | None: field | None for plain, field in _FIELD_TYPES.items()}
_FIELD_TYPES[GridOption] = Grid | None
_DURATIONS = Scalar(
    "models or trace", lambda word: parse_choice(word, "source", ("models", "trace"))
)
_OVERHEAD = Scalar(
    "estimate or keep", lambda word: parse_choice(word, "choice", ("estimate", "keep"))
)
_PROFILE_KEYS = ("range", "profiler_overhead", "unprofiled", "rewrite")
_APP = Scalar("an app's name", lambda name: name.strip().casefold())


class RewriteEntry(Entry, kw_only=True):
    """A profile's program, as if it had been changed in these ways."""

    overlap_copies: Switch | None = None
    streams: Count | None = None
    graphs: Switch | None = None
    drop_waits: Switch | None = None
    keep_resident: Switch | None = None


class TraceEntry(Entry, kw_only=True):
    """A graph file, a profile or a bundled trace. `durations` is for a StarPU trace,
    `core_counts` for a WfFormat or DAX file, and the other keys are for a profile.
    """

    trace: Name
    durations: Annotated[str, _DURATIONS] | None = None
    core_counts: Switch | None = None
    range: Text | None = None
    profiler_overhead: Annotated[str, _OVERHEAD] | None = None
    unprofiled: Time | None = None
    rewrite: RewriteEntry | None = None


def load_scenario(path_or_name: str | Path, overrides: Mapping[str, Any] | None = None) -> Scenario:
    """Reads a scenario file, or a bundled scenario, with its platform and workload.

    `overrides` replace values of the files, written as in the files, by dotted keys:
    `workload.tile`, `use.gpus`, `platform.links.0.bandwidth`, `platform.gpus.*.memory`.
    """
    return build_scenario(scenario_document(path_or_name), overrides)


def scenario_document(path_or_name: str | Path) -> Node:
    """A profile, or a graph converted from one, stands for the scenario that replays it."""
    path = find("scenarios", str(path_or_name), Path(path_or_name))
    if not is_profile(path):
        document = read_document(path)
        if document["recorded_on"].value is None or document["tasks"].value is None:
            return document
    return Node({"name": stem(path), "workload": {"trace": f"./{path.name}"}}, str(path))


def build_scenario(
    document: Node, overrides: Mapping[str, Any] | None = None, graph: TaskGraph | None = None
) -> Scenario:
    """A `graph` made in Python stands in for the document's workload."""
    changes = (overrides or {}).items()
    document = overridden(document, {k: v for k, v in changes if not k.startswith(_PLATFORM)})
    check_scenario(document)
    to_platform = {k.removeprefix(_PLATFORM): v for k, v in changes if k.startswith(_PLATFORM)}
    platform = platform_from(with_changes(platform_document(document), to_platform, _PLATFORM))
    options = (
        {} if graph is not None else workload_options(document["workload"], platform.rank_count)
    )
    replay = _replay(document["workload"]) if graph is None else None
    if graph is None:
        graph = TaskGraph() if replay else load_workload(document["workload"], platform.rank_count)
    scenario = scenario_from(document, platform, graph)
    scenario = replace(scenario, workload=options, overrides=dict(changes))
    if (replay or graph.self_scheduled) and document["schedulers"].value is None:
        scenario = replace(scenario, schedulers=(SchedulerChoice("eager", label="replay"),))
    if (replay or graph.self_scheduled) and document["runtime"].value is not None:
        warn("`runtime` has no effect on a program that is its own schedule, such as a profile")
    if graph.streams and not graph.data and document["data"].value is not None:
        warn("`data` has no effect on copies that name no datum; edit their `staging` and `time`")
    if replay:
        from hetsim.formats.profiles.workload import with_replay

        scenario = with_replay(scenario, replay, document)
    return replace(scenario, speedups=_speedups(scenario)) if scenario.speedups else scenario


def _speedups(scenario: Scenario) -> dict[str, float]:
    """A profile's kernel also answers to its full name, and to its function's."""
    from hetsim.planning.profiles.kernel_names import function_name

    names = {kernel.codelet: [kernel.codelet] for kernel in scenario.graph.steps.kernels}
    for kernel in scenario.graph.steps.kernels:
        if kernel.recording and len(names[kernel.codelet]) == 1:
            names[kernel.codelet] += [
                kernel.recording.symbol,
                function_name(kernel.recording.symbol),
            ]
    return by_codelet(scenario.speedups, names)


def is_profile_workload(workload: Node) -> bool:
    return isinstance(workload["trace"].value, str) and is_profile(workload_path(workload))


def _replay(workload: Node) -> "Replay | None":
    if not is_profile_workload(workload):
        return None
    from hetsim.formats.profiles.workload import read_replay

    return read_replay(workload_path(workload), workload, workload_options(workload))


def load_platform(path_or_name: str | Path) -> Platform:
    """Reads a platform file, or a bundled platform, with its models."""
    return platform_from(read_document(find("platforms", str(path_or_name), Path(path_or_name))))


def platform_document(scenario: Node) -> Node:
    node = scenario["platform"]
    if node.value is None:
        return _recording_machine(scenario)
    if isinstance(node.value, dict):
        return node
    return read_document(find("platforms", node.value, node.path(node.value), node.place))


def _recording_machine(scenario: Node) -> Node:
    from hetsim.formats.profiles.machine import machine_entry, machine_of_graph

    workload, machine = scenario["workload"], None
    if replay := _replay(workload):
        machine = replay.machine
    elif workload["trace"].value is not None:
        machine = machine_of_graph(load_workload(workload))
    if machine is None:
        fix = "Add `platform`: a bundled name such as h100, a file's path, or a mapping."
        raise scenario.error("the file lacks the key 'platform'", fix)
    return Node(machine_entry(machine), str(workload_path(workload)))


def workload_path(workload: Node) -> Path:
    """The file of a workload that gives `trace`."""
    name = str(workload["trace"].value)
    return find("traces", name, workload.path(name), workload["trace"].place)


def load_workload(workload: Node, rank_count: int = 1) -> TaskGraph:
    options = workload_options(workload, rank_count)
    if is_profile_workload(workload):
        document = Node({"workload": workload.value}, workload.file)
        return build_scenario(document).graph
    if "trace" in options:
        for key in options.keys() & _PROFILE_KEYS:
            problem = f"`{key}` is for a profile, and '{options['trace']}' is not one"
            raise workload[key].error(problem, "Remove it, or give a PyTorch or Nsight profile.")
        from hetsim.formats.graphs import read_graph

        durations, core_counts = options.get("durations", "models"), options.get("core_counts")
        graph = read_graph(workload_path(workload), durations, core_counts=bool(core_counts))
        if core_counts and all(kernel.cores == 1 for kernel in graph.steps.kernels):
            warn(f"`core_counts` has no effect: no job of '{options['trace']}' has several cores")
        return graph
    with workload.blamed():
        return build_app(options.pop("app"), options)


def workload_options(workload: Node, rank_count: int = 1) -> dict[str, Any]:
    """What `workload` gives, checked and interpreted. `grid: auto` goes by `rank_count`."""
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
        if workload["app"].value is None:
            raise workload["app"].error("`app` is empty", f"Give one of {listing(APPS, 24)}.")
        with workload["app"].blamed():
            entry = app_entry(find_app(str(workload["app"].value)))
    checked = msgspec.structs.asdict(validate(workload, entry)) | scalars(workload, entry)
    if checked.get("rewrite") is not None:
        checked["rewrite"] = scalars(workload["rewrite"], RewriteEntry)
    if checked.get("grid") is not None:
        checked["grid"] = read_grid(workload["grid"], rank_count)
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
