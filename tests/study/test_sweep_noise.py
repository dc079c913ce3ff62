"""Who wins a sweep whose runs are noisy, through the simulator itself."""

import json
from dataclasses import replace

import pytest

import hetsim
from hetsim.cli.main import main

NOISY = """
platform: h100x4-pcie
workload: {app: cholesky, tiles: 6, tile: 2048}
schedulers: [dmda, dmdas, dmdar]
use: {cpu_workers: 0}
noise: true
estimate_error: 0.5
sweep:
  use.gpus: [3, 4, 5]
  use.gpu_memory: [32 MiB, 2 GiB]
  link_speed: [0.5, 1]
  seed: 0..4
"""
TRIALS, SEEDS = 10, 5


def test_a_winner_inside_the_noise_is_not_named_alone(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "s.yaml").write_text(NOISY)
    assert main(["sweep", "s.yaml", "--jobs", "1", "--json"]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert {best["use.gpus"] for best in summary["best"]} == {3, 4}
    assert {best["link_speed"] for best in summary["best"]} == {1}
    assert len(summary["failed"]) == 120
    page = (tmp_path / "s-sweep.html").read_text(encoding="utf-8")
    for words in ("No single best", "too little memory for task", "5 GPUs are asked for"):
        assert words in page

    assert main(["sweep", "s.yaml", "--jobs", "1", "--no-report"]) == 0
    assert "The best 10 of 12 configurations" in capsys.readouterr().out
    assert not (tmp_path / "s-sweep.html").exists()


def _trials(tasks, vary):
    """The best of each of ten sweeps of five seeds, cut from one sweep of fifty."""
    graph = hetsim.TaskGraph("pair")
    for times in tasks:
        graph.add_task("work", time=times)
    scenario = {"platform": {"cpus": [{"name": "host", "workers": 2}]}, "noise": 0.02}
    axes = {"seed": range(TRIALS * SEEDS), "schedulers": ["eager"]} | vary
    whole = hetsim.sweep(scenario | {"workload": graph}, vary=axes, jobs=1)
    seeds, *others = whole.dimensions
    size = len(whole.outcomes) // TRIALS
    for n in range(TRIALS):
        own = replace(seeds, values=seeds.values[n * SEEDS : (n + 1) * SEEDS])
        outcomes = whole.outcomes[n * size : (n + 1) * size]
        yield replace(whole, dimensions=(own, *others), outcomes=outcomes).summary()["best"]


@pytest.mark.filterwarnings("ignore")
def test_equal_configurations_share_the_lead_and_a_tenth_faster_wins():
    tasks = [{"cpu": 1}] * 4
    equals = list(_trials(tasks, {"schedulers": ["eager", "ws"]}))
    assert sum(len(best) == 1 for best in equals) <= 1
    unequal = list(_trials(tasks[:1], {"speedups.work": [1, 1.1]}))
    assert sum([each["speedups.work"] for each in best] == [1.1] for best in unequal) >= 9
