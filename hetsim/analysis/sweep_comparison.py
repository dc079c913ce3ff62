"""What a sweep shows: schedulers compared point by point, and the conclusion in words."""

import math
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from hetsim.analysis.sweep import Role, SweepResult, is_constant
from hetsim.core.timeline import Floats
from hetsim.core.units import format_flop_rate, format_time

_TIE = 1e-9  # relative
_NEAR = 0.01
_MOST_FOR_ALL_PAIRS = 6  # more schedulers are each compared with the leader alone


@dataclass(frozen=True)
class Pair:
    """`ratio` is the geometric mean of the scheduler's time over the baseline's."""

    scheduler: str
    baseline: str
    ratio: float
    interval: tuple[float, float] | None  # 95%, by Student's t on the samples' logarithms
    samples: int
    sampled: str  # workloads, seeds or configurations
    faster: int  # points
    tied: int
    slower: int


def paired(result: SweepResult) -> list[Pair]:
    """Each scheduler against those that do better overall, on the points that both finished."""
    logs = np.log(result.times)
    count = result.shape[-1]
    rows = logs.reshape(-1, count)
    behind = rows - np.fmin.reduce(rows, axis=1, keepdims=True)
    ran = [n for n in range(count) if np.isfinite(rows[:, n]).any()]
    order = sorted(ran, key=lambda n: float(np.nanmean(behind[:, n])))
    pairs = list(combinations(order, 2))
    if len(order) > _MOST_FOR_ALL_PAIRS:
        pairs = pairs[: len(order) - 1]
    labels = result.dimensions[-1].labels
    found = []
    for baseline, other in pairs:
        differences = logs[..., other] - logs[..., baseline]
        if not np.isfinite(differences).any():
            continue
        samples, sampled = _samples(result, differences)
        found.append(
            Pair(
                labels[other],
                labels[baseline],
                math.exp(samples.mean()),
                _interval(samples),
                len(samples),
                sampled,
                faster=int((differences < -_TIE).sum()),
                tied=int((abs(differences) <= _TIE).sum()),
                slower=int((differences > _TIE).sum()),
            )
        )
    return found


def _samples(result: SweepResult, differences: Floats) -> tuple[Floats, str]:
    """Points that share a workload or a seed are not independent, so each of those is one sample.

    An axis that changes nothing adds no evidence, and must not narrow the interval.
    """
    for axis in range(differences.ndim):
        if is_constant(differences, axis):
            differences = differences.take([0], axis)
    for role in (Role.WORKLOAD, Role.SEED):
        axes = [n for n in result.varied(role) if differences.shape[n] > 1]
        if axes:
            count = math.prod(differences.shape[n] for n in axes)
            groups = np.moveaxis(differences, axes, list(range(len(axes)))).reshape(count, -1)
            return np.nanmean(groups[np.isfinite(groups).any(axis=1)], axis=1), role.value
    return differences[np.isfinite(differences)], "configurations"


def _interval(samples: Floats) -> tuple[float, float] | None:
    if len(samples) < 2:
        return None
    from scipy.special import stdtrit

    half = stdtrit(len(samples) - 1, 0.975) * samples.std(ddof=1) / math.sqrt(len(samples))
    return math.exp(samples.mean() - half), math.exp(samples.mean() + half)


def conclusion(result: SweepResult) -> list[str]:
    best, *others = result.ranking
    finished = np.isfinite(result.times)
    cases = []
    for role in (Role.WORKLOAD, Role.SEED):
        if axes := result.varied(role):
            rest = tuple(n for n in range(finished.ndim) if n not in axes)
            cases.append(f"{int(finished.any(axis=rest).sum()):,} {role.value}")
    mean = f", as a geometric mean over {' and '.join(cases)}" if cases else ""
    sentences = [
        f"Best: {result.settings(best.positions)}, at {format_time(best.completion)}{mean}."
    ]
    rivals = [each for each in others if each.failures == best.failures]
    if rivals:
        near = sum(each.completion <= best.completion * (1 + _NEAR) for each in rivals)
        slowest = f"the slowest takes {rivals[-1].completion / best.completion:.3g} times as long"
        if near:
            more = "1 other configuration is" if near == 1 else f"{near:,} other configurations are"
            sentences.append(f"{more} within {_NEAR:.0%} of it; {slowest}.")
        elif len(rivals) == 1:
            sentences.append(f"{slowest.replace('the slowest', 'The other')}.")
        else:
            behind = rivals[0].completion / best.completion - 1
            sentences.append(f"The next best takes {behind:.1%} longer; {slowest}.")
    return sentences


def _best_is_at_an_end(result: SweepResult, number: int) -> bool:
    """Only a workload's options count, since it is no news that more hardware is better."""
    dimension = result.dimensions[number]
    if dimension.role is not Role.CHOICE or not dimension.keys[0].startswith("workload."):
        return False
    numbers = [first for first, *_ in dimension.values if not isinstance(first, str)]
    best = dimension.values[result.ranking[0].positions[number]][0]
    return len(numbers) > 2 and best in (min(numbers), max(numbers))


def caveats(result: SweepResult) -> list[str]:
    """What could make the conclusion mislead."""
    found = list(result.remarks)
    for n in result.varied(*Role):
        dimension = result.dimensions[n]
        if is_constant(result.times, n):
            hint = " A seed matters with `noise`, `estimate_error` or a random scheduler."
            found.append(
                f"{dimension.title} made no difference at any point."
                + (hint if dimension.keys == ("seed",) else "")
            )
        elif _best_is_at_an_end(result, n):
            found.append(
                f"The best {dimension.keys[0]} is at an end of the values tried, so a better one "
                "may lie beyond."
            )
    flops = result.figure("flops")
    choices = tuple(result.choices)
    if (np.fmax.reduce(flops, choices) > np.fmin.reduce(flops, choices) * (1 + _NEAR)).any():
        rates = flops / result.times
        found.append(
            "The configurations do different amounts of work, so the shortest need not be the "
            f"most efficient. The highest rate is {format_flop_rate(float(np.nanmax(rates)))}, "
            f"with {result.point(int(np.nanargmax(rates)))}."
        )
    if result.ranking[0].failures:
        found.append("No configuration finished every case; the best is among those that did most.")
    return found
