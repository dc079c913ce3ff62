"""Simulates a result's best run again with each change alone, and then with the best together."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from hetsim.analysis.result import Result
from hetsim.analysis.run import Run
from hetsim.analysis.what_ifs import TOGETHER, WhatIf
from hetsim.core.errors import HetsimWarning, InputError, RunError, warn
from hetsim.core.scenario import Scenario
from hetsim.study.candidates import candidates
from hetsim.study.changes import Change
from hetsim.study.simulate import simulate

_MOST_TOGETHER = 3
_TRIED_ON_TOP = 4  # of the changes that save most alone
# A further change must save this share of the time that is left.
_WORTHWHILE = 0.02
# The kinds of change that answer a kind of limit.
_CURES = {
    "link": ("overlap", "links", "network", "uplinks", "grid"),
    "memory": ("memory",),
    "data-movement": ("pinned", "policy"),
    "waits": ("waits",),
    "scheduler": ("scheduler",),
    "gpu": ("gpu", "nodes"),
    "cpu": ("cpu", "nodes"),
}

Progress = Callable[[str, int, int], None]


@dataclass(frozen=True)
class _Trial:
    changes: tuple[Change, ...]
    scenario: Scenario
    outcome: WhatIf
    limit: str  # a key of _CURES, or another kind


def with_what_ifs(
    scenario: Scenario, result: Result, offload_speedup: float, progress: Progress | None = None
) -> Result:
    """Of changes that save as much, the one that is easier to make comes first.

    Only the best of the other schedulers is listed.
    """
    run = result.best
    base = replace(scenario, schedulers=(scenario.schedulers[result.runs.index(run)],))
    changes = candidates(scenario, run, offload_speedup)
    singles = _ranked(base, (), changes, run.completion, progress)
    rival = next((each for each in singles if each.outcome.kind == "scheduler"), None)
    singles = [each for each in singles if each.outcome.kind != "scheduler" or each is rival]
    return replace(
        result,
        what_ifs=tuple(each.outcome for each in singles),
        combined=tuple(_combined(singles, run.completion, progress)),
    )


def _combined(
    singles: Sequence[_Trial], original: float, progress: Progress | None
) -> Iterator[WhatIf]:
    """Adds to the best change, one at a time, the change that then saves most.

    A change that saves nothing alone can save much once another has moved the limit, so the
    cures for the new limit are tried too.
    """
    if not singles or singles[0].outcome.saved < _WORTHWHILE * original:
        return
    best = singles[0]
    while len(best.changes) < _MOST_TOGETHER:
        left = [each for each in singles if _can_add(each.changes[0], best.changes)]
        promising = [each for each in left if each.outcome.saved > 0][:_TRIED_ON_TOP]
        cures = _CURES.get(best.limit, ())
        chosen = [e.changes[0] for e in left if e in promising or e.outcome.kind in cures]
        trials = _ranked(best.scenario, best.changes, chosen, original, progress)
        if not trials or trials[0].outcome.completion > best.outcome.completion * (1 - _WORTHWHILE):
            return
        best = trials[0]
        yield best.outcome


def _can_add(change: Change, made: Sequence[Change]) -> bool:
    by_codelet = change.kind in ("codelet", "offload")
    return all(change.id != m.id and (by_codelet or change.kind != m.kind) for m in made)


def _ranked(
    scenario: Scenario,
    made: tuple[Change, ...],
    changes: Sequence[Change],
    original: float,
    progress: Progress | None,
) -> list[_Trial]:
    """Tries each of `changes` on a scenario that has had those in `made`."""
    trials = []
    for done, change in enumerate(changes):
        if progress:
            progress("changes together" if made else "what-ifs", done, len(changes))
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", HetsimWarning)
                trials.append(_trial(change.apply(scenario), (*made, change), original))
        except InputError:
            pass  # the change does not apply, as when a ported kernel's data fits no GPU
        except RunError as error:
            warn(f"the what-if '{change.description}' is left out, since its run failed: {error}")
    return sorted(trials, key=lambda each: -round(each.outcome.saved / (original or 1.0), 9))


def _trial(scenario: Scenario, changes: tuple[Change, ...], original: float) -> _Trial:
    run, last = Run(simulate(scenario, scenario.schedulers[0])), changes[-1]
    saved = original - run.completion
    is_alone = len(changes) == 1
    outcome = WhatIf(
        kind=last.kind if is_alone else "combined",
        change=TOGETHER.join(change.description for change in changes),
        makespan=run.makespan,
        completion=run.completion,
        saved=saved if abs(saved) > 1e-9 * original else 0.0,
        id="+".join(change.id for change in changes),
        assumes=last.assumes,
        how=last.how,
        added="" if is_alone else last.description,
        cpu_tasks=run.timeline.tasks_on()["cpu"],
    )
    limit = run.account.limit if saved >= _WORTHWHILE * original else None
    name = "" if limit is None else limit.device if limit.kind == "compute" else limit.kind
    return _Trial(changes, scenario, outcome, name)


def what_ifs(
    scenario: Scenario, result: Result, offload_speedup: float, progress: Progress | None = None
) -> tuple[WhatIf, ...]:
    """The single changes alone."""
    return with_what_ifs(scenario, result, offload_speedup, progress).what_ifs
