"""What the changes to PyTorch's operators share: a changed operator keeps its recorded time,
scaled by how the operator model says that the change affects it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, lru_cache

import numpy as np

from hetsim.core.bundle import bundled_folder
from hetsim.core.gpu_figures import GpuFigures
from hetsim.core.models import Model
from hetsim.core.operations import Operation
from hetsim.core.operator_model import PREFIX, OperatorModel
from hetsim.core.replay import RecordedProgram
from hetsim.core.scenario import Scenario
from hetsim.core.step_kinds import Kind
from hetsim.core.timeline import Ints
from hetsim.core.trace import Mask, looked_up
from hetsim.formats.native.models_file import read_models
from hetsim.traces.editing import inserted
from hetsim.traces.operators import calls_of_operators

# What a range may be widened by.
UNKNOWN = "the operators that hetsim does not know"
UNMODELLED = "the operators of which hetsim knows only the bytes"


@cache
def _bundled() -> list[Model]:
    return list(read_models(bundled_folder("platforms") / "operators.models.json"))


@lru_cache(maxsize=4)
def _model(own: tuple[Model, ...], gpu: GpuFigures) -> OperatorModel:
    return OperatorModel([*_bundled(), *own], gpu)


def operator_model(scenario: Scenario) -> OperatorModel:
    """For the GPU that recorded. The platform's own measurements replace the bundled ones."""
    assert scenario.replay is not None
    own = tuple(model for model in scenario.platform.models if model.codelet.startswith(PREFIX))
    return _model(own, scenario.replay.trace.gpus[0].figures)


def steps_with(program: RecordedProgram, test: Callable[[Operation], object]) -> Mask:
    """The steps whose operation passes a test."""
    passes = np.array([not each.stated and bool(test(each)) for each in program.operations], bool)
    return looked_up(passes, program.steps["operation"], False)


def operator_calls(program: RecordedProgram) -> tuple[Ints, Ints, list[Operation | None]]:
    """As `calls_of_operators`, and then each call's operation."""
    mains, call = calls_of_operators(program.steps)
    numbers = program.steps["operation"][mains].tolist()
    return mains, call, [program.operations[n] if n >= 0 else None for n in numbers]


def with_each_changed(
    program: RecordedProgram, scenario: Scenario, change: Callable[[Operation], Operation]
) -> RecordedProgram:
    changed = [change(each) for each in program.operations]
    return with_operations(program, scenario, changed, program.steps["operation"])


def with_operations(
    program: RecordedProgram, scenario: Scenario, changed: Sequence[Operation | None], which: Ints
) -> RecordedProgram:
    """Step i now computes `changed[which[i]]`. With -1 or None there, it stays as it is."""
    model, steps = operator_model(scenario), program.steps.copy()
    program, numbers = numbered(replace(program, steps=steps), changed)
    before, after = steps["operation"].copy(), looked_up(numbers, which, -1)
    rows = np.flatnonzero((after >= 0) & (before >= 0) & (after != before))
    seconds = np.ones(len(program.operations))
    used = np.union1d(before[rows], after[rows])
    seconds[used] = [model.seconds(program.operations[number]) for number in used.tolist()]
    on_gpu = rows[steps["source"][rows] == steps["device"][rows]]
    steps["duration"][on_gpu] *= seconds[after[on_gpu]] / seconds[before[on_gpu]]
    steps["operation"][rows] = after[rows]
    return program


def numbered(
    program: RecordedProgram, operations: Sequence[Operation | None]
) -> tuple[RecordedProgram, Ints]:
    """The program with these among its operations, and their numbers there."""
    known: dict[Operation | None, int] = {each: n for n, each in enumerate(program.operations)}
    numbers = [known.setdefault(each, len(known)) if each else -1 for each in operations]
    return replace(program, operations=tuple(filter(None, known))), np.array(numbers, np.int64)


def with_name(program: RecordedProgram, kernel: str) -> tuple[RecordedProgram, int]:
    """The program with the name of a kernel that a change adds, and that name's number."""
    return replace(program, names=(*program.names, kernel)), len(program.names)


def usual_dispatch(program: RecordedProgram) -> float:
    """The host's usual time for one kernel, from the launch before it."""
    steps = program.steps
    seconds = steps["host_time"][program.of_kind(Kind.KERNEL) & (steps["launch_time"] > 0)]
    return float(np.median(seconds)) if len(seconds) else program.launch_cost


def with_copies(
    program: RecordedProgram,
    scenario: Scenario,
    kernel: str,
    copies: Sequence[Operation],
    before: Ints,
    slowness: float = 1.0,
) -> RecordedProgram:
    """Each is one more kernel, which the host has to launch just before its step in `before`."""
    model = operator_model(scenario)
    program, numbers = numbered(program, copies)
    program, name = with_name(program, kernel)
    added = program.steps[before]
    gaps = program.steps["delay"][program.of_kind(Kind.KERNEL)]
    added["kind"], added["name"], added["operation"] = Kind.KERNEL, name, numbers
    added["duration"] = [slowness * model.seconds(copy) for copy in copies]
    added["delay"] = np.quantile(gaps, 0.25) if len(gaps) else 0.0
    # Each stands for a call of its own, apart from the operator that it is made for.
    assert scenario.replay is not None
    first = max(len(scenario.replay.trace.spans), program.steps["operator"].max() + 1)
    added["operator"] = first + np.arange(len(added))
    dispatch = program.assumptions.cast_dispatch * usual_dispatch(program)
    added["host_time"] = np.where(added["in_graph"], 0, dispatch)
    added["launch_time"] = np.minimum(added["launch_time"], added["host_time"])
    added["own_work"] = added["size"] = 0
    return inserted(program, added, before)
