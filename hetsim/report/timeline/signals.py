"""A time series on its way into a Plotly trace: as points, or packed for a page to resample."""

from dataclasses import dataclass

import numpy as np

from hetsim.analysis.series import Series
from hetsim.core.timeline import Floats
from hetsim.report.style import Spec
from hetsim.report.text import Unit
from hetsim.report.timeline.packing import pack

_TICKS = 10**9  # steps into which a packed signal's time is divided
_LEVELS = 10**4  # steps into which a packed signal's largest value is divided


@dataclass(frozen=True)
class Signal:
    """A series that is drawn at `offset + scale * value`."""

    series: Series
    scale: float = 1.0
    offset: float = 0.0
    peaks: bool = False  # a bin shows its largest value, and not its mean


@dataclass(frozen=True)
class Sampler:
    """A series of at most `points` changes stays exact. A longer one is cut into that many bins."""

    end: float
    unit: Unit
    points: int
    packed: bool  # for `static/signals.js`, which fills the trace in at every zoom

    def resolution(self, signal: Signal) -> float:
        """Seconds per bin, or 0 where the series stays exact."""
        return self.end / self.points if len(signal.series.time) > self.points else 0.0

    def trace(self, signal: Signal) -> Spec:
        """The points of a trace. Its `customdata` holds the values before scale and offset."""
        time, value = self._steps(signal)
        if not self.packed:
            value = np.append(value, value[-1])
            x = np.append(time, self.end) / self.unit.factor
            return {"x": x, "y": signal.offset + signal.scale * value, "customdata": value}
        whole = bool((value == value.round()).all()) and value.max() < 100 * _LEVELS
        level = 1.0 if whole else float(value.max()) / _LEVELS
        columns = {"time": time * (_TICKS / self.end), "value": value / level}
        return {
            "signal": {
                "packed": pack({k: np.rint(v).astype(np.int64) for k, v in columns.items()}),
                "tick": self.end / _TICKS,
                "level": level,
                "end": self.end,
                "scale": signal.scale,
                "offset": signal.offset,
                "peaks": signal.peaks,
            }
        }

    def _steps(self, signal: Signal) -> tuple[Floats, Floats]:
        series = signal.series
        if not self.resolution(signal):
            return series.time, series.value
        edges = np.linspace(0.0, self.end, self.points + 1)
        return edges[:-1], series.peaks(edges) if signal.peaks else series.means(edges)
