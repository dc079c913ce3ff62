"""Where a run's time went, by cause, and so what limits it.

The headline, the first tables of a report and the `limit` of the JSON all read this one account.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from hetsim.analysis.chain_totals import ChainTotals
from hetsim.analysis.columns import gpu_nodes, kernel_seconds, step_codelets, task_nodes, totals
from hetsim.analysis.host_threads import is_own_schedule
from hetsim.analysis.transfers import link_rows, network_resources
from hetsim.core.errors import listing
from hetsim.core.timeline import Ints, Timeline


class _Cause(NamedTuple):
    kind: str
    label: str
    meaning: str


CAUSES = {
    "gpu": _Cause("compute", "kernels on the GPU", "The run waited for kernels on a GPU."),
    "cpu": _Cause("compute", "kernels on the CPU", "The run waited for kernels on CPU workers."),
    "link": _Cause("link", "copies", "The run waited for data that it needed to cross a link."),
    "network": _Cause("link", "the network", "The run waited for data from another node."),
    "memory": _Cause(
        "memory", "copies for lack of room", "Data was evicted from a GPU, or fetched there again."
    ),
    "needless": _Cause(
        "data-movement", "needless copies", "These copies brought nothing new, or were never read."
    ),
    "pageable": _Cause(
        "data-movement",
        "staging of pageable memory",
        "The host copied pageable memory through a pinned buffer.",
    ),
    "faults": _Cause("data-movement", "page faults", "Faults on unified memory were served."),
    "exposed": _Cause(
        "data-movement",
        "badly timed copies",
        "With data pinned, prefetched and left on the GPU, these would not hold the run up.",
    ),
    "overhead": _Cause(
        "overhead", "overhead", "Work was being submitted, scheduled, launched or retired."
    ),
    "dispatch": _Cause(
        "overhead",
        "host code between launches",
        "The host got from one launch to the next, as through a framework's dispatch.",
    ),
    "scheduler": _Cause(
        "scheduler", "scheduling", "Another choice of workers or order would have saved this."
    ),
    "waits": _Cause(
        "waits",
        "needless waits",
        "This work could have overlapped the rest, but the program waited where no data made it.",
    ),
    "program": _Cause("program", "host code", "The program ran its own code between tasks."),
}
_UNLISTED = _Cause(
    "overhead", "copies and overhead", "No kernel ran. The trace does not list copies apart."
)
COPYING = ("link", "network", "memory", "needless", "pageable", "faults", "exposed")
_BOTTLENECKS = {
    "gpu": ("gpu",),
    "cpu": ("cpu",),
    "copies": COPYING,
    "host": ("overhead", "dispatch", "program"),
}
# Another scheduler, or fewer waits, may only hide a cost that remains, such as a lack of memory.
# So those two are named only where they save clearly more, and their savings count for this much.
_INDIRECT = 0.8
_ROUNDING = 1e-9


class Part(NamedTuple):
    cause: str  # a key of CAUSES
    kind: str
    label: str
    meaning: str
    seconds: float
    estimated: bool = False  # It is neither seen in this run nor measured by another.


class Limit(NamedTuple):
    """A member that does not apply is empty."""

    kind: str
    cause: str = ""  # the largest part of that kind
    device: str = ""
    codelet: str = ""
    link: str = ""

    def summary(self) -> dict[str, str]:
        return {key: value for key, value in self._asdict().items() if value and key != "cause"}


@dataclass(frozen=True)
class KernelRow:
    codelet: str
    count: int
    seconds: float
    share: str  # of the time of all the rows


class LinkRow(NamedTuple):
    name: str
    size: int
    seconds: float  # what its bytes take at its full bandwidth
    share: str  # of the run


class Account(NamedTuple):
    total: float  # the completion time
    parts: tuple[Part, ...]  # largest first; they add up to the total
    limit: Limit
    kernels_title: str
    kernels: tuple[KernelRow, ...]  # costliest first
    links: tuple[LinkRow, ...]  # busiest first
    place: str = ""  # the devices that `kernels` is about, unless it is about their whole family

    def seconds(self, cause: str) -> float:
        return next((part.seconds for part in self.parts if part.cause == cause), 0.0)

    def share(self, seconds: float) -> str:
        return percent(seconds, self.total)

    def share_of(self, cause: str) -> str:
        """With a word of warning where it is an estimate."""
        share = self.share(self.seconds(cause))
        is_estimate = any(part.estimated for part in self.parts if part.cause == cause)
        return f"about {share}" if is_estimate and share[0].isdigit() else share


def percent(part: float, whole: float) -> str:
    """Only nothing is 0%, and only everything is 100%."""
    share = part / whole if whole else 0.0
    if _ROUNDING < share < 0.005:
        return "<1%"
    return ">99%" if 0.995 <= share < 1 - _ROUNDING else f"{share:.0%}"


def hides_copies(timeline: Timeline) -> bool:
    """It is a StarPU trace of GPUs, which lists none of their copies."""
    is_gpu = [node.is_gpu for node in timeline.nodes]
    has_route = any(is_gpu[end] for pair in timeline.network.routes for end in pair)
    return any(is_gpu) and not has_route and not is_own_schedule(timeline)


def account(timeline: Timeline, chain: ChainTotals, simulated: Mapping[str, float]) -> Account:
    """The limit is the kind of cause whose relief would save most.

    `simulated` holds the seconds that other runs have saved, by kind of limit, and those replace
    the chain's estimates.
    """
    estimated = {"waits": chain.waits.seconds, "scheduler": sum(chain.misplaced.values())}
    losses = {kind: max(simulated.get(kind, seconds), 0.0) for kind, seconds in estimated.items()}
    savings = {k: simulated.get(k, s) if s > 0 else s for k, s in chain.savings.items()}
    savings |= {kind: seconds * _INDIRECT for kind, seconds in losses.items()}
    kind = max(savings, key=lambda kind: round(savings[kind] / (timeline.completion or 1.0), 9))
    measured = {loss: seconds for loss, seconds in losses.items() if loss in simulated}
    if kind == "compute" and max(measured.values(), default=0.0) > savings[kind] * (1 + _ROUNDING):
        kind = max(measured, key=measured.__getitem__)  # Kernels are no cost that it could hide.
    seconds = _with_losses(chain, losses, kind)
    if kind == "data-movement":
        seconds |= _with_exposed_copies(seconds, savings[kind])
    guesses = {loss for loss in (*losses, "exposed") if CAUSES[loss].kind not in simulated}
    ranked = sorted(seconds, key=lambda cause: -seconds[cause])
    cause = next(cause for cause in ranked if CAUSES[cause].kind == kind)
    causes = CAUSES | {"overhead": _UNLISTED} if hides_copies(timeline) else CAUSES
    parts = tuple(
        Part(cause, *causes[cause], seconds[cause], cause in guesses)
        for cause in ranked
        if seconds[cause] > _ROUNDING * timeline.completion
    )
    links = _links(timeline)
    is_chain = kind == "compute" and chain.dependent
    device = cause if kind == "compute" else max(("gpu", "cpu"), key=chain.observed.__getitem__)
    tasks = chain.tasks if is_chain else timeline.tasks.astype(np.int32)
    counted, place = gpu_nodes(timeline) == (device == "gpu"), ""
    if not is_chain and chain.busiest and counted[chain.busiest[0]]:
        counted = np.isin(np.arange(len(counted)), chain.busiest)
        place = listing((timeline.nodes[node].name for node in chain.busiest), 3)
    kernels = _kernels(timeline, tasks[counted[task_nodes(timeline, tasks)]])
    where = place or f"the {device.upper()}"
    title = f"{'The critical path' if is_chain else 'All kernel time'} on {where}"
    if kind == "compute" and kernels:
        limit = Limit("critical-path" if is_chain else kind, cause, device, kernels[0].codelet)
    elif cause == "network":
        between = set(network_resources(timeline))
        limit = Limit(kind, cause, link=next((r.name for r in links if r.name in between), ""))
    elif kind == "link":
        route = timeline.network.routes.get(chain.route) if chain.route else None
        crossed = (row.name for row in links if route and row.name in route.resources)
        limit = Limit(kind, cause, link=next(crossed, ""))
    else:
        limit = Limit(kind, cause, "gpu" if kind == "memory" else "")
    return Account(timeline.completion, parts, limit, title, kernels, links, place)


def _with_losses(chain: ChainTotals, losses: Mapping[str, float], limit: str) -> dict[str, float]:
    """Moves the losses out of the observed seconds, so that no second is counted twice.

    Where a second has two causes, the run's limit keeps it. Only kernels give up theirs,
    since what another schedule or more overlap saves is mostly the time of kernels.
    """
    seconds = chain.observed | dict.fromkeys(losses, 0.0)
    own = [cause for cause in chain.observed if CAUSES[cause].kind == limit]
    kept = [] if limit == "compute" else own
    others = [cause for cause in chain.observed if cause not in own]

    def move(loss: str, available: Mapping[str, float]) -> None:
        available = {cause: min(most, seconds[cause]) for cause, most in available.items()}
        whole = sum(available.values())
        moved = min(max(losses[loss] - seconds[loss], 0.0), whole)
        for cause, most in available.items() if moved else ():
            seconds[cause] -= moved * most / whole
        seconds[loss] += moved

    remaining = _BOTTLENECKS.get(chain.waits.bottleneck, ())
    for loss in sorted(losses, key=lambda loss: loss != limit):
        if loss == "scheduler":
            move(loss, {c: lost for c, lost in chain.misplaced.items() if c not in kept})
        else:
            move(loss, {cause: seconds[cause] for cause in others if cause not in remaining})
        move(loss, {cause: seconds[cause] for cause in chain.observed if cause not in kept})
    return seconds


def _with_exposed_copies(seconds: Mapping[str, float], saving: float) -> dict[str, float]:
    """What better data movement saves beyond the waste that is seen, if that is most of it."""
    seen = sum(each for cause, each in seconds.items() if CAUSES[cause].kind == "data-movement")
    source = max(("link", "memory"), key=seconds.__getitem__)
    exposed = min(saving - seen, seconds[source])
    return {"exposed": exposed, source: seconds[source] - exposed} if exposed > seen else {}


def _kernels(timeline: Timeline, tasks: Ints) -> tuple[KernelRow, ...]:
    names, codelet = step_codelets(timeline)
    codelet = codelet[tasks]
    counts, seconds = np.bincount(codelet), totals(codelet, kernel_seconds(timeline, tasks))
    whole = float(seconds.sum())
    return tuple(
        KernelRow(names[i], int(counts[i]), float(seconds[i]), percent(seconds[i], whole))
        for i in np.argsort(-seconds, kind="stable")
        if counts[i]
    )


def _links(timeline: Timeline) -> tuple[LinkRow, ...]:
    rows = []
    for row in link_rows(timeline):
        seconds = row.size / timeline.network.bandwidths[row.name]
        rows.append(LinkRow(row.name, row.size, seconds, percent(seconds, timeline.completion)))
    return tuple(sorted(rows, key=lambda row: -row.seconds))
