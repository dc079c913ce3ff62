"""From an operator's name, inputs and main kernel to the operation that it computes."""

import math
import re
from dataclasses import replace

from hetsim.core.kernel_names import read_name
from hetsim.core.operations import ALIGNED, FLAT_WIDTH, Family, Operation
from hetsim.core.operator_inputs import ITEM_SIZES, Inputs, Tensor

CONVOLUTIONS = re.compile(r"aten::convolution(_backward)?$")
ATTENTION = re.compile(r"aten::_scaled_dot_product_\w+_attention(_backward)?$")
_PRODUCTS = re.compile(r"aten::(mm|addmm_?|bmm|baddbmm_?|_addmm_activation|_scaled_mm)$")
# The first that matches an operator's name applies. Failing that, its kernel's name tells.
_STREAMING = {
    Family.FUSED: r"^triton_(poi|red|per)_",
    Family.SOFTMAX: r"softmax",
    Family.BATCH_NORM: r"batch_norm",
    Family.LAYER_NORM: r"layer_norm|group_norm|rms_norm",
    Family.POOLING: r"_pool\dd",
    Family.RESAMPLING: r"upsample",
    Family.SCATTER: r"index_add|scatter|index_put|embedding\w*_backward",
    Family.GATHER: r"::(gather|index|index_select|embedding)$",
    Family.CONCATENATION: r"::_?cat$",
    Family.POINTWISE: r"::(roll|native_dropout\w*)$",
}
_BY_KERNEL = {"elementwise_kernel": Family.POINTWISE, "reduce_kernel": Family.REDUCTION}
_OVER_IMAGES = (Family.BATCH_NORM, Family.POOLING, Family.RESAMPLING)
# These see a tensor as one long row, so all their calls are given the same width.
_FLAT = (Family.POINTWISE, Family.CAST, Family.CONCATENATION, Family.FUSED, Family.OTHER)
_ONLY_WRITES = re.compile(r"::(fill_|zero_|copy_|normal_|uniform_|bernoulli_)$")
_CHANNELS_FIRST = re.compile(r"group_norm|re(flec|plica)tion_pad|SpatialSoftMax")
_WITH_OWN_BACKWARD = (*_OVER_IMAGES, Family.SOFTMAX, Family.LAYER_NORM)


def describe(
    name: str, inputs: Inputs, kernel: str, *, tf32_convolutions: bool
) -> Operation | None:
    """None for an operator that is not PyTorch's own, or whose tensors are not recorded.

    Where cuDNN may use TF32 it chooses freely, so one convolution's kernel does not tell.
    """
    tensors = [each for each in inputs.tensors if each.elements]
    if not tensors or not name.startswith(("aten::", "triton_")):
        return None
    operation = None
    if _PRODUCTS.match(name):
        operation = _product(name, tensors)
    elif CONVOLUTIONS.match(name):
        operation = _convolution(name, tensors, inputs.scalars)
    elif ATTENTION.match(name):
        operation = _attention(name, tensors, inputs.scalars)
    if operation is None:
        return _streaming(name, tensors, inputs.scalars, kernel)
    if operation.family is Family.CONVOLUTION:
        uses_tf32 = tf32_convolutions and "depthwise" not in operation.form
    else:
        uses_tf32 = read_name(kernel).dtype == "tfloat32"
    if operation.dtype == "float32" and uses_tf32:
        return replace(operation, dtype="tfloat32")
    return operation


def _product(name: str, tensors: list[Tensor]) -> Operation | None:
    has_bias = "add" in name and len(tensors) > 2
    pair = tensors[1:3] if has_bias else tensors[:2]
    if len(pair) < 2 or {len(each.shape) for each in pair} not in ({2}, {3}):
        return None
    left, right = pair
    *batch, m, k = left.shape
    n = right.shape[-1]
    layout = "".join("t" if _is_transposed(each) else "n" for each in pair)
    return Operation(
        name=name,
        family=Family.PRODUCT,
        extents=(math.prod(batch), m, n, k),
        dtype=left.dtype,
        form=() if layout in ("nn", "tt") else (layout,),
        alignment=math.gcd(ALIGNED, n, *map(_row_length, pair)),
        batch_axis=0 if batch else 1,
        inputs=tuple(each.elements for each in (*pair, *tensors[:has_bias])),
        output=math.prod(batch) * m * n,
    )


def _is_transposed(matrix: Tensor) -> bool:
    return bool(matrix.strides) and matrix.strides[-1] != 1


def _row_length(matrix: Tensor) -> int:
    return max(matrix.strides[-2:]) if matrix.strides else matrix.shape[-1]


def _convolution(name: str, tensors: list[Tensor], scalars: tuple[str, ...]) -> Operation | None:
    is_backward = name.endswith("backward")
    operands = tensors[is_backward:]
    if len(operands) < 2 or not 3 <= len(operands[0].shape) == len(operands[1].shape):
        return None
    images, weights = operands[:2]
    # Both operators have the stride, and three places later whether it is transposed.
    stride, _, _, transposed = (*scalars[3 + is_backward :], "", "", "", "")[:4]
    steps = [int(n) or 1 for n in re.findall(r"\d{1,4}", stride)] or [1]
    area = math.prod(steps) if len(steps) > 1 else steps[0] ** (len(images.shape) - 2)
    pixels = math.prod(images.shape[2:])
    # A transposed convolution does the work of the ordinary one from its result to its input.
    if transposed == "True":
        filters, channels, groups = images.shape[1], weights.shape[1], 1
        output = images.shape[0] * channels * pixels * area
    else:
        filters, channels = weights.shape[0], images.shape[1]
        groups = max(channels // weights.shape[1], 1)
        pixels = math.prod(-(-n // steps[-1]) for n in images.shape[2:])
        output = images.shape[0] * filters * pixels
    gradients = scalars[-1].rpartition(",")[0].count("True") if is_backward and scalars else 2
    form = ("depthwise",) if groups > 1 == weights.shape[1] else ()
    return Operation(
        name=name,
        family=Family.CONVOLUTION,
        extents=(images.shape[0], pixels, filters, channels, math.prod(weights.shape[2:]), area),
        dtype=images.dtype,
        form=form + (_layout(images) or _layout(weights)),
        is_backward=is_backward,
        passes=max(gradients, 1) if is_backward else 1,
        groups=groups,
        needs_channels_first=len(images.shape) == 3,  # Only images and volumes have that layout.
        inputs=tuple(each.elements for each in operands),
        output=output,
    )


def _layout(images: Tensor) -> tuple[str, ...]:
    is_last = len(images.strides) > 3 and images.strides[1] == 1 < images.strides[-1]
    return ("channels-last",) if is_last else ()


def _attention(name: str, tensors: list[Tensor], scalars: tuple[str, ...]) -> Operation | None:
    is_backward = name.endswith("backward")
    operands = tensors[is_backward : is_backward + 3]
    if len(operands) < 3 or any(len(each.shape) != 4 for each in operands):
        return None
    batch, heads, queries, width = operands[0].shape
    # In every backend, `is_causal` is the first flag after the rate of dropout.
    flags = re.search(r"\|\d\.\d*\|(?:.*?\|)??(True|False)\|", f"|{'|'.join(scalars)}|")
    return Operation(
        name=name,
        family=Family.ATTENTION,
        extents=(batch * heads, queries, operands[1].shape[2], width),
        dtype=operands[0].dtype,
        form=("causal",) if flags and flags[1] == "True" else (),
        is_backward=is_backward,
        inputs=tuple(each.elements for each in operands),
        output=operands[0].elements,
    )


def _streaming(
    name: str, tensors: list[Tensor], scalars: tuple[str, ...], kernel: str
) -> Operation:
    family = _family(name, kernel)
    floating = [each for each in tensors if each.dtype]
    largest = max(floating or tensors, key=lambda each: each.elements)
    if name == "aten::copy_" and len({each.type for each in tensors}) > 1:
        family = Family.CAST
    dtype, shape = largest.dtype, largest.shape
    width = shape[1] if family in _OVER_IMAGES and len(shape) > 1 else shape[-1]
    output = _result(family, tensors, largest)
    if family is Family.CONCATENATION:
        dtype = dtype or ("bfloat16" if "OpaqueType<2" in kernel else "float32")
        size = 2 * output * ITEM_SIZES[dtype]
    elif family is Family.GATHER:
        size = 2 * output * ITEM_SIZES.get(dtype, 8)
    else:
        written = 0 if _ONLY_WRITES.search(name) or family is Family.FUSED else output
        size = sum(each.size for each in tensors) + written * largest.size // largest.elements
    elements = output if family is Family.GATHER else max(largest.elements, output)
    width = min(elements, FLAT_WIDTH) if family in _FLAT else width
    form = _streaming_form(name, family, tensors, scalars, kernel)
    # An instance norm runs as the batch norm of one image that has the channels of them all. A real
    # batch norm has four vectors or more, since it also keeps running statistics.
    vectors = sum(len(each.shape) == 1 for each in tensors)
    is_instance_norm = family is Family.BATCH_NORM and shape[0] == 1 and vectors < 4 and not form
    is_first = is_instance_norm or bool(_CHANNELS_FIRST.search(f"{name} {kernel}"))
    return Operation(
        name=name,
        family=family,
        extents=(elements / width, width),
        dtype=dtype,
        form=form,
        needs_channels_first=is_first and len(shape) > 3,
        is_backward=family in _WITH_OWN_BACKWARD and "backward" in name,
        tensors=size / (elements * ITEM_SIZES.get(dtype, 4)),
        inputs=tuple(
            each.elements for each in floating or tensors if each.dtype or not each.strides
        ),
        output=output,
    )


def _family(name: str, kernel: str) -> Family:
    by_name = (family for family, pattern in _STREAMING.items() if re.search(pattern, name))
    by_kernel = (family for text, family in _BY_KERNEL.items() if text in kernel)
    unknown = Family.POINTWISE if name == "aten::copy_" else Family.OTHER
    return next(by_name, None) or next(by_kernel, unknown)


def _result(family: Family, tensors: list[Tensor], largest: Tensor) -> int:
    """The elements of an operator's result, which the profile does not record."""
    if family is Family.CONCATENATION:
        return sum(each.elements for each in tensors)
    if family is Family.GATHER and len(tensors) > 1:
        source, index = tensors[:2]
        is_by_element = len(index.shape) == len(source.shape)
        return index.elements * (1 if is_by_element else math.prod(source.shape[1:]))
    if family is Family.REDUCTION:
        return max(largest.elements // largest.shape[-1], 1)
    return tensors[0].elements if family is Family.SCATTER else largest.elements


def _streaming_form(
    name: str, family: Family, tensors: list[Tensor], scalars: tuple[str, ...], kernel: str
) -> tuple[str, ...]:
    if family is Family.POINTWISE:
        is_plain = "vectorized" in kernel or ("elementwise" not in kernel and "roll" not in name)
        return () if is_plain else ("strided",)
    if family not in _OVER_IMAGES:
        return ()
    is_inference = family is Family.BATCH_NORM and "backward" not in name and "False" in scalars
    return (("inference",) if is_inference else ()) + _layout(
        max(tensors, key=lambda t: t.elements)
    )
