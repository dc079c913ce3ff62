"""What limits the best run of a result, in a few plain sentences."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hetsim.analysis.activity import WorkerTime
from hetsim.analysis.columns import ESTIMATED, class_seconds, gpu_nodes, step_codelets, totals
from hetsim.analysis.reuse import reuse
from hetsim.analysis.run import Run, WhatIf
from hetsim.analysis.transfers import format_volume
from hetsim.core.errors import listing
from hetsim.core.timeline import Cause, Ints, Timeline
from hetsim.core.units import format_time

# Shares of the run: one that explains it, one that is a cause, one worth acting on, and noise.
_MOST = 0.8
_MUCH = 0.3
_SOME = 0.1
_LITTLE = 0.01
# The kind of what-if that answers a limit. Another can save more, as a GPU also brings memory.
_CURES = {"link": "links", "memory": "memory", "data-movement": "policy", "scheduler": "scheduler"}


@dataclass(frozen=True)
class Headline:
    limit: str  # link, memory, data-movement, critical-path, compute, scheduler or overhead
    sentences: tuple[str, ...]

    def __str__(self) -> str:
        return " ".join(self.sentences)


def headline(runs: Sequence[Run], what_ifs: Sequence[WhatIf]) -> Headline:
    run = min(runs, key=lambda run: run.completion)
    if run.makespan <= 0:
        return Headline("compute", ("No task of this run takes any time.",))
    limit, cause = _diagnose(run, what_ifs)
    sentences = (_outcome(run, runs), cause, _advice(run, what_ifs, limit), _caveat(run))
    return Headline(limit, tuple(sentence for sentence in sentences if sentence))


def _diagnose(run: Run, what_ifs: Sequence[WhatIf]) -> tuple[str, str]:
    path, bounds, total = run.critical_path, run.bounds, run.completion
    rival = next((what_if for what_if in what_ifs if what_if.kind == "scheduler"), None)
    gain = rival.saved / total if rival else 0.0
    # An order that copes with too little memory does not make memory any less the cause.
    room = max((each.saved for each in what_ifs if each.kind == "memory"), default=0.0)
    if rival and gain >= _SOME and rival is what_ifs[0] and room < _MOST * rival.saved:
        return _scheduler(run, rival)
    if max(bounds.critical_path, bounds.area) >= max(_MOST * total, bounds.transfer):
        return _chain(run) if bounds.name == "critical path" else _compute(run)
    waiting = _data_share(run)
    if path.overhead / total >= max(_MUCH, waiting):
        return "overhead", (
            f"It is limited by the runtime's overhead: submitting, scheduling and launching take "
            f"{path.overhead / total:.0%} of the run, so its tasks are too small."
        )
    if waiting >= _MUCH or waiting > gain >= _SOME or bounds.transfer >= _MOST * total:
        return _data(run, waiting)
    if gain >= _SOME or (rival is None and sum(_misplaced(run)) >= _MUCH):
        return _scheduler(run, rival)
    return _chain(run) if path.compute >= path.worker else _compute(run)


def _data_share(run: Run) -> float:
    """The critical path can end on a CPU while the GPUs, which matter more, wait for data."""
    on_path = run.critical_path.data
    gpus = [times.data for times in _gpu_times(run) if times.tasks]
    waiting = max(on_path, sum(gpus) / max(len(gpus), 1))
    return (waiting + run.completion - run.makespan) / run.completion


def _data(run: Run, waiting: float) -> tuple[str, str]:
    timeline, copies = run.timeline, run.timeline.copies
    moved = max(int(copies.size.sum()), 1)
    waits = f"{waiting:.0%} of the run is spent waiting for data"
    for_room = int(copies.size[reuse(timeline).for_room].sum())
    if for_room >= _MUCH * moved:
        return "memory", (
            f"It is limited by GPU memory: {waits}, and {for_room / moved:.0%} of the "
            f"{format_volume(moved, 3)} copied is data evicted for lack of room, or fetched again."
        )
    if run.findings and run.findings[0].size >= _MUCH * moved:
        return "data-movement", f"It is limited by needless transfers: {run.findings[0].text}"
    staging = float(copies.staging.sum() / max((copies.end - copies.start).sum(), 1e-300))
    if staging >= 0.5:
        return "data-movement", (
            f"It is limited by transfers from pageable memory: {waits}, and staging on the host "
            f"takes {staging:.0%} of the copies' time."
        )
    links = run.transfers.by_link
    if not links:
        return "link", f"It is limited by transfers: {waits}."
    bandwidths = timeline.network.bandwidths
    link = max(links, key=lambda row: row.size / bandwidths[row.name])
    needs = link.size / bandwidths[link.name]
    if needs >= _MUCH * link.seconds or needs >= _MUCH * run.completion:
        detail = f"which takes {format_time(needs, 3)} at full speed"
    else:
        faults = (copies.cause == Cause.PAGE_FAULT).mean() > 0.5
        detail = f"in {link.count:,} copies slowed by {'page faults' if faults else 'latency'}"
    return "link", (
        f"It is limited by the link {link.name}: {waits}, and that link carries "
        f"{format_volume(link.size, 3)}, {detail}."
    )


def _chain(run: Run) -> tuple[str, str]:
    timeline, path = run.timeline, run.critical_path
    tasks = path.steps[timeline.steps.task_class[path.steps] >= 0]
    chain = "one task" if len(tasks) == 1 else f"a chain of {len(tasks):,} dependent tasks"
    return "critical-path", (
        f"It is limited by its critical path: {chain} computes for "
        f"{path.compute / run.completion:.0%} of the run, {_main_codelet(timeline, tasks)}."
    )


def _compute(run: Run) -> tuple[str, str]:
    gpus = [times for times in _gpu_times(run) if times.tasks]
    workers = gpus or [times for times in run.workers if times.tasks]
    busy = sum(times.busy for times in workers) / len(workers) / run.makespan
    who = ("GPU" if gpus else "CPU worker") + (" is" if len(workers) == 1 else "s are")
    return "compute", (
        f"It is limited by compute: the {who} busy {busy:.0%} of the time, "
        f"{_main_codelet(run.timeline, run.timeline.tasks)}."
    )


def _scheduler(run: Run, rival: WhatIf | None) -> tuple[str, str]:
    slow, unused = _misplaced(run)
    if max(slow, unused) < _SOME:
        reason = "the order and the places that it gives the tasks leave workers waiting"
    elif slow >= unused:
        reason = f"critical tasks lose {slow:.0%} of the run on slower devices than they could use"
    else:
        reason = f"workers stand idle for {unused:.0%} of the run while tasks wait for others"
    return "scheduler", f"It is {'' if rival else 'probably '}limited by the scheduler: {reason}."


def _misplaced(run: Run) -> tuple[float, float]:
    """Shares of the run: lost by critical tasks on slow devices, and by workers passed over."""
    timeline, path = run.timeline, run.critical_path
    steps = timeline.steps
    tasks = path.steps[steps.task_class[path.steps] >= 0]
    seconds = class_seconds(timeline)[steps.task_class[tasks]]
    nodes = [timeline.workers[worker].node for worker in steps.worker[tasks].tolist()]
    lost = seconds[np.arange(len(tasks)), nodes] - seconds.min(axis=1)
    workers = _gpu_times(run) or list(run.workers)
    unused = sum(times.passed_over for times in workers) / len(workers)
    return float(lost[np.isfinite(lost)].sum()) / run.completion, unused / run.completion


def _outcome(run: Run, runs: Sequence[Run]) -> str:
    slowest = max(runs, key=lambda run: run.completion)
    bound = run.bounds.largest
    text = f"The {run.scheduler} run takes {format_time(run.makespan, 3)}"
    if run.completion > run.makespan * (1 + _SOME):
        text += f" ({format_time(run.completion, 3)} with its results back on the host)"
    if bound > 0:
        above = run.makespan / bound
        distance = f"{above:.3g} times" if above >= 2 else f"{above - 1:.0%} above"
        distance = "which is" if above < 1.005 else distance
        text += f", {distance} the lower bound"
        text += "" if above < 1.005 else f" of {format_time(bound, 3)}"
    if slowest.completion > run.completion * (1 + _SOME):
        text += (
            f"; {slowest.scheduler} takes {slowest.completion / run.completion:.3g} times as long"
        )
    return text + "."


def _advice(run: Run, what_ifs: Sequence[WhatIf], limit: str) -> str:
    sentences = []
    if limit == "data-movement" and run.findings:
        sentences.append(run.findings[0].fix)
    if what_ifs:
        top = what_ifs[0]
        share = top.saved / run.completion
        if share >= _LITTLE:
            saves = f"{format_time(top.saved, 3)} ({share:.0%})"
            cure = next((each for each in what_ifs if each.kind == _CURES.get(limit)), top)
            if cure is not top and cure.saved >= _SOME * run.completion:
                saves += f"; {cure.change} saves {cure.saved / run.completion:.0%}"
            sentences.append(f"The best change tried, {top.change}, saves {saves}.")
        else:
            sentences.append(f"None of the {len(what_ifs)} changes tried saves 1%.")
    return " ".join(sentences)


def _caveat(run: Run) -> str:
    if not run.estimates:
        return ""
    codelets = listing(dict.fromkeys(codelet for codelet, _, _ in run.estimates), 4)
    bases = [basis for basis in ESTIMATED if any(basis == each[2] for each in run.estimates)]
    return f"The durations of {codelets} are estimates ({', '.join(bases)}), not measurements."


def _gpu_times(run: Run) -> list[WorkerTime]:
    on_gpu = gpu_nodes(run.timeline)
    pairs = zip(run.timeline.workers, run.workers, strict=True)
    return [times for worker, times in pairs if on_gpu[worker.node]]


def _main_codelet(timeline: Timeline, tasks: Ints) -> str:
    steps = timeline.steps
    names, codelet = step_codelets(timeline)
    seconds = totals(codelet[tasks], (steps.end - steps.start - steps.stall)[tasks])
    name, share = names[int(seconds.argmax())], seconds.max() / (seconds.sum() or 1.0)
    return f"all in {name}" if share == 1 else f"and {name} takes {share:.0%} of that kernel time"
