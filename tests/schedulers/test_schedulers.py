"""Each dynamic policy's rule on a case small enough to follow, and users' own policies."""

from dataclasses import replace

import numpy as np
import pytest

import hetsim
from hetsim.core.platform import Link
from hetsim.core.scenario import SchedulerChoice
from hetsim.study.simulate import simulate
from tests.small_cases import MS, graph_of, machine, run_of, scenario_of

ONE_CORE = {"cpus": [{"name": "host", "kind": "core", "workers": 1}]}


def order(run):
    steps = run.timeline.steps
    return "".join(steps.name[step] for step in np.argsort(steps.start, kind="stable"))


def placement(timeline):
    return [timeline.workers[worker].name for worker in timeline.steps.worker]


def independent(priorities, time=None):
    graph = graph_of({})
    for name, priority in priorities.items():
        graph.add_task("k", time=time or {"cpu": MS}, priority=priority, name=name)
    return graph


@pytest.mark.parametrize(
    ("schedulers", "expected"),
    [("eager dm dmda dmdar", "abcd"), ("prio random ws lws dmdas dmdasd", "bdca")],
)
def test_priorities_and_age(schedulers, expected):
    graph = independent({"a": -1, "b": 5, "c": 2, "d": 5})
    for scheduler in schedulers.split():
        assert order(run_of(graph, machine(cpus=1, gpus=0), scheduler)) == expected, scheduler


def test_eager_skips_what_a_worker_cannot_run():
    graph = graph_of({}, *[("k", "", "", {device: 1}) for device in ("gpu",) * 4 + ("cpu",)])
    assert run_of(graph, machine(cpus=1)).timeline.steps.start[-1] == 0


def test_the_owner_takes_the_oldest_and_a_thief_the_newest():
    graph = graph_of({"x": 1}, ("root", "", "x", {"cpu": 1}), *[("k", "x", "", {"cpu": 1})] * 4)
    timeline = run_of(graph, machine(cpus=2, gpus=0), "ws").timeline
    assert placement(timeline) == ["cpu1", "cpu1", "cpu1", "cpu0", "cpu0"]
    assert list(timeline.steps.start / MS) == pytest.approx([0, 1, 2, 2, 1])


def test_lws_robs_its_own_socket_first():
    platform = machine(cpus=1, gpus=0)
    second = replace(platform.hosts[0], name="second", workers=2)
    link = Link(start="host", end="second", bandwidth=1e9)
    platform = replace(platform, hosts=(*platform.hosts, second), links=(link,))
    graph = graph_of({}, *[("k", "", "", {"cpu": time}) for time in (9, 1, 9, 1, 1, 1)])
    # Tasks are dealt from cpu1 on. When cpu2 runs out at 2 ms, its neighbour cpu1 still has
    # task 3 waiting, and cpu0 on the other socket has task 5.
    for scheduler, stolen_first in (("lws", 3), ("ws", 5)):
        starts = run_of(graph, platform, scheduler).timeline.steps.start
        assert starts[stolen_first] == pytest.approx(2 * MS)


def test_random_favours_gpus_by_starpus_weights():
    graph = independent(dict.fromkeys(map(str, range(2000)), 0), {"cpu": MS, "gpu": MS})
    share = run_of(graph, machine(cpus=8), "random").timeline.tasks_on()["cpu"] / 2000
    assert share == pytest.approx(4 / 17.33, abs=0.03)


@pytest.mark.parametrize(
    ("name", "options", "worker"),
    [
        ("dm", {}, "gpu0"),  # 1 ms against 15
        ("dmda", {"beta": 0}, "gpu0"),  # it would end at 11
        ("dmda", {}, "cpu0"),  # 11, and the 10 ms of the copy once more
        ("dmda", {"alpha": 3}, "gpu0"),  # 43 against 45
    ],
)
def test_dmda_weighs_the_end_against_the_transfer(name, options, worker):
    graph = graph_of({"a": 10}, ("k", "a", "", {"cpu": 15, "gpu": 1}))
    timeline = simulate(scenario_of(graph, machine(cpus=1)), SchedulerChoice(name, options))
    assert placement(timeline) == [worker]


def test_dmda_fills_the_gpu_until_a_cpu_would_end_sooner():
    graph = graph_of({}, *[("k", "", "", {"cpu": 3.5, "gpu": 1})] * 5)
    timeline = run_of(graph, machine(cpus=1), "dmda").timeline
    assert placement(timeline) == ["gpu0"] * 3 + ["cpu0", "gpu0"]


def test_dmdar_runs_first_what_needs_no_copy():
    graph = graph_of({"a": 10})
    graph.add_task("k", reads="a", time={"gpu": MS}, name="a")
    graph.add_task("k", time={"gpu": MS}, name="b")
    assert [order(run_of(graph, scheduler=name)) for name in ("dmda", "dmdar")] == ["ab", "ba"]


def test_dmdasd_lets_an_urgent_task_pass_the_backlog():
    graph = graph_of({}, *[("k", "", "", {"gpu": 10})] * 3)
    graph.add_task("urgent", time={"cpu": 5 * MS, "gpu": MS}, priority=1)
    chosen = [placement(run_of(graph, machine(cpus=1), s).timeline)[3] for s in ("dmdas", "dmdasd")]
    assert chosen == ["cpu0", "gpu0"]


def test_an_error_in_the_estimates_moves_decisions_but_not_durations():
    graph = graph_of({}, *[("k", "", "", {"cpu": 1})] * 40)
    run = run_of(graph, machine(cpus=4, gpus=0), "dmda", estimate_error=1.0)
    steps = run.timeline.steps
    assert steps.end - steps.start == pytest.approx(MS)
    assert run.makespan > 10.5 * MS


NEWEST_FIRST = """
import hetsim

class NewestFirst(hetsim.Scheduler):
    def __init__(self, context, end=-1):
        super().__init__(context)
        self.tasks, self.end = [], end

    def push(self, task):
        self.tasks.append(task)

    def pop(self, worker):
        return self.tasks.pop(self.end) if self.tasks else None
"""


def run_with(scheduler):
    graph = independent(dict.fromkeys("abc", 0))
    return hetsim.run({"platform": ONE_CORE, "workload": graph, "schedulers": [scheduler]}).best


def test_a_users_scheduler_by_file_class_and_entry_point(tmp_path, monkeypatch):
    (tmp_path / "my_policy.py").write_text(NEWEST_FIRST)
    info = tmp_path / "my_policy-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: my_policy\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[hetsim.schedulers]\nlifo = my_policy:NewestFirst\n")
    monkeypatch.syspath_prepend(tmp_path)
    namespace = {}
    exec(NEWEST_FIRST, namespace)
    for name in (f"{tmp_path}/my_policy.py:NewestFirst", "LIFO", namespace["NewestFirst"]):
        assert order(run_with(name)) == "cba"
        assert order(run_with({"name": name, "end": 0})) == "abc"


def test_a_scheduler_that_withholds_tasks_is_a_named_deadlock():
    class Hoarder(hetsim.Scheduler):
        def push(self, task):
            pass

        def pop(self, worker):
            return None

    with pytest.raises(hetsim.HetsimError, match=r"deadlock.*'hoarder'.* ready a, b, c"):
        run_with(Hoarder)


def test_a_scheduler_that_repeats_a_task_or_raises_is_named():
    class Stutter(hetsim.Scheduler):
        def push(self, task):
            self.task = task

        def pop(self, worker):
            return self.task

    class Broken(Stutter):
        def pop(self, worker):
            return 1 / 0

    with pytest.raises(hetsim.HetsimError, match="gave task 'c' to cpu0"):
        run_with(Stutter)
    with pytest.raises(hetsim.HetsimError, match=r"'broken' failed at .*\.py:\d+: ZeroDivision"):
        run_with(Broken)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"name": "dmda", "alhpa": 1}, "Did you mean 'alpha'"),
        ({"name": "dmda", "beta": -1}, "'beta' cannot be -1"),
        ({"name": "eager", "beta": 1}, "no option 'beta'"),
        ("dmad", "Did you mean 'dmda'"),
        (dict, "not a scheduler class"),
    ],
)
def test_bad_scheduler_entries(entry, message):
    with pytest.raises(hetsim.InputError, match=message):
        run_with(entry)
