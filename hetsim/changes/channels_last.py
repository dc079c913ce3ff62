"""Images are laid out as tensor cores want them, so convolutions need no change of layout."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from hetsim.changes.change import Advice, Change, Offer, Rewrite, Situation, rewriting
from hetsim.changes.operators import operator_calls, steps_with, with_copies, with_operations
from hetsim.core.operations import Family, Operation, flat_operation
from hetsim.core.replay import RecordedProgram
from hetsim.core.scenario import Scenario
from hetsim.core.step_kinds import Kind
from hetsim.core.trace import Mask
from hetsim.traces.editing import as_markers

_FORM = "channels-last"
_OVER_IMAGES = (Family.CONVOLUTION, Family.BATCH_NORM, Family.POOLING, Family.RESAMPLING)
# cuDNN's kernels, and MIOpen's. Others transpose matrices under much the same name.
_CHANGES_LAYOUT = re.compile(r"nchwToNhwc|nhwcToNchw|^batched_transpose_\d", re.IGNORECASE)
_ASSUMES = "The model calls no .view() on its images, and does not shuffle their pixels."
ADVICE = {
    "PyTorch": Advice(
        "convert the model once, and each batch of images.",
        """
        model = model.to(memory_format=torch.channels_last)
        batch = batch.to(memory_format=torch.channels_last)
        """,
    )
}


def _is_changed(operation: Operation) -> bool:
    return operation.family in _OVER_IMAGES and not _keeps_layout(operation)


def _keeps_layout(operation: Operation) -> bool:
    return _FORM in operation.form or operation.needs_channels_first


def _convolutions(program: RecordedProgram) -> Mask:
    return steps_with(program, lambda op: op.family is Family.CONVOLUTION and _is_changed(op))


def _layout_kernels(program: RecordedProgram) -> Mask:
    kernels = program.of_kind(Kind.KERNEL)
    used = np.unique(program.steps["name"][kernels]).tolist()
    names = [name for name in used if _CHANGES_LAYOUT.search(program.names[name])]
    return kernels & np.isin(program.steps["name"], names) & ~steps_with(program, _keeps_layout)


def _in_eager_mode(program: RecordedProgram, _: bool, scenario: Scenario) -> RecordedProgram:
    """An operator that needs its channels first has its input turned back, and its result again."""
    if not has_convolutions(program):
        return program
    program = with_channels_last(program, scenario)
    mains, _calls, operations = operator_calls(program)
    turned = [
        (call, flat_operation("aten::copy_", Family.CAST, math.prod(op.extents), "float32", 2))
        for call, op in enumerate(operations)
        if op and op.needs_channels_first and op.family is not Family.CONVOLUTION
    ] * 2
    copies, before = [copy for _, copy in turned], mains[[call for call, _ in turned]]
    slowness = program.assumptions.layout_copy
    return with_copies(program, scenario, "layout_copy", copies, before, slowness)


def with_channels_last(program: RecordedProgram, scenario: Scenario) -> RecordedProgram:
    """A convolution that changed its tensors' layout loses those kernels, and keeps the others."""
    steps, layout = program.steps, _layout_kernels(program)
    is_kept = np.isin(steps["operator"], steps["operator"][layout])
    changed = [
        replace(op, form=(*op.form, _FORM)) if _is_changed(op) else op for op in program.operations
    ]
    program = with_operations(program, scenario, changed, steps["operation"])
    program.steps["duration"][is_kept] = steps["duration"][is_kept]
    return as_markers(program, layout)


def has_convolutions(program: RecordedProgram) -> bool:
    return bool(_convolutions(program).any() or _layout_kernels(program).any())


def _why_idle(program: RecordedProgram, _: bool) -> str:
    return "" if has_convolutions(program) else "no convolution of images has its channels first"


def _offers(situation: Situation) -> Iterator[Offer]:
    if situation.matters(_convolutions(situation.program) | _layout_kernels(situation.program)):
        yield rewriting("images with their channels last", _ASSUMES, ADVICE, channels_last=True)


CHANNELS_LAST = Change(
    id="channels_last",
    effort=35,
    helps=("gpu",),
    for_profile=_offers,
    rewrite=Rewrite(_in_eager_mode, stage=10, why_idle=_why_idle, rests_on=("layout_copy",)),
)
