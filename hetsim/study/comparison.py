"""Runs from different sources, side by side."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hetsim.analysis.result import Result, Run
from hetsim.formats.starpu.recorded import recorded_timeline
from hetsim.study.inputs import versions
from hetsim.study.run import noting_warnings


def recorded_result(path: str | Path) -> Result:
    """A StarPU `tasks.rec`, as it ran."""
    notes: list[str] = []
    with noting_warnings(notes):
        timeline = recorded_timeline(Path(path))
    notes.append("a recorded trace lists no copies, so their time shows as waiting for a worker")
    inputs = {"trace": str(path), "versions": versions()}
    return Result(Path(path).name, (Run(timeline),), warnings=tuple(notes), inputs=inputs)


def side_by_side(results: Sequence[Result], labels: Sequence[str]) -> Result:
    """One result with all their runs. Inputs that differ are listed under each label."""
    pairs = list(zip(labels, results, strict=True))
    schedulers = [run.scheduler for result in results for run in result.runs]
    ambiguous = len(set(schedulers)) < len(schedulers)
    runs = tuple(
        Run(replace(run.timeline, scheduler=f"{label}: {run.scheduler}"), run.interval)
        if ambiguous or "recorded" not in schedulers
        else run
        for label, result in pairs
        for run in result.runs
    )
    inputs = {}
    for key in dict.fromkeys(key for result in results for key in result.inputs):
        texts = {label: result.inputs[key] for label, result in pairs if key in result.inputs}
        if len(texts) == len(pairs) and len(set(texts.values())) == 1:
            inputs[key] = texts[labels[0]]
        else:
            inputs |= {f"{key} ({label})": text for label, text in texts.items()}
    notes = dict.fromkeys(note for result in results for note in result.warnings)
    # Links and what-ifs belong to the result that has the best run.
    leader = min(results, key=lambda result: result.best.completion)
    return Result(
        " against ".join(labels), runs, leader.what_ifs, tuple(notes), inputs, leader.links
    )
