"""A scenario's `workload` where that is a profile: its keys, and the Replay that they give."""

import re
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from hetsim.changes.registry import replaying, rewrites
from hetsim.core.assumptions import Assumptions
from hetsim.core.data_rules import DataRules
from hetsim.core.errors import HetsimWarning, InputError, listing, warn
from hetsim.core.lateness import ranks_in_words
from hetsim.core.memo import Memo
from hetsim.core.platform import Platform
from hetsim.core.replay import RecordedProgram, Replay
from hetsim.core.scenario import Scenario
from hetsim.core.speedups import matching
from hetsim.core.step_kinds import HostMemory, Kind
from hetsim.core.trace import Trace
from hetsim.core.units import counted
from hetsim.formats.document.node import Node
from hetsim.formats.document.validation import Entry, scalars, validate
from hetsim.formats.profiles.detection import profile_format
from hetsim.formats.profiles.reading import Files, files_of, read_files
from hetsim.loading.machine import cluster_of, machine_of
from hetsim.loading.target_gpu import warn_of_what_the_gpu_lacks
from hetsim.loading.timing import read_timing_replay
from hetsim.loading.unused_settings import warn_of_unused_data_rules, warn_of_unused_settings
from hetsim.traces.copies import with_staging
from hetsim.traces.dependencies import recorded_program
from hetsim.traces.faults import with_faults
from hetsim.traces.graph import codelets_of
from hetsim.traces.host_time import with_host_time_divided
from hetsim.traces.loader import with_recorded_workers
from hetsim.traces.mapping import with_mapping
from hetsim.traces.meetings import Job, job_of, with_collectives
from hetsim.traces.overhead import corrected, length_of, settled
from hetsim.traces.placement import placement_of, with_slowness
from hetsim.traces.ranks import ranks_of
from hetsim.traces.short_names import function_name
from hetsim.traces.speeds import collectives_called, spans_called
from hetsim.traces.stretches import DEFAULT_STEP, step_ranges
from hetsim.traces.window import Window, window_of

# The latest profiles and replays are kept, since the points of a sweep all ask for the same ones.
_REPLAYS = Memo(kept=2)
_OF_THE_RECORDING = ("range", "step", "profiler_overhead", "unprofiled", "unprofiled_step")
_LARGEST_KEPT = 20e6  # bytes of files; a larger profile's memory is needed for its run


def read_replay(
    path: Path, workload: Node, options: dict[str, Any], assumptions: Assumptions
) -> Replay:
    """`options` are the checked values of `workload`."""
    for key in ("range", "step"):
        if options.get(key) == "":
            raise workload[key].error(f"`{key}` is empty", "Name a range, or remove the key.")
    if "durations" in options:
        raise workload["durations"].error("`durations` is for a StarPU trace", "Remove it.")
    if profile_format(path) == "timing":
        return read_timing_replay(path, workload, options, assumptions)
    files = files_of(path)
    settings = {key: options.get(key) for key in _OF_THE_RECORDING}
    inputs = (files, settings, assumptions)
    return _REPLAYS.get("replay", inputs, lambda: _read(files, workload, options, assumptions))


def _read(
    files: Files, workload: Node, options: dict[str, Any], assumptions: Assumptions
) -> Replay:
    size = sum(version[1] for _, version in files)
    read = partial(read_files, files)
    traces = read() if size > _LARGEST_KEPT else _REPLAYS.get("traces", files, read)
    job = job_of(ranks_of(traces), assumptions)
    step, name = options.get("step", DEFAULT_STEP), options.get("range", "")
    with workload["step"].blamed():
        for trace in job.traces.values() if "step" in options else ():
            step_ranges(trace, step)
    cost = _profiler_cost(next(iter(job.traces.values())), workload, options)
    with workload["range" if "range" in options else "unprofiled_step"].blamed():
        return _replay(job, name, step, cost, assumptions)


class _Cost(NamedTuple):
    """What is known of the profiler's cost."""

    keep: bool
    unprofiled: float = 0.0
    is_step: bool = False  # `unprofiled` is the time of a step
    is_stored: bool = False  # and the profile itself gives it


def _profiler_cost(trace: Trace, workload: Node, options: dict[str, Any]) -> _Cost:
    keep = options.get("profiler_overhead") == "keep"
    given = [key for key in ("unprofiled", "unprofiled_step") if key in options]
    if not given:
        stored = 0.0 if keep or "step" in options else trace.measured.unprofiled_step
        return _Cost(keep, stored, is_step=True, is_stored=True)
    key = given[-1]
    if keep or len(given) > 1:
        other = "`keep` leaves it in" if keep else "so does `unprofiled`"
        problem = f"`{key}` takes the profiler's overhead out, and {other}"
        raise workload[key].error(problem, "Remove one of them.")
    if not options[key]:
        raise workload[key].error(f"`{key}` cannot be 0", "Give its time without a profiler.")
    return _Cost(keep, options[key], is_step=key == "unprofiled_step")


@cache
def rewrite_entry() -> type[msgspec.Struct]:
    """The mapping under `workload.rewrite`: a profile's program, as if it had been changed."""
    keys: list[Any] = [(key, rewrite.value | None, None) for key, rewrite in rewrites().items()]
    return msgspec.defstruct("RewriteEntry", keys, bases=(Entry,), kw_only=True)


def _rewrite(node: Node, replay: Replay) -> dict[str, Any]:
    if not node.value:
        return {}
    validate(node, rewrite_entry())
    values: dict[str, Any] = {}
    for part in node:
        key = str(part.key)
        rewrite = rewrites()[key]
        if isinstance(part.value, dict):
            values[key] = scalars(part, rewrite.value)
        else:
            values |= scalars(node.holding({key: part.value}), rewrite_entry())
        if values.get(key) and rewrite.needs_shapes and not replay.program.has_shapes:
            raise part.error(
                f"`{key}` needs the shapes of PyTorch's operators, and this profile has none",
                "Record it with `hetsim record`, or give the profiler record_shapes=True.",
            )
        if values.get(key):
            with part.blamed():
                rewrite.check(replay)
    return values


def with_replay(scenario: Scenario, replay: Replay, document: Node) -> Scenario:
    """Completes a scenario that was read from `document` with an empty graph."""
    rules, steps = scenario.data, replay.program.steps
    pinned = None if document["data"]["pinned"].value is None else rules.pinned
    if pinned is not None and (steps["memory"] == HostMemory.UNSTATED).any():
        warn(
            "this profile does not say whether its copies' host memory is pinned, as ROCm's never "
            "do, so `pinned` leaves those copies as they were recorded"
        )
    was_pinned = not (steps["memory"] == HostMemory.PAGEABLE).any()
    # The rules are for the replay's variables. Its graph has copies in their place.
    scenario = replace(scenario, data=DataRules(pinned=was_pinned if pinned is None else pinned))
    by_span = _speedups_of_spans(scenario.speedups, replay)
    replay = replace(
        replay,
        pinned=pinned,
        data=rules if rules.policy or rules.regions or rules.policy_of else None,
        rewrite=_rewrite(document["workload"]["rewrite"], replay),
        speedups=by_span,
        host_speed=scenario.workload.get("host_speed", 1.0),
    )
    by_kernel = {k: v for k, v in scenario.speedups.items() if k not in by_span or k == "*"}
    with document["data"].blamed():
        warn_of_unused_data_rules(rules, replay, scenario.platform)
    with document["workload"]["rewrite"].blamed():
        warn_of_unused_settings(scenario, replay)
    scenario = replaying(replace(scenario, speedups=by_kernel), replay)
    warn_of_what_the_gpu_lacks(scenario)
    return scenario


def _speedups_of_spans(speedups: Mapping[str, float], replay: Replay) -> dict[str, float]:
    """A name that a kernel answers to is that kernel's."""
    codelets = codelets_of(replay.ranks or [replay]) if speedups else {}
    kernels = [name for pair in codelets.items() for name in (*pair, function_name(pair[0]))]
    ranks = replay.ranks or [replay]
    return {
        key: factor
        for key, factor in speedups.items()
        if any(collectives_called(each.program, key).any() for each in ranks)
        or (
            not any(map(matching(key), kernels))
            and any(spans_called(each.trace, key).any() for each in ranks)
        )
    }


@contextmanager
def _noted() -> Iterator[list[str]]:
    notes: list[str] = []
    with warnings.catch_warnings(record=True, action="always", category=HetsimWarning) as caught:
        yield notes
    notes += [str(each.message) for each in caught or ()]


def _windows(
    job: Job, name: str, step: str, assumptions: Assumptions
) -> dict[int, tuple[Window, RecordedProgram]]:
    """By rank. A warning that several ranks give, in other figures, is given once."""
    found, errors = {}, []
    said: dict[str, list[tuple[int, str]]] = {}
    for rank, trace in job.traces.items():
        with _noted() as notes:
            try:
                window = window_of(trace, name, step, assumptions)
            except InputError as error:
                errors.append(error)
                continue
            recorded = with_host_time_divided(window, recorded_program(window))
            found[rank] = window, with_recorded_workers(window.trace, recorded)
            _warn_of_limits(window.trace)
        for note in notes:
            said.setdefault(re.sub(r"[\d.,]+", "", note), []).append((rank, note))
    if not found:
        raise errors[0]
    if errors:
        lacking = listing(str(rank) for rank in job.traces if rank not in found)
        warn(f"these ranks launch nothing in the range '{name}', and are left out: {lacking}")
    for (rank, note), *others in said.values():
        more = f" (and likewise {counted(len(others), 'other rank')})" if others else ""
        warn(f"rank {rank}{more}: {note}" if len(job.traces) > 1 else note)
    return found


def _replay(job: Job, name: str, step: str, cost: _Cost, assumptions: Assumptions) -> Replay:
    windows = _windows(job, name, step, assumptions)
    recorded = programs = with_collectives([each for _, each in windows.values()], job)
    began = [window.start + job.clocks[rank] for rank, (window, _) in windows.items()]
    starts = [each - min(began) for each in began]
    lacks_steps = cost.is_step and not any(r.of_kind(Kind.LOOP_STEP).any() for r in recorded)
    if cost.unprofiled and lacks_steps and not cost.is_stored:
        raise InputError(
            f"`unprofiled_step` is given, but no whole range '{step}' launches GPU work",
            fix="Name the range of a step with `step`, or give the whole time as `unprofiled`.",
        )
    is_settled = bool(cost.unprofiled) and not lacks_steps
    if is_settled:
        loading = [job.traces[rank].measured.loading if cost.is_stored else 0.0 for rank in windows]
        programs = settled(recorded, starts, cost.unprofiled, is_step=cost.is_step, loading=loading)
    elif not cost.keep:
        programs = list(map(corrected, recorded))
    if cost.keep:
        length = max(s + r.steps["end"].max() for s, r in zip(starts, recorded, strict=True))
    else:
        length = length_of(*programs, starts=starts)
    machine = machine_of(job.traces[next(iter(windows))], recorded[0])
    ranks = [
        Replay(
            trace=windows[rank][0].trace,
            machine=machine,
            recorded=as_recorded,
            program=program,
            corrected_time=float(length),
            settled=is_settled,
            keeps_overhead=cost.keep,
            rank=rank,
            world=job.world,
            start=start,
        )
        for rank, as_recorded, program, start in zip(
            windows, recorded, programs, starts, strict=True
        )
    ]
    if len(ranks) == 1 and not recorded[0].of_kind(Kind.COLLECTIVE).any():
        replay = replace(ranks[0], program=_in_parts(programs[0], machine))
    else:
        replay = _as_job(ranks)
    return replay


def _in_parts(program: RecordedProgram, machine: Platform) -> RecordedProgram:
    """Staging, mapping and page faults are told from the copies, code and kernels around them."""
    return with_faults(with_mapping(with_staging(program, machine)))


def _as_job(ranks: list[Replay]) -> Replay:
    cluster = cluster_of(ranks)
    placement = placement_of(cluster, ranks, ranks[0].world)
    number = _most_awaited(ranks).rank
    for place, rank in enumerate(ranks):
        node = placement.node_of(rank.rank)[1]
        program = with_slowness(with_staging(rank.program, node), placement)
        # Of the other ranks only the recorded times are read, which `program` has too.
        recorded = rank.recorded if rank.rank == number else program
        ranks[place] = replace(rank, machine=node, program=program, recorded=recorded)
    lead = next(each for each in ranks if each.rank == number)
    if len(ranks) < lead.world and lead.program.of_kind(Kind.COLLECTIVE).any():
        there = f"of the job's {lead.world:,} ranks, only" if lead.trace.world_size else "only"
        given = ranks_in_words([each.rank for each in ranks])
        warn(
            f"{there} {given} {'are' if ranks[1:] else 'is'} in this profile; the missing ranks "
            "arrive at each collective as recorded: as long after the others, whatever is changed"
        )
    return replace(lead, ranks=tuple(ranks), machine=cluster)


def _most_awaited(ranks: list[Replay]) -> Replay:
    """The others waited for the rank that spent least in collectives. Else it ended last."""

    def claim(rank: Replay) -> tuple[float, float]:
        steps = rank.recorded.steps
        members = steps[rank.recorded.of_kind(Kind.COLLECTIVE)]
        return -(members["end"] - members["start"]).sum(), rank.start + steps["end"].max()

    return max(ranks, key=claim)


def _warn_of_limits(trace: Trace) -> None:
    steps = trace.activities
    if trace.untimed:
        warn(f"GPU activities with no valid times are left out ({trace.untimed:,} in all)")
    if not len(trace.calls):
        warn("this profile has no host calls, so only changes on the GPU can be predicted")
    hidden = [
        n
        for n in set(steps["name"][steps["kind"] == Kind.KERNEL].tolist())
        if trace.names[n].startswith("CUDA graph ")
    ]
    if hidden:
        warn(
            "each CUDA graph counts as one kernel here; record with --cuda-graph-trace=node "
            "to see the kernels in it"
        )
