"""Warns of GPUs of one kind whose models disagree, which is a sign of a bad calibration."""

from collections.abc import Iterable, Sequence
from statistics import median

from hetsim.core.errors import listing, warn
from hetsim.core.models import ModelSet
from hetsim.core.platform import Gpu
from hetsim.core.units import format_size, format_time

# Like GPUs differ by up to 5.6 times on a kernel in the calibrations that StarPU ships.
_FAR_APART = 8


def warn_of_unlike_models(gpus: Sequence[Gpu], models: ModelSet, codelets: Iterable[str]) -> None:
    """One warning for each kind of GPU, with the figures of the kernel that differs most."""
    names = list(dict.fromkeys(codelets))
    for kind in dict.fromkeys(gpu.kind for gpu in gpus):
        means: dict[tuple[str, str, int, str], dict[str, float]] = {}
        for gpu in (gpu for gpu in gpus if gpu.kind == kind):
            for model in (m for name in names for m in models.implementations(name, gpu.name)):
                for row in (row for row in model.history if row.mean > 0):
                    operands = row.footprint + row.shape + row.dtype
                    key = model.codelet, model.implementation, row.size, operands
                    means.setdefault(key, {})[gpu.name] = row.mean
        spreads = {key: max(own.values()) / min(own.values()) for key, own in means.items()}
        unlike = sorted((k for k in spreads if spreads[k] >= _FAR_APART), key=spreads.__getitem__)
        if unlike:
            codelet, _, size, _ = unlike[-1]
            others = dict.fromkeys(key[0] for key in unlike if key[0] != codelet)
            warn(
                f"the GPUs of kind '{kind}' have very unlike models: for {codelet} on "
                f"{format_size(size)}, {_odd_one(means[unlike[-1]])}. "
                + (f"They also differ on {listing(others, 3)}. " if others else "")
                + "Unless the GPUs really differ, calibrate them again."
            )


def _odd_one(means: dict[str, float]) -> str:
    """Describes the GPU that lies furthest from the median of the others."""
    usual = {name: median(t for other, t in means.items() if other != name) for name in means}
    factors = {name: max(means[name] / usual[name], usual[name] / means[name]) for name in means}
    odd = max(factors, key=factors.__getitem__)
    return (
        f"{odd} is {factors[odd]:,.0f} times as {'fast' if means[odd] < usual[odd] else 'slow'} as "
        f"the {'others' if len(means) > 2 else 'other'} "
        f"({format_time(means[odd])} against {format_time(usual[odd])})"
    )
