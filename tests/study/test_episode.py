"""A run whose decisions are taken by the caller."""

import gc
import random
import threading
import weakref

import pytest

import hetsim
from hetsim.analysis.checker import check_schedule
from hetsim.core.scenario import SchedulerChoice
from hetsim.study.simulate import simulate
from tests.analysis.test_wide_tasks import wide_scenario
from tests.generators import random_scenario
from tests.small_cases import MS, graph_of, machine, scenario_of

pytestmark = pytest.mark.filterwarnings("ignore::hetsim.HetsimWarning")
CHOLESKY = {"workload.tiles": 5, "use.cpu_workers": 3}


def play(episode, choose=lambda decision: decision.tasks[0]):
    while episode.decision is not None:
        episode.choose(choose(episode.decision))
    return episode.result.best


def at_random(decision, draw):
    return draw.choice(decision.tasks) if decision.must_choose or draw.random() < 0.7 else None


def start(graph, **devices):
    return hetsim.Episode(scenario_of(graph, machine(**devices)))


def cpu_tasks(*milliseconds):
    return graph_of({}, *[("k", "", "", {"cpu": time}) for time in milliseconds])


def diamond():
    return graph_of(
        {"a": 2, "b": 1, "c": 1},
        ("top", "", "a", {"cpu": 1, "gpu": 1}),
        ("left", "a", "b", {"cpu": 6, "gpu": 1}),
        ("right", "a", "c", {"cpu": 2}),
        ("bottom", "bc", "", {"gpu": 1}),
    )


@pytest.mark.parametrize(
    ("graph", "devices", "milliseconds"),
    [
        (cpu_tasks(3, 1, 1, 4), {"cpus": 2, "gpus": 0}, 6),
        (cpu_tasks(1, 1, 1, 1, 1), {"cpus": 2, "gpus": 0}, 3),
        # `top` and `left` run on the GPU. `a` comes down by 3 ms, and `c` goes up from 5 to 6.
        (diamond(), {"cpus": 1}, 7),
        # The GPU holds two tasks, so it takes the first two and the core gets the third.
        (graph_of({}, *[("k", "", "", {"cpu": n, "gpu": 1}) for n in (9, 7, 5)]), {"cpus": 1}, 5),
    ],
)
def test_the_oldest_task_first_is_eager(graph, devices, milliseconds):
    ours = play(start(graph, **devices)).timeline
    eager = simulate(scenario_of(graph, machine(**devices)), SchedulerChoice("eager"))
    assert ours.makespan == pytest.approx(milliseconds * MS)
    assert list(ours.steps.worker) == list(eager.steps.worker)
    assert list(ours.steps.start) == list(eager.steps.start)


def test_a_decision_waits_for_all_that_happens_at_its_instant():
    # One chain ends after 0.1 + 0.2 s and the other after 0.3 s, which differ as floats.
    graph = hetsim.TaskGraph()
    first = graph.add_task("k", time={"cpu": 0.1})
    long = graph.add_task("k", time={"cpu": 0.3})
    second = graph.add_task("k", time={"cpu": 0.2}, after=[first])
    graph.add_task("k", time={"cpu": 1}, after=[long], name="x")
    graph.add_task("k", time={"cpu": 1}, after=[second], name="y")
    seen = []
    play(start(graph, cpus=2, gpus=0), lambda decision: seen.append(decision) or decision.tasks[0])
    assert [decision.now for decision in seen] == pytest.approx([0, 0, 0.1, 0.3, 0.3])
    # The decisions are read after the run, and still show what they offered.
    offered = [[task.name for task in decision.tasks] for decision in seen]
    assert offered == [["k#0", "k#1"], ["k#1"], ["k#2"], ["x", "y"], ["y"]]


def test_a_worker_left_idle_is_asked_again_when_something_changes():
    graph = graph_of({}, *[("k", "", "", {"cpu": 50, "gpu": 1})] * 6)
    asked = []

    def only_the_gpu(decision):
        if decision.worker.is_gpu:
            return decision.tasks[-1]
        return asked.append(decision.now / MS)

    run = play(start(graph, cpus=1), only_the_gpu)
    assert run.makespan == pytest.approx(6 * MS)
    assert asked == pytest.approx([0, 1, 2, 3])


def test_leaving_everybody_idle_gets_a_second_chance_and_then_an_error():
    episode = start(cpu_tasks(1), cpus=1, gpus=0)
    episode.choose(None)
    assert episode.decision.must_choose
    assert play(episode).makespan == MS
    with pytest.raises(hetsim.HetsimError, match=r"deadlock.*no worker the ready k#0"):
        play(start(cpu_tasks(1), cpus=2, gpus=0), lambda decision: None)


def test_a_choice_that_was_not_offered_is_refused_and_changes_nothing():
    episode, other = start(diamond(), cpus=1), start(diamond(), cpus=1)
    top = episode.decision.tasks[0]
    for wrong in (top.successors[0], other.decision.tasks[0], 0, "top", [top]):
        with pytest.raises(hetsim.InputError, match=r"test_episode.py:\d+: .* was not offered"):
            episode.choose(wrong)
    with pytest.raises(hetsim.HetsimError, match="no result"):
        _ = episode.result
    episode.choose(top)
    for wrong in (top, top.successors[1]):  # one has run, and a GPU cannot run the other
        with pytest.raises(hetsim.InputError, match="was not offered to gpu0"):
            episode.choose(wrong)
    assert play(episode).makespan == pytest.approx(7 * MS)
    with pytest.raises(hetsim.InputError, match="has ended"):
        episode.choose(None)


def test_episodes_are_independent_and_need_no_thread():
    threads = threading.active_count()
    alone = play(hetsim.start("cholesky", CHOLESKY)).makespan
    episodes = [hetsim.start("cholesky", CHOLESKY) for _ in range(4)]
    assert threading.active_count() == threads
    episodes[3].choose(None)
    while episodes[0].decision is not None:
        for episode in episodes[:3]:
            episode.choose(episode.decision.tasks[0])
    assert [episode.result.best.makespan for episode in episodes[:3]] == [alone] * 3
    assert episodes[0].result.summary()["runs"][0]["scheduler"] == "episode"


def test_an_abandoned_episode_is_freed():
    episode = hetsim.start("cholesky", CHOLESKY)
    for _ in range(10):
        episode.choose(episode.decision.tasks[0])
    graph = weakref.ref(episode._scenario.graph)
    del episode
    gc.collect()
    assert graph() is None


@pytest.mark.parametrize("seed", range(20))
def test_any_choices_give_a_legal_schedule(seed):
    scenario, draw = random_scenario(seed), random.Random(seed)

    def anything(decision):
        assert all(t.state == "ready" and t.can_run_on(decision.worker) for t in decision.tasks)
        return at_random(decision, draw)

    timeline = play(hetsim.Episode(scenario), anything).timeline
    assert check_schedule(timeline, scenario.graph) == []


def test_overheads_do_not_rob_a_worker_of_the_task_that_it_released():
    graph = graph_of({"a": 1}, ("k", "", "a", {"cpu": 1}), ("k", "a", "", {"cpu": 9, "gpu": 1}))
    scenario = {"platform": "h100", "workload": graph, "schedulers": ["eager"]}
    for run in (play(hetsim.start(scenario)), hetsim.run(scenario).best):
        assert run.timeline.tasks_on() == {"cpu": 2, "gpu": 0}


@pytest.mark.parametrize("seed", range(8))
def test_any_choices_among_wide_tasks_give_a_legal_schedule(seed):
    scenario, draw = wide_scenario(seed), random.Random(seed)
    run = play(hetsim.Episode(scenario), lambda decision: at_random(decision, draw))
    assert check_schedule(run.timeline, scenario.graph) == []


def test_on_a_cluster_each_node_decides_over_its_own_tasks():
    workload = {"app": "cholesky", "tiles": 5, "tile": 1024, "grid": {"rows": 2, "columns": 2}}
    scenario = {"platform": "h100-cluster", "workload": workload, "use": {"cpu_workers": 1}}
    ranks, draw = set(), random.Random(0)

    def own(decision):
        assert {worker.rank for worker in decision.context.workers} == {decision.worker.rank}
        ranks.add(decision.worker.rank)
        return at_random(decision, draw)

    assert check_schedule(play(hetsim.start(scenario, {"platform.nodes": 4}), own).timeline) == []
    assert ranks == {0, 1, 2, 3}
