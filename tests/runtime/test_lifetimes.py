"""Values that are freed, or that nothing will read again. A link moves 1 MB in 1 ms."""

from dataclasses import replace

import pytest

from hetsim.analysis.checker import check_schedule
from hetsim.core.errors import HetsimWarning
from hetsim.core.program import Action, Directive
from hetsim.core.scenario import SchedulerChoice
from hetsim.study.simulate import simulate
from tests.generators import random_scenario
from tests.small_cases import MB, MS, graph_of, machine, run_of

pytestmark = pytest.mark.filterwarnings("error")


def layers(*, temporary=False, frees=False, count=6):
    """Each layer takes 10 ms to make its 100 MB from the one before."""
    graph = graph_of({f"x{n}": 100 for n in range(count)})
    graph.data[:] = [replace(d, temporary=temporary, initialized=False) for d in graph.data]
    graph.add_task("first", writes=["x0"], time={"gpu": 10 * MS})
    for n in range(1, count):
        graph.add_task("layer", reads=[f"x{n - 1}"], writes=[f"x{n}"], time={"gpu": 10 * MS})
        if frees:
            graph.append(Directive(Action.FREE, (n - 1,)))
    return graph


def outcome(graph, **runtime):
    run = run_of(graph, machine(memory=250 * MB), runtime=runtime)
    assert check_schedule(run.timeline, graph) == []
    return round(run.makespan / MS), run.summary()["bytes"]["d2h"] // MB


def test_results_are_written_back_to_make_room():
    assert outcome(layers()) == (60 + 4 * 100, 600)


def test_a_dead_temporary_is_dropped():
    assert outcome(layers(temporary=True)) == (60, 0)


def test_starpu_writes_a_dead_temporary_back_until_it_is_freed():
    assert outcome(layers(temporary=True), drop_dead_temporaries=False) == (460, 400)
    assert outcome(layers(temporary=True, frees=True), drop_dead_temporaries=False) == (60, 0)


def test_a_freed_result_never_goes_home():
    assert outcome(layers(frees=True)) == (60, 100)


def test_a_free_gives_up_the_buffer_at_once():
    timeline = run_of(layers(frees=True)).timeline
    assert timeline.allocations.size.cumsum().max() == 200 * MB


def test_a_temporary_that_is_read_again_is_saved():
    graph = layers(temporary=True, count=3)
    graph.add_task("skip", reads=["x0"], time={"gpu": 10 * MS}, after=[2])
    # x0 goes down to make room for x2, and comes up again.
    assert outcome(graph) == (40 + 100 + 100, 100)


def test_a_temporary_is_dead_until_it_is_overwritten():
    graph = layers(temporary=True, count=3)
    graph.add_task("again", reads=["x2"], writes=["x0"], time={"gpu": 10 * MS})
    assert outcome(graph) == (40, 0)


def test_a_free_before_a_read_is_ignored_with_a_warning():
    graph = layers(frees=True, count=2)
    graph.add_task("late", reads=["x0"], time={"gpu": 10 * MS})
    with pytest.warns(HetsimWarning, match="`free` is ignored for x0"):
        assert outcome(graph) == (30, 200)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(30))
def test_no_value_is_lost_where_all_data_are_temporary_and_some_are_freed(seed):
    scenario = random_scenario(seed)
    graph = scenario.graph
    graph.data[:] = [replace(datum, temporary=seed % 3 > 0) for datum in graph.data]
    unmanaged = [n for n, datum in enumerate(graph.data) if not datum.policy.manual]
    graph.append(Directive(Action.FREE, tuple(unmanaged[::2])))
    for name in ("dmda", "ws"):
        assert check_schedule(simulate(scenario, SchedulerChoice(name)), graph) == []
