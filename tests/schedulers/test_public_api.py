"""What a policy of the user's can see and ask for, and what it is told when it errs."""

import inspect
import re
import sys
from pathlib import Path

import pytest

import hetsim
from hetsim.analysis.checker import check_schedule
from hetsim.cli.main import main
from hetsim.core.scenario import SchedulerChoice
from hetsim.study.simulate import simulate
from tests.digests import digest, scenarios
from tests.generators import random_scenario
from tests.small_cases import MB, MS, graph_of, machine, scenario_of

pytestmark = pytest.mark.filterwarnings("ignore::hetsim.HetsimWarning")
ONE_AT_A_TIME = {"pipeline_depth": 1, "prefetch": False}


class Oldest(hetsim.Scheduler):
    def __init__(self, context):
        super().__init__(context)
        self.queue = hetsim.TaskQueue(by_priority=False)

    def push(self, task):
        self.queue.add(task)

    def pop(self, worker):
        return self.queue.take_oldest(worker)


def run(policy, graph, platform=None, **more):
    return simulate(scenario_of(graph, platform, **more), SchedulerChoice("mine", policy=policy))


def chain():
    return graph_of({"a": 2, "b": 1}, ("one", "a", "b", {"gpu": 3}), ("two", "b", "", {"gpu": 1}))


@pytest.mark.parametrize(
    ("name", "files"), [("dmdas", ["dmda.py"]), ("heft", ["planning.py", "static.py"])]
)
def test_a_copy_that_imports_only_hetsim_gives_the_same_timeline(name, files, tmp_path):
    folder = Path(__file__).parents[2] / "hetsim" / "schedulers"
    source = "\n".join((folder / file).read_text() for file in files)
    unneeded = r"from (__future__|mypy_extensions|hetsim\.schedulers\.planning) .*|@mypyc_attr.*"
    source = re.sub(unneeded, "", source).replace("from hetsim.scheduling ", "from hetsim ")
    assert "hetsim." not in source
    (tmp_path / "copied.py").write_text("from __future__ import annotations\n" + source)
    copy = SchedulerChoice(f"{tmp_path}/copied.py:{name.title()}")
    for scenario in scenarios(6):
        assert digest(simulate(scenario, copy)) == digest(simulate(scenario, SchedulerChoice(name)))


def test_a_task_shows_its_neighbours_and_operands_and_a_worker_what_it_runs():
    seen = {}

    class Watcher(Oldest):
        def __init__(self, context):
            super().__init__(context)
            self.one, self.two = context.tasks()
            assert (self.one.successors, self.two.predecessors) == ([self.two], [self.one])
            assert context.predicted_copy(2 * MB, 0, 1) == pytest.approx(2 * MS)
            for milliseconds in (1, 3, 5.5):
                context.wake_at(milliseconds * MS)

        def woken(self):
            context, gpu = self.context, self.workers[0]
            seen[round(context.now / MS, 6)] = (
                [self.one.state, self.two.state],
                (gpu.running and gpu.running.codelet, [task.codelet for task in gpu.tasks]),
                round(context.predicted_free(gpu) / MS, 6),
                [(each.name, each.size, each.mode, each.valid_on) for each in self.one.operands],
                context.memories()[gpu.node][3:5],
            )

    run(Watcher, chain(), machine(memory=10 * MB))
    waiting, used = ["taken", "waiting"], (10 * MB, 3 * MB)
    before = [("a", 2 * MB, "read", (0,)), ("b", MB, "write", (0,))]
    after = [("a", 2 * MB, "read", (0, 1)), ("b", MB, "write", (1,))]
    assert seen == {
        1: (waiting, (None, ["one"]), 4, before, used),
        3: (waiting, ("one", ["one"]), 5, after, used),
        5.5: (["ended", "taken"], ("two", ["two"]), 6, after, used),
    }


def test_no_public_member_leads_to_a_true_duration():
    numbers, visited = set(), {}

    def crawl(value):
        if isinstance(value, float):
            numbers.add(value)
        elif isinstance(value, list | tuple):
            list(map(crawl, value))
        elif type(value).__module__.startswith("hetsim") and id(value) not in visited:
            visited[id(value)] = value
            crawl([getattr(value, name) for name in dir(value) if not name.startswith("_")])

    class Spy(Oldest):
        def task_started(self, task, worker):
            visited.clear()
            crawl([self, task, self.context.steps(), task.predicted_time(worker)])

    run(Spy, chain(), estimate_error=0.5)
    assert len(numbers) >= 3 and not numbers & {3 * MS, MS}


class Batching(Oldest):
    """Hands tasks out only every 10 ms, and never stops asking to be woken."""

    def __init__(self, context):
        super().__init__(context)
        self.open_at = None
        context.wake_at(10 * MS)

    def woken(self):
        self.open_at = self.context.now
        self.context.wake_at(self.open_at + 10 * MS)
        super().woken()

    def pop(self, worker):
        return super().pop(worker) if self.context.now == self.open_at else None


def test_a_policy_is_woken_on_time_until_the_program_ends():
    timeline = run(Batching, chain())
    assert list(timeline.steps.taken / MS) == pytest.approx([10, 20])
    assert timeline.makespan == pytest.approx(21 * MS)


def cycling_reads():
    return graph_of(dict.fromkeys("abc", 1), *[("k", name, "", {"gpu": 1}) for name in "abc" * 3])


def test_a_policy_chooses_what_to_evict():
    offers = []

    class MostRecent(Oldest):
        def choose_eviction(self, memory, buffers):
            offers.append((memory.name, "".join(buffer.name for buffer in buffers)))
            return buffers[-1]

    class Default(Oldest):
        def choose_eviction(self, memory, buffers):
            return None

    def uploads(policy):
        timeline = run(policy, cycling_reads(), machine(memory=2 * MB), runtime=ONE_AT_A_TIME)
        return "".join("abc"[datum] for datum in timeline.copies.datum)

    assert uploads(Oldest) == uploads(Default) == "abc" * 3
    assert uploads(MostRecent) == "abcbac"
    assert offers == [("gpu0", held) for held in ("ab", "ca", "bc", "ab")]


@pytest.mark.parametrize("seed", range(15))
def test_any_evictions_give_a_legal_schedule(seed):
    class Whimsical(Oldest):
        def push(self, task):
            super().push(task)
            able = [worker for worker in self.workers if task.can_run_on(worker)]
            self.context.prefetch(task, self.context.random.choice(able))

        def choose_eviction(self, memory, buffers):
            return self.context.random.choice(buffers)

    scenario = random_scenario(seed)
    timeline = simulate(scenario, SchedulerChoice("mine", policy=Whimsical))
    assert check_schedule(timeline, scenario.graph) == []


class Early(Oldest):
    def pop(self, worker):  # here
        return self.context.tasks()[-1]


class Twice(Oldest):
    def pop(self, worker):  # here
        return self.context.tasks()[0]


class Number(Oldest):
    def pop(self, worker):  # here
        return 0


class Hoarding(Oldest):
    def pop(self, worker):  # here
        return None


class Raising(Oldest):
    def push(self, task):
        self.context.random.choice([])  # here


class Exiting(Oldest):
    def task_ended(self, task, worker):
        sys.exit(0)  # here


class Refusing(Oldest):
    def pop(self, worker):
        raise hetsim.InputError("no")  # here


class Undecided(Oldest):
    @classmethod
    def picks_implementation(cls):
        sys.exit()  # here


class Orphan(Oldest):
    def __init__(self, context):  # here
        self.queue = hetsim.TaskQueue(by_priority=False)


class Unfinished(hetsim.Scheduler):
    def push(self, task):  # here
        pass


class Misdeclared(Oldest):
    def task_ended(self, task):  # here
        pass


class Evicting(Oldest):
    def choose_eviction(self, memory, buffers):  # here
        return "a"


class Restless(Hoarding):
    def push(self, task):
        self.context.wake_at(0)

    def woken(self):  # here
        self.context.wake_at(self.context.now + 1)


class Timeless(Oldest):
    def push(self, task):
        self.context.wake_at(float("nan"))  # here


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (Early, "gave task 'k#9' to gpu0, but that is not ready"),
        (Twice, "gave task 'k#0' to gpu0, but that has been given to a worker already"),
        (Number, "not a task|expected; got int"),
        (Hoarding, "deadlock"),
        (Raising, "IndexError"),
        (Exiting, r"it called sys.exit\(0\)"),
        (Refusing, "no$"),
        (Undecided, r"it called sys.exit\(\)"),
        (Orphan, r"must call super\(\).__init__"),
        (Unfinished, "does not define pop"),
        (Misdeclared, "takes 2 positional arguments"),
        (Evicting, "evict 'a' from gpu0, which was not offered"),
        (Restless, "woken 100,000 times"),
        (Timeless, "cannot be woken at nan"),
    ],
)
def test_a_policy_that_errs_is_named_with_its_line(policy, message):
    lines, first = inspect.getsourcelines(policy)
    line = first + next(n for n, text in enumerate(lines) if text.endswith("# here\n"))
    graph = cycling_reads()
    graph.add_task("k", time={"gpu": MS}, after=[8])
    where = f"scheduler 'mine' failed at {re.escape(__file__)}:{line}: "
    with pytest.raises(hetsim.HetsimError, match=f"{where}.*({message})"):
        run(policy, graph, machine(memory=2 * MB))


@pytest.mark.parametrize(
    ("body", "status"),
    [("    def push(self, task):\n        sys.exit(0)\n", 1), ("    pass\nsys.exit(0)\n", 2)],
)
def test_the_command_fails_when_a_policy_exits(body, status, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(f"import sys, hetsim\nclass Mine(hetsim.Scheduler):\n{body}")
    changes = ["--set", "workload.tiles=2", "--set", "schedulers=mine.py:Mine"]
    assert main(["run", "cholesky", *changes, "--no-report"]) == status
    assert re.search(r"mine.py:Mine' .* at \S*mine.py:4", capsys.readouterr().err)
