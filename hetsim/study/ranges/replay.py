"""What is uncertain about a profile, and about what changes do to its program."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from weakref import WeakKeyDictionary

import numpy as np

from hetsim.changes.registry import assumptions_of, rewritten
from hetsim.core.ranges import END_OF_RANGE, Doubt
from hetsim.core.replay import RecordedProgram, Replay
from hetsim.core.scenario import Scenario
from hetsim.core.step_kinds import Kind
from hetsim.core.step_time import steady_steps
from hetsim.core.trace import Mask
from hetsim.traces.editing import seconds_by_name
from hetsim.traces.overhead import corrected_host_time, length_of, step_of
from hetsim.traces.speeds import HOST_COLUMNS

RECORD = "hetsim record"
_PARTS = {"host": ("host", "overhead"), "gpu": ("gpu given", "gpu carried"), "copies": ("link",)}

_LEAST_LEFT = 0.1  # of a run; the times of streams that overlap may add up to more than all of it

_Totals = dict[bool, dict[str, float]]  # of the whole program, and of its steady steps
# A run's range and its step's range both need these, which take long to make.
_NUDGED: WeakKeyDictionary[RecordedProgram, dict[str, _Totals]] = WeakKeyDictionary()


def doubts_of_replay(scenario: Scenario, completion: float, *, of_step: bool) -> Iterator[Doubt]:
    replay, assumed = scenario.replay, scenario.assumptions
    assert replay is not None

    def doubt(subject: str, remedy: str, **spreads: float) -> Doubt:
        by_part = {part: spread for key, spread in spreads.items() for part in _PARTS[key]}
        remedy = remedy if replay.trace.framework == "PyTorch" else ""  # It records nothing else.
        return Doubt(f"{subject} in {replay.recorded_time}", subject, remedy, by_part)

    yield doubt("the drift of the host's speed", "", host=assumed.host_drift)
    if not replay.keeps_overhead:
        cost, stalls, sample = _misstated(replay.recorded, replay.program, replay.settled, of_step)
        remedy = "" if replay.settled else RECORD
        # Its estimate errs the same way in every recording.
        yield doubt("the profiler's own cost", remedy, host=cost)._replace(name="the profiler")
        yield doubt("the profile's one-off stalls", remedy, host=stalls)
        yield doubt("how usual the host's speed was in the profile", remedy, host=sample)
    if replay.changed is not None and (not replay.settled or replay.rewrite.get("graphs")):
        kernels = replay.changed.of_kind(Kind.KERNEL).sum()
        busy = _totals(replay.changed, of_step=False)["gpu"]
        gaps = min(kernels * assumed.gap_spread / max(busy, 1e-12), 0.5)
        yield doubt("the gaps between kernels", "", gpu=gaps)._replace(name="the gaps")
    is_elsewhere = scenario.platform.gpus[0].kind != replay.machine.gpus[0].kind
    if is_elsewhere and "host_speed" not in scenario.workload:
        yield doubt(
            f"the host of {scenario.platform.gpus[0].kind}", RECORD, host=assumed.host_spread
        )

    changes = "+".join(sorted(key for key, value in replay.rewrite.items() if value))
    for key, effect in replay.reworked.items():
        subject = f"what {changes or 'pinning'} does to the {key}"
        yield doubt(subject, RECORD, **{key: assumed.change_spread * effect})
    assert replay.changed is not None
    for subject, seconds, share in replay.changed.unsure:
        # It comes on top of the whole run, whatever that waits for.
        seconds += share * _totals(replay.changed, of_step=False)["copies"]
        ratio = max(1 + seconds / completion, _LEAST_LEFT) if completion else 1.0
        spread = math.log(ratio) / END_OF_RANGE
        parts = [*(part for own in _PARTS.values() for part in own), "pageable", "faults"]
        yield Doubt(subject, subject, "", dict.fromkeys(parts, spread), skew=0.0)
    if replay.changed not in _NUDGED:
        _NUDGED[replay.changed] = dict(_with_each_nudged(scenario, replay))
    for name, after in _NUDGED[replay.changed].items():
        before = _totals(replay.changed, of_step)
        spreads = {key: abs(_log_ratio(after[of_step][key], before[key])) for key in before}
        yield doubt(f"the assumption `{name}`", RECORD, **spreads)


def _with_each_nudged(scenario: Scenario, replay: Replay) -> Iterator[tuple[str, _Totals]]:
    """Makes the changes again for each assumption that they rest on."""
    names, assumed = assumptions_of(replay), scenario.assumptions
    for each in assumed.listed() if names else ():
        if each.name in names:
            # Downwards, since a fraction cannot pass 1.
            nudged = assumed.scaled(each.name, math.exp(-each.spread))
            other = replace(replay, program=replace(replay.program, assumptions=nudged))
            changed = rewritten(scenario, other).changed
            assert changed is not None
            yield each.name, {of_step: _totals(changed, of_step) for of_step in (False, True)}


@lru_cache(maxsize=4)
def _misstated(
    recorded: RecordedProgram, program: RecordedProgram, is_settled: bool, of_step: bool
) -> tuple[float, float, float]:
    """The spreads of the host's time: from the profiler's cost, from stalls, and from chance."""
    assumed = recorded.assumptions
    spread = {each.name: each.spread for each in assumed.listed()}

    def effect(name: str) -> float:
        ends = []
        for sign in (-1, 1):
            # A stall either comes back or does not, so its factor stays within 0 and 1.
            factor = min(math.exp(sign * spread[name]), 1 if name == "stall_factor" else math.inf)
            nudged = assumed.scaled(name, factor)
            seconds, _ = corrected_host_time(replace(recorded, assumptions=nudged))
            ends.append(float(seconds[_counted(recorded, of_step)].sum()))
        return abs(_log_ratio(*ends)) / 2

    spreads = np.array([effect("overhead_factor"), effect("stall_factor"), assumed.host_sample])
    if is_settled:
        # A time with no profiler tells the host's speed as far as that time depends on it.
        measure, steps = step_of if of_step else length_of, program.steps.copy(*HOST_COLUMNS)
        for column in HOST_COLUMNS:
            steps[column] *= math.exp(spreads[-1])
        slope = _log_ratio(measure(replace(program, steps=steps)), measure(program))
        felt = slope * np.linalg.norm(spreads) / max(spreads[-1], 1e-9)
        spreads /= math.hypot(1, felt / max(assumed.gpu_drift, 1e-9))
    cost, stalls, sample = spreads.tolist()
    return cost, stalls, sample


def _counted(program: RecordedProgram, of_step: bool) -> Mask:
    kind = program.steps["kind"]
    return steady_steps(kind)[0] if of_step else np.ones(len(kind), bool)


def _totals(program: RecordedProgram, of_step: bool) -> dict[str, float]:
    rows = _counted(program, of_step)
    return {key: float(each.sum()) for key, each in seconds_by_name(program, rows).items()}


def _log_ratio(one: float, other: float) -> float:
    return math.log(one / other) if one > 0 and other > 0 else 0.0
