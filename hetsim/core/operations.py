"""What one call of an operator computes: its family, extents, flops and bytes."""

from dataclasses import dataclass, replace
from enum import Enum, IntEnum
from typing import Final

from hetsim.core.operator_inputs import ITEM_SIZES

ALIGNED: Final = 16  # bytes; tensor cores load a matrix's rows in pieces of this size
FLAT_WIDTH: Final = 1024  # elements in a row, for operators to which a tensor's shape means nothing
_ATTENTION_BACKWARD = 2.5  # It has five products, where the forward pass has two.


class Family(Enum):
    """Operators whose time follows their extents alike. Each is a codelet in a models file."""

    PRODUCT = "product"  # extents: batch, m, n, k
    # Extents: images, pixels of a result, filters, channels, taps, and pixels read for each.
    CONVOLUTION = "convolution"
    ATTENTION = "attention"  # extents: heads of all the batch, queries, keys, width
    # The rest stream through memory. Their extents are the rows and width of their largest tensor.
    POINTWISE = "pointwise"
    CAST = "cast"
    REDUCTION = "reduction"
    SOFTMAX = "softmax"
    LAYER_NORM = "layer-norm"
    BATCH_NORM = "batch-norm"
    POOLING = "pooling"
    RESAMPLING = "resampling"
    GATHER = "gather"
    SCATTER = "scatter"
    CONCATENATION = "concatenation"
    FUSED = "fused"  # what torch.compile has generated
    OTHER = "other"  # one of PyTorch's own, of which only the bytes are known


MATRIX_FAMILIES: Final = (Family.PRODUCT, Family.CONVOLUTION, Family.ATTENTION)


class Phase(IntEnum):
    FORWARD = 0
    BACKWARD = 1
    GRADIENTS = 2  # work on the parameters' gradients outside the optimiser, such as clipping
    OPTIMISER = 3


@dataclass(frozen=True, kw_only=True)
class Operation:
    name: str
    family: Family
    extents: tuple[float, ...]
    dtype: str  # of its arithmetic, so also tfloat32; empty for whole numbers
    # How it is laid out or called, where that changes its speed: nt, channels-last, causal...
    form: tuple[str, ...] = ()
    is_backward: bool = False
    passes: int = 1  # a convolution's backward pass may compute two gradients
    groups: int = 1
    needs_channels_first: bool = False  # PyTorch has no kernel for it with the channels last
    alignment: int = ALIGNED  # elements, which divide the length of every matrix's rows
    tensors: float = 0.0  # of a streaming operator: its traffic, counted in its largest tensor
    batch_axis: int | None = 0  # the extent that grows with the batch, if any does
    # The elements of its floating-point inputs and of its result, by which data is followed.
    inputs: tuple[int, ...] = ()
    output: int = 0
    stated: tuple[float, float] | None = None  # its flops and bytes, where nothing else is known

    @property
    def flops(self) -> float:
        """Only matrix arithmetic is counted."""
        if self.stated:
            return self.stated[0]
        if self.family is Family.PRODUCT:
            batch, m, n, k = self.extents
            return 2.0 * batch * m * n * k
        if self.family is Family.CONVOLUTION:
            images, pixels, filters, channels, taps, _ = self.extents
            return 2.0 * self.passes * images * pixels * filters * channels / self.groups * taps
        if self.family is Family.ATTENTION:
            heads, queries, keys, width = self.extents
            flops = 4.0 * heads * queries * keys * width / (2 if "causal" in self.form else 1)
            return flops * _ATTENTION_BACKWARD if self.is_backward else flops
        return 0.0

    @property
    def elements(self) -> float:
        """What it must at least read and write."""
        if self.family is Family.PRODUCT:
            batch, m, n, k = self.extents
            return batch * (m * k + k * n + m * n)
        if self.family is Family.CONVOLUTION:
            images, pixels, filters, channels, taps, stride = self.extents
            weights = filters * channels / self.groups * taps
            return self.passes * (images * pixels * (channels * stride + filters) + weights)
        if self.family is Family.ATTENTION:
            heads, queries, keys, width = self.extents
            return (4 if self.is_backward else 2) * heads * (queries + keys) * width
        rows, width = self.extents
        return self.tensors * rows * width

    @property
    def size(self) -> float:
        return self.stated[1] if self.stated else self.elements * self.item_size

    @property
    def item_size(self) -> int:
        """Whole numbers count as float32, and `tensors` makes up the difference."""
        return ITEM_SIZES.get(self.dtype, 4)

    @property
    def aligned_bytes(self) -> int:
        return min(self.alignment * self.item_size, ALIGNED)

    def with_batch(self, factor: float) -> "Operation":
        if self.batch_axis is None:
            return self
        extents = list(self.extents)
        extents[self.batch_axis] *= factor
        return replace(self, extents=tuple(extents))


def flat_operation(
    name: str, family: Family, elements: float, dtype: str, tensors: float
) -> Operation:
    """One pass over some tensors of this many elements."""
    width = max(min(elements, FLAT_WIDTH), 1)
    extents = (elements / width, width)
    return Operation(name=name, family=family, extents=extents, dtype=dtype, tensors=tensors)
