"""The pages' charts as Plotly objects."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from hetsim.analysis.result import Result
from hetsim.core.platform import Platform
from hetsim.report.blocks import Chart
from hetsim.report.calibration.page import calibration_charts
from hetsim.report.gantt import shared_unit
from hetsim.report.gantt_figure import gantt_chart
from hetsim.report.platform_graph import platform_chart
from hetsim.report.run import charts as run_charts
from hetsim.report.run.page import topology, track
from hetsim.report.run.series_charts import series_charts
from hetsim.report.style import codelet_colours
from hetsim.report.text import plain

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_SERIES_POINTS = 20_000
_TITLE_HEIGHT = 44


def figures(result: Result, scheduler: str | None = None) -> dict[str, "Figure"]:
    """By name. Those about one run show this scheduler's, by default the fastest."""
    run = result.best if scheduler is None else result[scheduler]
    colours = codelet_colours(other.timeline for other in result.runs)
    unit = shared_unit([run.timeline])
    charts = {
        "makespan": run_charts.comparison_chart(result.runs),
        "gantt": gantt_chart(track(run), colours, unit),
        **series_charts(run.timeline, unit, _SERIES_POINTS, packed=False),
        "workers": run_charts.workers_chart(run),
    }
    if len(run.timeline.copies.size):
        charts["transfers"] = run_charts.causes_chart(result.runs)
        charts["matrix"] = run_charts.matrix_chart(run)
    return _as_figures(charts | {"platform": platform_chart(topology(result, run))})


def calibration_figures(platform: Platform) -> dict[str, "Figure"]:
    """By name: `platform`, `links`, `speed-up`, `CODELET times` and `CODELET residuals`."""
    return _as_figures(calibration_charts(platform))


def _as_figures(charts: Mapping[str, Chart]) -> dict[str, "Figure"]:
    """A page has its titles in HTML; a figure on its own needs one inside."""
    from plotly.graph_objects import Figure

    made = {}
    for name, chart in charts.items():
        layout = chart.figure["layout"]
        text = plain(f"{chart.title}: {chart.note}" if chart.note else chart.title)
        titled = layout | {
            "title": {
                "text": text,
                "font": {"size": 14},
                "x": 0.01,
                "y": 1,
                "yanchor": "top",
                "pad": {"t": 10},
            },
            "margin": layout["margin"] | {"t": layout["margin"]["t"] + _TITLE_HEIGHT},
            "height": layout["height"] + _TITLE_HEIGHT,
            "template": "none",
        }
        made[name] = Figure(chart.figure["data"], titled)
    return made
