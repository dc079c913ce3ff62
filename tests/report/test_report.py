"""What the pages and figures hold, checked without a browser."""

import html
from dataclasses import replace

import numpy as np
import pytest

from hetsim.core.graph import TaskGraph
from hetsim.core.models import Measurement, Model, ModelSet
from hetsim.core.scenario import Scenario
from hetsim.formats.loading import load_scenario
from hetsim.report.blocks import Track
from hetsim.report.calibration.fits import curves_by_codelet, pairings
from hetsim.report.calibration.page import calibration_page
from hetsim.report.figures import figures
from hetsim.report.page import render_page
from hetsim.report.run.page import report_page
from hetsim.report.style import OTHER, PALETTE, codelet_colours
from hetsim.report.timeline.gantt import Packer
from hetsim.report.timeline.lanes import lay_out, merge
from hetsim.study.run import run_scenario
from tests.report.cases import machine, random_result, round_trip


def _words(page):
    return html.unescape(render_page(page).partition("<main>")[2].partition("</main>")[0])


def test_conclusions_are_plain_text_in_the_page():
    result = run_scenario(load_scenario("jacobi-copy-every-kernel"))
    words = _words(report_page(replace(result, warnings=("a model is extrapolated",))))
    assert result.best.findings
    for sentence in (*result.headline.sentences, result.best.findings[0].text):
        assert sentence in words
    assert "a model is extrapolated" in words


def test_an_estimate_is_marked():
    result = round_trip()
    assert 'class="tag">estimate' not in _words(report_page(result))
    timeline = result.best.timeline
    classes = tuple(replace(each, basis=("roofline", "roofline")) for each in timeline.classes)
    run = replace(result.best, timeline=replace(timeline, classes=classes))
    assert 'class="tag">estimate' in _words(report_page(replace(result, runs=(run,))))


def test_the_gantt_figure_of_a_round_trip():
    figure = figures(round_trip())["gantt"]
    lanes = figure.layout.yaxis.ticktext
    bars = {
        (lanes[lane], round(start), round(length))
        for trace in figure.select_traces({"type": "bar"})
        for lane, start, length in zip(trace.y, trace.base, trace.x, strict=True)
    }
    assert bars == {
        *(("cpu0", 0, 10), ("cpu0", 10, 2), ("cpu0", 40, 5), ("gpu0", 20, 10)),
        *(("host → gpu0", 10, 10), ("gpu0 → host", 30, 10)),
    }


def test_a_copy_shows_on_every_link_that_it_crosses():
    timeline = random_result(tasks=80, cpus=0, gpus=2).best.timeline
    lanes = lay_out(timeline)
    carried = {
        lane.name: set(lanes.bars.item[lanes.bars.lane == n]) for n, lane in enumerate(lanes.lanes)
    }
    copies = timeline.copies
    assert carried["host → plx0"] == set(np.flatnonzero(copies.source == 0))
    assert carried["plx0 → gpu1"] == set(np.flatnonzero(copies.destination == 2))


@pytest.mark.parametrize("seed", range(3))
def test_merging_keeps_each_workers_time_per_codelet(seed):
    timeline = random_result(tasks=200, cpus=2, gpus=1, seed=seed).best.timeline
    lanes = lay_out(timeline)
    merged = merge(lanes.bars, timeline.completion, slices=17)
    steps = timeline.steps
    for worker in range(3):
        for key, codelet in enumerate(lanes.codelets):
            own = [
                t
                for t in timeline.tasks
                if (steps.worker[t], timeline.codelet(t)) == (worker, codelet)
            ]
            bars = (merged.lane == worker) & (merged.key == key)
            assert bars.sum() <= 17
            drawn = (merged.end - merged.start)[bars].sum()
            assert drawn == pytest.approx((steps.end - steps.start)[own].sum(), abs=1e-5)


def test_the_chosen_run_keeps_its_detail_longest():
    tracks = [Track(run.timeline) for run in random_result(tasks=2000, cpus=2, gpus=1).runs]
    roomy = Packer()
    assert [track.limitation for track in roomy.add(tracks, {}).tracks] == ["", ""]
    assert len(roomy.blobs) == 5  # the runs share their program
    room = sum(map(len, roomy.blobs)) * 9 // 10
    tight = Packer(room)
    other, chosen = tight.add(tracks, {}, first=1).tracks
    assert (bool(other.limitation), chosen.limitation) == (True, "")
    assert sum(map(len, tight.blobs)) <= room


def test_the_longest_codelets_get_the_colours():
    graph = TaskGraph()
    for n in range(100):
        graph.add_task(f"c{n}", time={"cpu": n})
    result = run_scenario(Scenario(platform=machine(cpus=2, gpus=0), graph=graph))
    colours = codelet_colours([result.best.timeline])
    assert list(colours) == [f"c{99 - n}" for n in range(100)]
    assert [colours[f"c{n}"] for n in range(100)] == [*[OTHER] * 90, *PALETTE]


@pytest.mark.parametrize("times", [[], [0], [0, 0, 1e-3]])
def test_tiny_runs_without_a_gpu(times):
    graph = TaskGraph()
    for seconds in times:
        graph.add_task("t", time={"cpu": seconds})
    result = run_scenario(Scenario(platform=machine(cpus=1, gpus=0), graph=graph), what_if=True)
    assert "No copies were made" in _words(report_page(result))
    assert not {"flop_rate", "gpu_memory", "link_load", "matrix"} & set(figures(result))


def test_a_calibrations_residuals_and_speed_ups():
    def model(device, *seconds):
        rows = (Measurement(size=10**n, mean=mean) for n, mean in enumerate(seconds, start=3))
        return Model(codelet="k", device=device, history=tuple(rows))

    # Halfway from 1 s to 100 s on a logarithmic scale is 10 s, which is 25% above 8 s.
    models = ModelSet([model("cpu", 1, 8, 100), model("k40", 0.5, 1, 2)])
    curves = curves_by_codelet(models)
    errors = [error for curve in curves["k"] for _, error in curve.residuals]
    assert errors == pytest.approx([0.25, 0], abs=1e-9)
    assert [pair.speed_up for pair in pairings(curves, {"k40"})] == [2, 8, 50]
    platform = replace(machine(cpus=1, gpus=1), models=models)
    assert "25% at worst: k on cpu, at 10 kB" in _words(calibration_page(platform))
    links = next(each for each in calibration_page(platform).sections if each.title == "Links")
    assert links.blocks[0].figure["data"][0]["y"][-1] == pytest.approx(10)


def test_a_platform_without_models_or_links():
    assert "no performance models" in _words(calibration_page(machine(cpus=1, gpus=0)))
