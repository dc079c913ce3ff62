"""Ranges, against machines that really are faster and slower, and against hand calculations."""

import json
import math
from dataclasses import asdict, fields, replace
from random import Random

import numpy as np
import pytest

import hetsim
from hetsim.core.assumptions import Spreads
from hetsim.core.models import ModelSet
from hetsim.core.parameters import RuntimeChoice
from hetsim.core.ranges import END_OF_RANGE, Range, packed, unpacked, with_ends
from hetsim.loading.scenario import load_scenario
from hetsim.study.run import run_scenario
from tests.small_cases import graph_of, scenario_of

pytestmark = pytest.mark.filterwarnings("ignore::hetsim.core.errors.HetsimWarning")
ON_GPU = {"workload.tiles": 5, "use.cpu_workers": 0, "schedulers": ["dmda"]}


def only(**spreads):
    names = dict.fromkeys((each.name for each in fields(Spreads)), 0) | spreads
    return {f"assumptions.{name}": value for name, value in names.items()}


def test_stated_times_on_a_stated_platform_have_none():
    result = run_scenario(scenario_of(graph_of({"a": 1}, ("k", "a", "", {"gpu": 1}))), what_if=True)
    assert result.what_ifs and "estimate_s" not in str(result.summary())


def test_they_repeat_exactly_and_can_be_left_out():
    first, second = (hetsim.run("cholesky", ON_GPU, what_if=True) for _ in range(2))
    assert first.summary() == second.summary()
    assert all(each.estimate.low < each.completion < each.estimate.high for each in first.what_ifs)
    plain = hetsim.run("cholesky", ON_GPU, what_if=True, ranges=False)
    assert "estimate_s" not in str(plain.summary())
    assert plain.best.completion == first.best.completion


@pytest.mark.parametrize("tile", [256, 1024, 2048])
def test_the_ends_are_near_those_of_a_gpu_that_really_is_so_much_faster_or_slower(tile):
    keys = ON_GPU | {"workload.tile": tile}
    estimate = hetsim.run("cholesky", keys | only(gpu_drift=0.1)).best.estimate
    for end, sign in ((estimate.low, 1), (estimate.high, -1)):
        speed = math.exp(sign * END_OF_RANGE * 0.1)

        def throttle(env, machine, speed=speed):
            machine.set_speed("gpu0", speed)
            yield env.timeout(0)

        real = hetsim.run("cholesky", keys, processes=[throttle], ranges=False).best.completion
        assert end == pytest.approx(real, rel=0.05)


@pytest.mark.parametrize(("app", "tile"), [("cholesky", 512), ("lu", 1024), ("gemm", 256)])
def test_the_upper_end_is_near_that_of_a_host_that_really_is_so_much_slower(app, tile):
    keys = ON_GPU | {"workload": {"app": app, "tiles": 7, "tile": tile}} | only(host_spread=0.2)
    del keys["workload.tiles"]
    scenario, slower = load_scenario("cholesky", keys), math.exp(END_OF_RANGE * 0.2)
    stated = asdict(scenario.parameters())
    overheads = {name: slower * stated[name] for name in stated if name.endswith("_overhead")}
    models = ModelSet(
        replace(each, history=tuple(replace(r, launch=slower * r.launch) for r in each.history))
        for each in scenario.platform.models
    )
    runtime = RuntimeChoice("hetsim", overheads)
    slow = replace(scenario, platform=replace(scenario.platform, models=models, runtime=runtime))
    real = run_scenario(slow, ranges=False).best.completion
    assert run_scenario(scenario).best.estimate.high == pytest.approx(real, rel=0.06)


@pytest.mark.parametrize("unsteadiness", [0.02, 0.2])
def test_a_calibrated_hosts_range_is_as_wide_as_it_was_unsteady(folder, unsteadiness):
    """Ten launches of a second each are all of this run."""
    platform = {
        "cpus": [{"name": "host", "kind": "cpu", "workers": 0, "memory": "1 GiB"}],
        "gpus": [{"name": "gpu0", "kind": "h100"}],
        "runtime": {"launch_overhead": "1 s"},
        "overheads_build": "any",
        "unsteadiness": unsteadiness,
    }
    (folder.path / "p.yaml").write_text(json.dumps(platform))
    (folder.path / "g.yaml").write_text(
        json.dumps({"tasks": [{"codelet": "k", "time": {"gpu": "1 us"}}] * 10})
    )
    scenario = {"platform": "p.yaml", "workload": {"trace": "g.yaml"}, "schedulers": ["eager"]}
    keys = only(drift_factor=1, drift_skew=0.5)
    estimate = hetsim.run(scenario, keys).best.estimate
    swing = math.exp(END_OF_RANGE * unsteadiness)
    assert (estimate.low, estimate.high) == pytest.approx((10 / swing**0.5, 10 * swing), rel=0.01)
    with pytest.raises(hetsim.InputError, match="is a share, so it cannot be 17"):
        hetsim.run(scenario, keys | {"platform.unsteadiness": 17})


def test_a_saving_is_surer_than_the_two_times_that_it_lies_between():
    result = hetsim.run(
        "cholesky", ON_GPU | {"workload.tile": 2048} | only(gpu_drift=0.1), what_if=True
    )
    run, best = result.best.estimate, next(w for w in result.what_ifs if w.kind == "codelet")
    assert 0 < best.saving.low < best.saved < best.saving.high
    assert best.saving.high - best.saving.low < (run.high - run.low) / 2


def test_a_schedule_that_waits_for_a_few_slow_tasks_is_less_sure():
    keys = {"workload.tiles": 5, "schedulers": ["eager", "dmda"]}
    eager, dmda = (
        run.estimate
        for run in hetsim.run("cholesky", keys | only(luck_spread=0.2, gpu_drift=0.001)).runs
    )
    assert eager.high / eager.low > 1.15 and dmda.high / dmda.low < 1.05
    assert eager.widened_by == "the schedule's own chaos"


def test_what_widens_it_comes_with_its_command():
    estimate = hetsim.run("cholesky", ON_GPU | {"workload.tile": 256}).best.estimate
    assert (estimate.widened_by, estimate.remedy) == ("how hosts differ", "hetsim calibrate")


@pytest.mark.parametrize(
    ("figure", "low", "high", "text"),
    [
        (0.16634, 0.1553, 0.1791, "166 ms (155 to 179 ms)"),
        (0.16634, 0.0912, 0.3141, "170 ms (91 to 310 ms)"),
        (0.16634, 0.1659, 0.1668, "166.3 ms (165.9 to 166.8 ms)"),
    ],
)
def test_no_more_digits_are_shown_than_it_supports(figure, low, high, text):
    assert with_ends(figure, Range(low, high)) == text


def test_draws_survive_a_sweeps_table():
    random = Random(0)
    estimate = Range.of([random.lognormvariate(0, 0.2) for _ in range(200)])
    back = unpacked(packed(estimate), estimate.low, estimate.high)
    assert np.abs(np.log(back / estimate.draws)).max() < 0.004


def test_a_sweep_tells_apart_what_shares_its_doubts_and_not_what_does_not():
    keys = ON_GPU | {"workload.tile": 256}
    slower = hetsim.sweep("cholesky", keys, vary={"speedups.gemm": [1, 0.01]}, jobs=1)
    assert len(slower.best) == 1
    prices = {"platform,platform.price_per_hour": [["h100", 2], ["h200", 2]]}
    machines = hetsim.sweep("cholesky", keys, vary=prices, jobs=1, deadline=1)
    assert len(machines.best) == 2 and len(machines.summary()["as_cheap"]) == 1


@pytest.mark.parametrize("change", [{}, {"data.pinned": True}, {"workload.host_speed": 2}])
def test_a_headline_says_if_its_range_is_of_a_changed_program(change):
    first, *others = hetsim.run("resnet-profile", change).headline.sentences
    assert first.startswith("With this change, ") == bool(change) and " to " in first
    assert len(others) <= 2
