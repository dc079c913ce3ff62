"""Puts the timings of traced runs into the models that StarPU calibrated."""

from dataclasses import replace
from itertools import pairwise
from statistics import fmean, pstdev

from hetsim.core.errors import warn
from hetsim.core.footprint import Operands
from hetsim.core.models import Measurement, Model, ModelSet
from hetsim.formats.starpu.lines import rounded
from hetsim.formats.starpu.timings import Site, Timing

_SAMPLES_KEPT = 100
_FAR_OFF = 3
# StarPU trusts a mean from this many samples. Fewer are padded with StarPU's own mean.
_ENOUGH_SAMPLES = 10


def refined_models(models: ModelSet, timings: dict[Site, Timing]) -> ModelSet:
    """Schedulers go on believing StarPU's own means, as they do in a real run."""
    refined = {(model.codelet, model.device, model.implementation): model for model in models}
    agreement: list[bool] = []
    for site, timing in timings.items():
        model, size, believed = _belief(models, site)
        key = (model.codelet, model.device, model.implementation)
        model = refined.get(key, model)
        operands = Operands("", "", size, site.footprint)
        old = next((row for row in model.history if row.describes(operands)), None)
        seconds = timing.samples
        if believed:
            agreement.append(1 / _FAR_OFF <= fmean(seconds) / believed <= _FAR_OFF)
        padding = [] if believed is None else [believed] * (_ENOUGH_SAMPLES - len(seconds))
        row = Measurement(
            footprint=site.footprint,
            size=size,
            mean=rounded(fmean(seconds + padding), 4),
            deviation=rounded(pstdev(seconds), 4),
            count=len(seconds),
            samples=_thinned(seconds),
            launch=rounded(timing.launch, 3),
            predicted=believed,
            flops=old.flops if old else 0.0,
        )
        rows = sorted([*(r for r in model.history if r is not old), row], key=lambda r: r.size)
        source = "measured by StarPU; rows with samples are fitted to its traces"
        refined[key] = replace(model, history=tuple(rows), source=source)
    if 2 * sum(agreement) < len(agreement):
        warn(
            f"most kernels in the traces are over {_FAR_OFF} times faster or slower than in "
            "StarPU's models. Check that both come from the same machine."
        )
    return ModelSet(refined.values())


def _belief(models: ModelSet, site: Site) -> tuple[Model, int, float | None]:
    """The model that a kernel belongs to, the size that it knows it by, and StarPU's prediction.

    A trace does not say which implementation ran. StarPU prefers the fastest.
    """
    implementations = models.implementations(site.codelet, site.device)
    beliefs = [
        (model, size, rounded(estimate.seconds))
        for model in implementations
        for size in (site.size, site.size_with_scratch)
        if (estimate := model.estimate(Operands("", "", size, site.footprint)))
        and (estimate.basis == "measured" or model.regression)
    ]
    if beliefs:
        return min(beliefs, key=lambda belief: belief[2])
    first = next(iter(implementations), Model(codelet=site.codelet, device=site.device))
    return first, site.size, None


def _thinned(seconds: list[float]) -> tuple[float, ...]:
    """The means of equal slices of the sorted samples, which keep the tail's weight."""
    ordered = sorted(seconds)
    count = min(len(ordered), _SAMPLES_KEPT)
    edges = [len(ordered) * n // count for n in range(count + 1)]
    return tuple(rounded(fmean(ordered[first:end]), 4) for first, end in pairwise(edges))
