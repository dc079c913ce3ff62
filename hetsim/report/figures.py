"""The pages' charts as Plotly objects."""

from typing import TYPE_CHECKING

from hetsim.analysis.result import Result
from hetsim.report.blocks import Chart, Columns, Page
from hetsim.report.platform_graph import platform_chart
from hetsim.report.run import charts
from hetsim.report.run.page import topologies
from hetsim.report.style import Spec, codelet_colours
from hetsim.report.text import plain
from hetsim.report.timeline.gantt import shared_unit, track
from hetsim.report.timeline.gantt_figure import gantt_chart
from hetsim.report.timeline.series_charts import series_charts

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_SERIES_POINTS = 20_000
_TITLE_HEIGHT = 44


def figures(result: Result, scheduler: str | None = None) -> dict[str, "Figure"]:
    """The report's charts by name. Those about one run show `scheduler`, or else the fastest."""
    run = result.best if scheduler is None else result[scheduler]
    colours = codelet_colours(other.timeline for other in result.runs)
    unit = shared_unit([run.timeline])
    named = {
        "makespan": charts.completion_chart(result.runs, [*map(result.account_of, result.runs)]),
        "gantt": gantt_chart(track(run), colours, unit),
        **series_charts(run.timeline, unit, _SERIES_POINTS, packed=False),
        "workers": charts.workers_charts(run)[0],
    }
    if len(run.timeline.copies.size):
        named["transfers"] = charts.causes_chart(result.runs)
        named["matrix"] = charts.matrix_chart(run)
    nodes, machine = topologies(result, run)[0]
    named["platform"] = platform_chart(machine, nodes)
    return {name: _figure(chart) for name, chart in named.items()}


def page_figures(page: Page) -> dict[str, "Figure"]:
    """The charts that stand on a page or in its columns, by title."""
    blocks = [block for section in page.sections for block in section.blocks]
    blocks = [b for each in blocks for b in (each.blocks if isinstance(each, Columns) else [each])]
    return {block.title: _figure(block) for block in blocks if isinstance(block, Chart)}


def _figure(chart: Chart) -> "Figure":
    from plotly.graph_objects import Figure

    return Figure(chart.figure["data"], _titled(chart))


def _titled(chart: Chart) -> Spec:
    """A page has its titles in HTML, so a figure on its own needs one in its layout."""
    layout = chart.figure["layout"]
    text = plain(f"{chart.title}: {chart.note}" if chart.note else chart.title)
    top_left = {"x": 0.01, "y": 1, "yanchor": "top", "pad": {"t": 10}}
    titled: Spec = layout | {
        "title": {"text": text, "font": {"size": 14}, **top_left},
        "margin": layout["margin"] | {"t": layout["margin"]["t"] + _TITLE_HEIGHT},
        "height": layout["height"] + _TITLE_HEIGHT,
        "template": "none",
    }
    return titled
