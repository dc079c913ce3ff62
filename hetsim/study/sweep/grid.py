"""From a scenario's document to the points of its sweep."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, product
from typing import Any

from hetsim.analysis.sweep import CONDITIONS, Dimension, Role
from hetsim.core.errors import InputError, Place
from hetsim.core.limits import check_limit
from hetsim.core.scenario import SchedulerChoice
from hetsim.formats.document.fields import POSITIVE
from hetsim.formats.document.node import Node, check_format
from hetsim.formats.document.overrides import overridden
from hetsim.formats.document.validation import parse
from hetsim.formats.loading import platform_document, workload_options
from hetsim.formats.native.platform_extension import with_changes
from hetsim.formats.native.platform_file import check_platform
from hetsim.formats.native.scenario_file import check_scenario, read_schedulers
from hetsim.formats.native.sweep_entry import (
    LINK_SPEED,
    MAX_POINTS,
    SCHEDULERS,
    TRACE,
    Axis,
    cell,
    read_axes,
)
from hetsim.schedulers import find_scheduler, with_options
from hetsim.study.sweep.objects import Objects
from hetsim.study.sweep.point import Point, digest_of, engine_digest
from hetsim.study.sweep.snapshot import Snapshot

_PLATFORM = "platform."
_NO_BEARING_ON_RESULTS = ("sweep", "name", "description", "codelets", "platform", SCHEDULERS)
_MOST_PROBES = 200


class Grid:
    """Its points are in the order of nested loops over the axes, with the schedulers innermost."""

    def __init__(
        self,
        document: Node,
        changes: Mapping[str, Any] | None = None,
        more: Sequence[Axis] = (),
        objects: Objects | None = None,
    ) -> None:
        """`changes` hold at every point. The `more` axes replace those that share a key."""
        if not isinstance(document.value, dict):
            check_scenario(document)
        check_format(document)
        changes = changes or {}
        self._objects = objects or Objects()
        self._places: dict[str, Place] = {}
        self._platform_changes = {k: v for k, v in changes.items() if k.startswith(_PLATFORM)}
        document = self._changed(
            self._changed(document, {}), _without(changes, self._platform_changes)
        )
        axes = _merged(document, more, changes)
        self._places |= {key: axis.place for axis in axes for key in axis.keys}
        for axis in axes:
            if axis.keys == (SCHEDULERS,):
                listed = {SCHEDULERS: [each for (each,) in axis.values]}
                document = self._changed(document, listed)
        self.axes = [axis for axis in axes if axis.keys != (SCHEDULERS,)]
        self.document = document
        self.changes = changes
        self.snapshot = Snapshot(self._objects)
        self.engine = engine_digest()
        self._platforms: dict[str, Node] = {}
        self._schedulers: dict[str, tuple[SchedulerChoice, ...]] = {}
        self.remarks = self._half_swept_links(self._first_valid_platform())
        labels = self._checked_schedulers()
        self.dimensions = (
            *(Dimension(a.keys, _cells(a), _role(a)) for a in self.axes),
            Dimension(("scheduler",), tuple((label,) for label in labels), Role.CHOICE),
        )
        self.size = math.prod(len(dimension.values) for dimension in self.dimensions)
        check_limit(self.size, MAX_POINTS, "points", axes[-1].place)

    def points(self) -> Iterator[Point | InputError]:
        """An error stands for a point that cannot even be put together."""
        count = len(self.dimensions[-1].values)
        for values in product(*(axis.values for axis in self.axes)):
            try:
                yield from self._points_at(values)
            except InputError as error:
                if self.snapshot.too_large:
                    raise
                yield from [error] * count

    def _points_at(self, values: Sequence[tuple[Any, ...]]) -> list[Point]:
        scenario, platform, speed = self._documents(values)
        models, trace = self.snapshot.models(platform), self.snapshot.trace(scenario["workload"])
        machine = digest_of(platform.value, [files and files.digest for files in models])
        settings = _without(scenario.value, _NO_BEARING_ON_RESULTS)
        shared = digest_of(self.engine, machine, speed, settings, trace and trace.digest)
        points = []
        for choice in self._choices(scenario):
            code, identity = self.snapshot.scheduler(choice)
            digest = digest_of(shared, identity, choice.options)
            choice = replace(choice, policy=None)  # The class travels in `code`.
            points.append(
                Point(scenario, platform, choice, models, trace, code, speed, machine, digest)
            )
        return points

    def _documents(self, values: Sequence[tuple[Any, ...]]) -> tuple[Node, Node, float]:
        """The scenario, its platform, and the factor on the speed of its links."""
        pairs = [
            pair
            for axis, own in zip(self.axes, values, strict=True)
            for pair in zip(axis.keys, own, strict=True)
        ]
        # A whole is set before its parts, in whatever order the axes come.
        changes = dict(sorted(pairs, key=lambda pair: pair[0].count(".")))
        speed = parse(
            self.document["sweep"][LINK_SPEED].holding(changes.pop(LINK_SPEED, 1)), POSITIVE
        )
        to_platform = {k: v for k, v in changes.items() if k.startswith(_PLATFORM)}
        scenario = self._changed(self.document, _without(changes, to_platform))
        scenario = scenario.holding(_without(scenario.value, ["sweep"]))
        check_scenario(scenario)
        named = repr(scenario["platform"].value)
        if named not in self._platforms:
            self._platforms[named] = platform_document(scenario)
        to_platform = self._platform_changes | to_platform
        parts = {key.removeprefix(_PLATFORM): value for key, value in to_platform.items()}
        return scenario, with_changes(self._platforms[named], parts, _PLATFORM, self._places), speed

    def _changed(self, scenario: Node, changes: Mapping[str, Any]) -> Node:
        """Applies the changes. A graph that was made in Python then stands where a file would."""
        scenario = overridden(scenario, changes, places=self._places)
        workload = scenario["workload"].value
        if isinstance(workload, str) and workload in self._objects.graphs:
            return scenario.holding(scenario.value | {"workload": {"trace": workload}})
        return scenario

    def _choices(self, scenario: Node) -> tuple[SchedulerChoice, ...]:
        node = scenario[SCHEDULERS]
        written = repr(node.value)
        if written not in self._schedulers:
            default = (SchedulerChoice("dmda"),)
            choices = default if node.value is None else read_schedulers(node)
            classes = self._objects.classes
            self._schedulers[written] = tuple(
                replace(c, policy=classes.get(c.name)) for c in choices
            )
        return self._schedulers[written]

    def _checked_schedulers(self) -> list[str]:
        """Checks the schedulers and their options, and returns their labels."""
        place = self.document[SCHEDULERS].place
        choices = self._choices(self.document)
        try:
            for choice in choices:
                with_options(find_scheduler(choice), choice)
                self.snapshot.scheduler(choice)
        except InputError as error:
            raise InputError(error.problem, place, error.fix) from None
        labels = [choice.label or choice.name for choice in choices]
        for label in labels:
            if labels.count(label) > 1:
                fix = "Keep one of them, or give each a `label`."
                raise InputError(f"the scheduler '{label}' is listed twice", place, fix)
        return labels

    def _first_valid_platform(self) -> Node:
        """Returns the platform of the first valid point, and refuses a grid that has none.

        A bad value fails only its own points, but a bad key would fail them all.
        """
        first = [axis.values[0] for axis in self.axes]
        neighbours = (
            [*first[:n], value, *first[n + 1 :]]
            for n, axis in enumerate(self.axes)
            for value in axis.values[1:]
        )
        errors = []
        for values in (first, *islice(neighbours, _MOST_PROBES)):
            try:
                scenario, platform, _ = self._documents(values)
                check_platform(platform)
                workload_options(scenario["workload"])
                return platform
            except InputError as error:
                errors.append(error)
        raise errors[0]

    def _half_swept_links(self, platform: Node) -> tuple[str, ...]:
        keys = [*self._platform_changes, *(key for axis in self.axes for key in axis.keys)]
        changed = {key.rpartition(".")[2] for key in keys if key.startswith("platform.links.")}
        kept = [
            f"`{name}`"
            for name in ("reverse_bandwidth", "total_bandwidth")
            if name not in changed and any(link[name].value for link in platform["links"])
        ]
        if "bandwidth" not in changed or not kept:
            return ()
        return (
            f"A link's `bandwidth` changes, but not the platform's {' or '.join(kept)}. "
            f"The axis `{LINK_SPEED}: [0.5, 1, 2]` scales all of them.",
        )


def _merged(document: Node, more: Sequence[Axis], changes: Mapping[str, Any]) -> list[Axis]:
    replaced = {key for axis in more for key in axis.keys}
    own = [axis for axis in read_axes(document["sweep"]) if replaced.isdisjoint(axis.keys)]
    axes = [*own, *more]
    if not axes:
        raise InputError(
            "this scenario has nothing to sweep",
            document.place,
            "Add a key such as `sweep: {use.gpus: [0, 1]}`, or give `--vary use.gpus=0,1`.",
        )
    for axis in axes:
        for key in changes.keys() & axis.keys:
            fix = f"Give its values with `--vary {key}=...` alone."
            raise InputError(f"'{key}' is both set and swept", axis.place, fix)
    check_limit(math.prod(len(axis.values) for axis in axes), MAX_POINTS, "points", axes[-1].place)
    return axes


def _without(mapping: Mapping[str, Any], keys: Sequence[str] | Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if key not in keys}


def _cells(axis: Axis) -> tuple[tuple[str | int | float, ...], ...]:
    return tuple(tuple(map(cell, values)) for values in axis.values)


def _role(axis: Axis) -> Role:
    if all(key in ("seed", "workload.seed") for key in axis.keys):
        return Role.SEED
    if all(key in CONDITIONS for key in axis.keys):
        return Role.CONDITION
    if axis.keys == ("workload",):
        workloads = [each if isinstance(each, dict) else {"trace": each} for (each,) in axis.values]
        sources = {repr((each.get("app"), each.get("trace"))) for each in workloads}
        return Role.WORKLOAD if len(sources) > 1 else Role.CHOICE
    return Role.WORKLOAD if TRACE in axis.keys or "workload.app" in axis.keys else Role.CHOICE
