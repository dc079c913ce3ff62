"""A sweep's results: the best configuration, and slices through it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property

import numpy as np

from hetsim.core.timeline import Floats

_LONGEST_MESSAGE = 2000
_SHORTEST_TIME = 1e-12  # so that a run of no length has a logarithm


class Role(Enum):
    """What an axis stands for. The user picks a choice, to do well on every workload and seed."""

    CHOICE = "choices"
    WORKLOAD = "workloads"
    SEED = "seeds"


@dataclass(frozen=True)
class Dimension:
    keys: tuple[str, ...]
    values: tuple[tuple[str | int | float, ...], ...]  # each has one entry per key
    role: Role

    @property
    def title(self) -> str:
        return ", ".join(self.keys)

    @cached_property
    def labels(self) -> list[str]:
        return [", ".join(map(str, values)) for values in self.values]

    def setting(self, position: int) -> str:
        pairs = zip(self.keys, self.values[position], strict=True)
        return ", ".join(f"{key} = {value}" for key, value in pairs)


@dataclass(frozen=True)
class Outcome:
    figures: Mapping[str, float]  # by the names of the table's columns
    warnings: tuple[str, ...] = ()
    error: str = ""
    bad_input: bool = False

    @staticmethod
    def success(figures: Mapping[str, float], warnings: Iterable[str]) -> "Outcome":
        return Outcome(figures, tuple(dict.fromkeys(map(_one_line, warnings))))

    @staticmethod
    def failure(error: str, *, bad_input: bool = False) -> "Outcome":
        return Outcome({}, (), _one_line(error.replace("\n  ", ". ")), bad_input)


@dataclass(frozen=True)
class Configuration:
    positions: Mapping[int, int]  # by the number of each dimension that is a choice
    completion: float  # the geometric mean over the cases that it finished
    failures: int  # cases that it failed and another configuration finished


@dataclass(frozen=True, eq=False)
class SweepResult:
    name: str
    dimensions: tuple[Dimension, ...]  # the last one is the scheduler
    outcomes: tuple[Outcome, ...]  # as nested loops over the dimensions would give them
    inputs: Mapping[str, str] = field(default_factory=dict)
    remarks: tuple[str, ...] = ()  # on the grid itself

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(dimension.values) for dimension in self.dimensions)

    def figure(self, name: str) -> Floats:
        """A column of the table as an array with an axis per dimension. Failed points are NaN."""
        values = [outcome.figures.get(name, np.nan) for outcome in self.outcomes]
        return np.array(values, dtype=float).reshape(self.shape)

    @cached_property
    def times(self) -> Floats:
        return np.maximum(self.figure("completion_s"), _SHORTEST_TIME)

    def varied(self, *roles: Role) -> list[int]:
        """The numbers of the dimensions with one of these roles and more than one value."""
        return [n for n, d in enumerate(self.dimensions) if d.role in roles and len(d.values) > 1]

    @cached_property
    def choices(self) -> list[int]:
        return [n for n, dimension in enumerate(self.dimensions) if dimension.role is Role.CHOICE]

    @cached_property
    def ranking(self) -> list[Configuration]:
        """The configurations, best first. Those that finished more cases rank higher."""
        times = _by_case(self.times, self.choices)
        shape, finished = times.shape[:-1], np.isfinite(times).sum(axis=-1).ravel()
        means = np.exp(np.nansum(np.log(times), axis=-1).ravel() / np.maximum(finished, 1))
        order = np.lexsort((means, -finished))
        order = order[finished[order] > 0]
        positions = np.transpose(np.unravel_index(order, shape)).tolist()
        return [
            Configuration(
                dict(zip(self.choices, position, strict=True)),
                float(means[n]),
                int(times.shape[-1] - finished[n]),
            )
            for n, position in zip(order.tolist(), positions, strict=True)
        ]

    def through_best(self, free: Sequence[int]) -> Floats:
        """Times by the `free` dimensions, then by case, with the other choices at their best."""
        held = {n: at for n, at in self.ranking[0].positions.items() if n not in free}
        index = tuple(
            slice(held[n], held[n] + 1) if n in held else slice(None)
            for n in range(len(self.shape))
        )
        return _by_case(self.times[index], free)

    def settings(self, positions: Mapping[int, int]) -> str:
        """These values in words, leaving out the axes that have only one value."""
        shown = [n for n in positions if self.shape[n] > 1] or list(positions)[-1:]
        return ", ".join(self.dimensions[n].setting(positions[n]) for n in shown)

    def point(self, index: int) -> str:
        return self.settings(dict(enumerate(map(int, np.unravel_index(index, self.shape)))))

    @cached_property
    def errors(self) -> dict[str, list[int]]:
        """The points that failed, by message."""
        return _points_by([outcome.error] if outcome.error else [] for outcome in self.outcomes)

    @cached_property
    def warnings(self) -> dict[str, list[int]]:
        return _points_by(outcome.warnings for outcome in self.outcomes)


def geometric_mean(times: Floats) -> Floats:
    """The mean over the last axis. It is NaN where that axis is empty or holds a NaN."""
    if not times.shape[-1]:
        return np.full(times.shape[:-1], np.nan)
    means: Floats = np.exp(np.log(times).mean(axis=-1))
    return means


def is_constant(values: Floats, axis: int) -> bool:
    return np.array_equal(values, np.roll(values, 1, axis), equal_nan=True)


def _by_case(times: Floats, kept: Sequence[int]) -> Floats:
    """All other axes become the last one, without the cases in which everything failed."""
    moved = np.moveaxis(times, list(kept), list(range(len(kept))))
    cases = moved.reshape(*moved.shape[: len(kept)], -1)
    finished: Floats = cases[..., np.isfinite(cases).any(axis=tuple(range(len(kept))))]
    return finished


def _points_by(messages: Iterable[Iterable[str]]) -> dict[str, list[int]]:
    points: dict[str, list[int]] = {}
    for index, own in enumerate(messages):
        for message in own:
            points.setdefault(message, []).append(index)
    return points


def _one_line(text: str) -> str:
    return " ".join(text.replace("\0", " ").split())[:_LONGEST_MESSAGE]
