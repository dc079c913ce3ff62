"""How well a performance model agrees with its own measurements."""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from hetsim.core.footprint import Operands
from hetsim.core.models import Measurement, Model

_MOST_HELD_OUT = 60  # rows of one curve; each costs a fit over all the others


@dataclass(frozen=True)
class Curve:
    """One model's rows of one precision, by size."""

    model: Model
    dtype: str
    rows: tuple[Measurement, ...]

    @property
    def name(self) -> str:
        parts = (self.model.device, self.dtype, self.model.implementation)
        return " ".join(part for part in parts if part)

    def fitted(self, size: float, without: int | None = None) -> float | None:
        """What a run would assume for this many bytes, had one size not been measured."""
        kept = replace(self.model, history=tuple(row for row in self.rows if row.size != without))
        estimate = kept.estimate(Operands("", self.dtype, round(size)))
        return estimate.seconds if estimate else None

    def line(self) -> dict[float, float]:
        """Seconds by size, over the sizes that the model rests on."""
        sizes = [row.size for row in self.rows]
        if law := self.model.regression:
            sizes += [size for size in (law.smallest, law.largest) if size] or [10**3, 10**9]
        points = np.geomspace(min(sizes), max(sizes), 40) + 1  # a byte more avoids measured sizes
        return {size: fit for size in points.tolist() if (fit := self.fitted(size))}

    @cached_property
    def residuals(self) -> list[tuple[Measurement, float]]:
        """For each row, the fit's relative error there when that size is held out.

        A run uses a measured size as it is, so only a held-out one shows what a fit is worth.
        The smallest and the largest stay in, since without them the fit would extrapolate.
        """
        rows = self.rows[:: len(self.rows) // _MOST_HELD_OUT + 1]
        if self.model.regression is None:
            rows = tuple(r for r in rows if self.rows[0].size < r.size < self.rows[-1].size)
        fits = ((row, self.fitted(row.size, without=row.size)) for row in rows)
        return [(row, fit / row.mean - 1) for row, fit in fits if fit is not None]


def curves_by_codelet(models: Iterable[Model]) -> dict[str, list[Curve]]:
    curves: dict[str, list[Curve]] = {}
    for model in models:
        rows = [row for row in model.history if row.mean > 0 and row.size > 0]
        rows.sort(key=lambda row: row.size)
        dtypes = dict.fromkeys(row.dtype for row in rows) or ([""] if model.regression else [])
        for dtype in dtypes:
            own = tuple(row for row in rows if row.dtype == dtype)
            curves.setdefault(model.codelet, []).append(Curve(model, dtype, own))
    return curves


@dataclass(frozen=True)
class Pairing:
    """One codelet on the same operands, on a CPU worker and at its best on a GPU."""

    codelet: str
    gpu_name: str
    cpu: Measurement
    gpu: Measurement

    @property
    def speed_up(self) -> float:
        return self.cpu.mean / self.gpu.mean


def pairings(curves: Mapping[str, Sequence[Curve]], gpu_labels: Container[str]) -> list[Pairing]:
    found = []
    for codelet, own in curves.items():
        best: dict[tuple[bool, str, int, str], tuple[Measurement, str]] = {}
        for curve in own:
            on_gpu = curve.model.device in gpu_labels
            for row in curve.rows:
                key = (on_gpu, row.dtype, row.size, row.shape or row.footprint)
                if key not in best or row.mean < best[key][0].mean:
                    best[key] = (row, curve.model.device)
        for key, (row, device) in sorted(best.items()):
            if key[0] and (on_cpu := best.get((False, *key[1:]))):
                found.append(Pairing(codelet, device, on_cpu[0], row))
    return found
