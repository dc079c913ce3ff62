"""Products in TF32, or the program under autocast."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, NamedTuple

import numpy as np

from hetsim.changes.change import Advice, Change, Offer, Rewrite, Situation, rewriting
from hetsim.changes.operators import (
    UNKNOWN,
    UNMODELLED,
    operator_calls,
    steps_with,
    with_copies,
    with_each_changed,
    with_operations,
)
from hetsim.core.operations import MATRIX_FAMILIES, Family, Operation, Phase, flat_operation
from hetsim.core.replay import RecordedProgram
from hetsim.core.scenario import Scenario
from hetsim.formats.document.fields import Scalar, parse_choice
from hetsim.traces.operators import in_unknown_operators, in_unmodelled_operators

_DTYPES = {"tf32": "tfloat32", "bfloat16": "bfloat16", "float16": "float16"}
_FULL = ("float32", "tfloat32")
# The operators that autocast runs in float32, by PyTorch's documentation of torch.amp.
_KEPT_FULL = re.compile(
    r"softmax|layer_norm|group_norm|upsample|_loss|cross_entropy|softplus|dist|vector_norm"
    r"|::(pow|exp|expm1|log|log2|log10|log1p|rsqrt|reciprocal|sum|prod|cumsum|cumprod"
    r"|acos|asin|cosh|sinh|tan|erfinv)$"
)
_CAST_TRAFFIC = 1.5  # in float32 tensors: one of those, and one half its size
_ASSUMES = {
    "tf32": "A mantissa of 10 bits in the products is precise enough.",
    "bfloat16": "A mantissa of 7 bits in the products and most activations is precise enough.",
    "float16": "Values stay within float16's range; training also needs a GradScaler.",
}
TF32_ADVICE = {
    "PyTorch": Advice(
        "allow it once, at the start.",
        """
        torch.set_float32_matmul_precision("high")
        """,
    )
}
AUTOCAST_ADVICE = {
    "PyTorch": Advice(
        "run the forward pass and the loss under autocast, and the backward pass outside it.",
        """
        with torch.autocast("cuda", dtype):
            loss = loss_of(model(batch))
        loss.backward()
        """,
    )
}


class _Cast(NamedTuple):
    call: int  # of the operator that it is made for
    operation: Operation


class _Autocast:
    """Follows which tensors are in the low precision, through the forward pass and then back.

    A profile does not say which tensor an operator reads. It is taken to be the latest result
    with that many elements, and anything else is taken for float32.
    """

    def __init__(self, dtype: str) -> None:
        self.dtype = dtype
        self.casts: list[_Cast] = []
        self._is_low: dict[int, bool] = {}
        # Several products often read one tensor in turn, and not each other's results.
        self._before_products: dict[int, bool] = {}
        # What the latest product read. A residual connection adds that to a later result.
        self._branched_off: dict[int, bool] = {}
        self._by_node: dict[tuple[int, int], bool] = {}
        self._casts_of_node: dict[int, list[Operation]] = {}

    def forward(self, call: int, node: int, operation: Operation) -> Operation:
        is_linear = operation.family in MATRIX_FAMILIES and not _has_two_activations(operation)
        is_low = [self._is_low.get(elements, False) for elements in operation.inputs]
        if operation.family in MATRIX_FAMILIES:
            if is_linear:
                read = operation.inputs[0]
                self._branched_off[read] = self._before_products.get(read, False)
                is_low = [self._branched_off[read], *[False] * (len(is_low) - 1)]
            needs_cast, runs_low = [not each for each in is_low], True
        elif _KEPT_FULL.search(operation.name):
            needs_cast, runs_low = is_low[:1], False
        else:
            needs_cast, runs_low = [], self._follows(operation, is_low)
        for position in np.flatnonzero(needs_cast).tolist():
            cast = flat_operation(
                "aten::copy_", Family.CAST, operation.inputs[position], "float32", _CAST_TRAFFIC
            )
            cast = replace(cast, batch_axis=None) if is_linear and position else cast
            self.casts.append(_Cast(call, cast))
            self._casts_of_node.setdefault(node, []).append(cast)
        self._is_low[operation.output] = runs_low
        if not is_linear:
            self._before_products[operation.output] = runs_low
        self._by_node |= {(node, n): runs_low for n in (*operation.inputs[:1], operation.output)}
        return replace(operation, dtype=self.dtype) if runs_low else operation

    def _follows(self, operation: Operation, is_low: list[bool]) -> bool:
        """Other operators run in their inputs' precision, and in the wider one of two."""
        if not is_low or operation.family is Family.SCATTER:
            return bool(is_low) and is_low[-1]
        if operation.family is not Family.POINTWISE or operation.name.endswith("_"):
            return is_low[0]
        if len(set(operation.inputs)) < len(is_low):
            return all(is_low) and self._branched_off.get(operation.output, True)
        return all(is_low)

    def backward(self, call: int, node: int, operation: Operation) -> Operation:
        """It runs as its forward operator did, and each cast's gradient is cast back."""
        self.casts += [_Cast(call, cast) for cast in self._casts_of_node.pop(node, ())]
        elements = max(operation.inputs, default=0)
        runs_low = self._by_node.get((node, elements), self._is_low.get(elements, False))
        runs_low |= operation.family in MATRIX_FAMILIES
        return replace(operation, dtype=self.dtype) if runs_low else operation


def _has_two_activations(operation: Operation) -> bool:
    return operation.family is Family.ATTENTION or "bmm" in operation.name


def _can_change(operation: Operation, precision: str) -> bool:
    if precision == "tf32":
        is_dense = operation.family is Family.CONVOLUTION and "depthwise" not in operation.form
        return operation.dtype == "float32" and (operation.family is Family.PRODUCT or is_dense)
    return operation.dtype in _FULL and operation.family in MATRIX_FAMILIES


def _in_precision(program: RecordedProgram, precision: str, scenario: Scenario) -> RecordedProgram:
    if precision == "tf32":
        return with_each_changed(
            program,
            scenario,
            lambda op: replace(op, dtype="tfloat32") if _can_change(op, "tf32") else op,
        )
    # These keep their time, though they may come to move half the bytes.
    seconds, is_full = program.steps["duration"], steps_with(program, lambda op: op.dtype in _FULL)
    unmodelled = is_full & in_unmodelled_operators(program)
    program = program.unsure_of(UNKNOWN, -seconds[in_unknown_operators(program)].sum() / 2)
    program = program.unsure_of(UNMODELLED, -seconds[unmodelled].sum() / 2)
    mains, call, operations = operator_calls(program)
    autocast = _Autocast(_DTYPES[precision])
    passes = {Phase.FORWARD: autocast.forward, Phase.BACKWARD: autocast.backward}
    for number, (node, phase) in enumerate(program.steps[["node", "phase"]][mains].tolist()):
        operation = operations[number]
        if operation and operation.dtype in _FULL and phase in passes:
            changed = passes[phase](number, node, operation)
            # Nothing is known of how such an operator's time follows its dtype.
            operations[number] = operation if operation.family is Family.OTHER else changed
    program = with_operations(program, scenario, operations, call)
    casts, before = [c.operation for c in autocast.casts], mains[[c.call for c in autocast.casts]]
    return with_copies(program, scenario, "autocast_copy", casts, before)


def _why_idle(program: RecordedProgram, precision: str) -> str:
    can_change = steps_with(program, lambda operation: _can_change(operation, precision)).any()
    return "" if can_change else "no product, convolution or attention runs in plain float32"


def _offers(situation: Situation) -> Iterator[Offer]:
    if situation.replay.rewrite.get("precision") not in (None, "tf32"):
        return
    rates = situation.scenario.platform.gpus[0].tensor_rates
    half = "bfloat16" if "bfloat16" in rates else "float16"
    for precision, words, advice in (
        ("tf32", "products in TF32", TF32_ADVICE),
        (half, f"autocast to {half}", AUTOCAST_ADVICE),
    ):
        chosen = steps_with(situation.program, lambda op, p=precision: _can_change(op, p))  # type: ignore[misc]
        if _DTYPES[precision] in rates and situation.matters(chosen):
            offer = rewriting(words, _ASSUMES[precision], advice, precision=precision)
            yield offer._replace(value=precision)


def _parse(word: str) -> str:
    usual = {"bf16": "bfloat16", "fp16": "float16", "half": "float16", "tfloat32": "tf32"}
    return parse_choice(usual.get(word.strip().lower(), word), "precision", _DTYPES)


PRECISION = Change(
    id="precision",
    effort=20,
    helps=("gpu",),
    for_profile=_offers,
    alters_numerics=True,
    rewrite=Rewrite(
        _in_precision,
        stage=40,
        rests_on=("cast_dispatch",),
        why_idle=_why_idle,
        value=Annotated[str, Scalar("tf32, bfloat16 or float16", _parse)],
        needs_shapes=True,
    ),
)
