"""torch.compile fuses element-wise work into few kernels, and calls the rest without dispatch."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from hetsim.changes.aligned import with_aligned
from hetsim.changes.change import Advice, Change, Offer, Rewrite, Situation, rewriting
from hetsim.changes.channels_last import has_convolutions, with_channels_last
from hetsim.changes.operators import (
    numbered,
    operator_calls,
    operator_model,
    steps_with,
    with_name,
)
from hetsim.core.assumptions import Assumptions
from hetsim.core.operations import Family, Operation, Phase, flat_operation
from hetsim.core.replay import RecordedProgram
from hetsim.core.scenario import Scenario
from hetsim.core.step_kinds import WAITS, WORK, Kind
from hetsim.core.timeline import Floats
from hetsim.core.trace import Mask
from hetsim.traces.editing import without_calls

_FUSIBLE = (
    *(Family.POINTWISE, Family.CAST, Family.REDUCTION, Family.CONCATENATION),
    *(Family.SOFTMAX, Family.LAYER_NORM, Family.BATCH_NORM),
)
# A tensor this many times as small as its neighbours, such as a row's mean, stays in registers.
_NEGLIGIBLE = 32
# Inductor's limits: the share of grouped convolutions in inference, and a small filter's channels.
_MOST_GROUPED, _FEW_CHANNELS = 1 / 3, 64
_ASSUMES = "The model compiles with no break in its graph, and its shapes do not change."
ADVICE = {
    "PyTorch": Advice(
        "compile the model, or the function that a step calls. Its first calls take far longer.",
        """
        model = torch.compile(model)
        """,
    )
}


def _in_model(program: RecordedProgram) -> Mask:
    steps = program.steps
    is_pass = np.isin(steps["phase"], (Phase.FORWARD, Phase.BACKWARD))
    return is_pass & (steps["operator"] >= 0) & (steps["source"] == steps["device"])  # type: ignore[no-any-return]


def _fusible(program: RecordedProgram) -> Mask:
    return _in_model(program) & steps_with(program, lambda op: op.family in _FUSIBLE)


def _elements(operation: Operation) -> float:
    return math.prod(operation.extents)


def _fusions(run: dict[int, Operation], largest: int) -> Iterator[list[int]]:
    """Of calls in a row, those over as many elements become one kernel. Parameters stay apart."""
    most = max((_elements(op) for op in run.values() if op.batch_axis is not None), default=0)
    alike: dict[tuple[float, bool], list[int]] = {}
    for call, operation in run.items():
        elements, is_parameter = _elements(operation), operation.batch_axis is None
        is_small = not is_parameter and elements * _NEGLIGIBLE <= most
        alike.setdefault((most if is_small else elements, is_parameter), []).append(call)
    for calls in alike.values():
        if len(calls) <= largest:
            yield calls
        else:
            yield from (part.tolist() for part in np.array_split(calls, -(-len(calls) // largest)))


def _fused(members: Sequence[Operation], assumed: Assumptions) -> Operation:
    """It moves what its widest member does, and more tensors the more members it has."""
    elements = max(map(_elements, members))
    large = [each for each in members if _elements(each) == elements]
    tensors = max(each.tensors for each in large)
    tensors += assumed.fused_traffic * math.sqrt(len(large) - 1)
    for norm in (each for each in large if each.family is Family.BATCH_NORM):
        # Its statistics are over the whole batch, so its inputs are read once more beforehand.
        tensors += 0 if "inference" in norm.form else 1 + norm.is_backward
    narrowest = min(large, key=lambda each: each.item_size if each.dtype else math.inf)
    has_cast = any(each.family is Family.CAST for each in large)
    dtype = "bfloat16" if has_cast and len(large) > 1 else narrowest.dtype
    fused = flat_operation("fused", Family.FUSED, elements, dtype, tensors)
    return replace(fused, batch_axis=large[0].batch_axis)


def _runs(program: RecordedProgram) -> Iterator[dict[int, Operation]]:
    """Fusible calls with no other work, wait or end of a step between them."""
    mains, _, operations = operator_calls(program)
    fusible = _fusible(program)
    ends_run = program.of_kind(*WORK, *WAITS, Kind.LOOP_STEP, Kind.LOOP_END) & ~fusible
    ends_run &= ~program.of_kind(Kind.LAUNCH_QUEUE)
    number = np.cumsum(ends_run)[mains].tolist()
    runs: dict[tuple[int, int], dict[int, Operation]] = {}
    for call in np.flatnonzero(fusible[mains]).tolist():
        if operation := operations[call]:
            runs.setdefault((number[call], program.steps["stream"][mains[call]]), {})[call] = (
                operation
            )
    yield from runs.values()


def _puts_channels_last(program: RecordedProgram) -> bool:
    """Inductor's choice, in `decide_layout_opt`, which goes by the convolutions' filters."""
    convolutions = [
        each for each in operator_calls(program)[2] if each and each.family is Family.CONVOLUTION
    ]
    grouped = [each for each in convolutions if each.groups > 1 and "depthwise" not in each.form]
    if not any(each.is_backward for each in convolutions):
        flops = sum(each.flops for each in convolutions)
        return sum(each.flops for each in grouped) <= _MOST_GROUPED * flops
    filters = [(op.extents[2], op.extents[3] / op.groups, op.extents[4]) for op in convolutions]
    narrows = any(2 * count <= channels and taps > 1 for count, channels, taps in filters)
    are_small = all(max(count, channels) <= _FEW_CHANNELS for count, channels, _ in filters)
    return not (grouped or narrows or are_small)


def _compiled(program: RecordedProgram, _: bool, scenario: Scenario) -> RecordedProgram:
    """The compiler also pads matrices, and may lay images out with their channels last."""
    eager = _dispatch(program)[_in_model(program)].sum()
    if has_convolutions(program) and _puts_channels_last(program):
        program = with_channels_last(program, scenario)
    program = with_aligned(program, True, scenario)
    mains, call, _operations = operator_calls(program)
    model, steps, assumed = operator_model(scenario), program.steps, program.assumptions
    seconds = np.bincount(call + 1, steps["duration"])[1:]
    kept, fused = [], []
    for run in _runs(program):
        for calls in _fusions(run, int(assumed.largest_fusion)):
            fused.append(_fused([run[each] for each in calls], assumed))
            kept.append(mains[calls[-1]])
            steps["duration"][kept[-1]] = min(
                model.seconds(fused[-1]) / max(assumed.fused_efficiency, 1e-3), seconds[calls].sum()
            )
    dropped = _fusible(program)
    dropped[kept] = False
    program, steps["operation"][kept] = numbered(program, fused)
    program, steps["name"][kept] = with_name(program, "triton_fused")
    steps["kind"][kept] = Kind.KERNEL
    return _with_generated_code(without_calls(program, dropped), eager)


def _dispatch(program: RecordedProgram) -> Floats:
    return np.asarray(program.steps["host_time"] - program.steps["own_work"])


def _with_generated_code(program: RecordedProgram, eager: float) -> RecordedProgram:
    """Each pass of each step enters it once. It is never slower than the `eager` seconds."""
    steps, assumed = program.steps, program.assumptions
    rows = np.flatnonzero(_in_model(program) & ~steps["in_graph"])
    turn = 2 * np.cumsum(program.of_kind(Kind.LOOP_STEP))[rows] + steps["phase"][rows]
    launches = assumed.compiled_launch + assumed.compiled_call * (np.diff(turn, prepend=-1) != 0)
    seconds = launches * min(program.launch_cost, eager / max(launches.sum(), 1))
    steps["host_time"][rows] = steps["own_work"][rows] + seconds
    steps["launch_time"][rows] = np.minimum(steps["launch_time"][rows], seconds)
    return program


def _is_compiled(program: RecordedProgram) -> bool:
    return any(operation.family is Family.FUSED for operation in program.operations)


def _why_idle(program: RecordedProgram, _: bool) -> str:
    return "" if _in_model(program).any() else "no operator of a model launches a kernel"


def _offers(situation: Situation) -> Iterator[Offer]:
    program = situation.program
    if not _is_compiled(program) and situation.matters(_fusible(program)):
        yield rewriting("torch.compile", _ASSUMES, ADVICE, compile=True)


COMPILE = Change(
    id="compile",
    effort=65,
    helps=("gpu", "overhead"),
    for_profile=_offers,
    alters_numerics=True,
    rewrite=Rewrite(
        _compiled,
        stage=50,
        why_idle=_why_idle,
        needs_shapes=True,
        rests_on=("compiled_launch", "compiled_call", "fused_efficiency", "fused_traffic"),
    ),
)
