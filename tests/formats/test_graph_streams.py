"""Streams in graph files, by hand. A link moves 1 MB in 1 ms, and times are milliseconds."""

import pytest

import hetsim
from hetsim.analysis.checker import check_schedule
from hetsim.core.errors import InputError
from hetsim.formats.graphs import read_graph, write_graph
from hetsim.formats.totals import totals_of
from tests.small_cases import MS, machine, run_of


def graph_of(tmp_path, *steps, top=""):
    path = tmp_path / "graph.yaml"
    path.write_text(f"{top}\ntasks:\n" + "".join(f"  - {{{step}}}\n" for step in steps))
    return read_graph(path)


def ends(tmp_path, *steps, top=""):
    """They are the same once the graph has been written and read again."""
    graph = graph_of(tmp_path, *steps, top=top)
    write_graph(graph, tmp_path / "again.json")
    found = []
    for each in (graph, read_graph(tmp_path / "again.json")):
        timeline = run_of(each, machine(cpus=1, gpus=1)).timeline
        assert check_schedule(timeline, each) == []
        found.append((timeline.steps.end / MS).tolist())
    assert found[0] == found[1]
    return pytest.approx(found[0])


def kernel(milliseconds, stream, more="share: 0.25"):
    return f"time: {{gpu: {milliseconds} ms}}, stream: {stream}, {more}"


def test_an_event_orders_two_streams(tmp_path):
    upload = "memcpy: 3 MB, to: gpu, stream: copies, id: there"
    steps = upload, kernel(1, "a"), kernel(2, "a", "after: there"), kernel(1, "a")
    assert ends(tmp_path, *steps) == [3, 1, 5, 6]


def test_the_default_stream_takes_turns_with_blocking_streams(tmp_path):
    steps = kernel(4, "a"), kernel(2, "b"), kernel(1, "default"), kernel(1, "b"), kernel(1, "c")
    assert ends(tmp_path, *steps) == [4, 2, 5, 6, 6]
    assert ends(tmp_path, *steps, top="non_blocking: [a, c]") == [4, 2, 3, 4, 1]
    assert totals_of(graph_of(tmp_path, *steps)).critical_seconds == pytest.approx(6 * MS)


def test_shares_that_overfill_the_gpu(tmp_path):
    steps = [kernel(2, stream, "share: 0.5") for stream in "abc"]
    assert ends(tmp_path, *steps) == [3, 3, 3]


def test_threads_work_and_wait(tmp_path):
    steps = (
        "memset: true, time: 1 ms, stream: a, launch_time: 1 ms",
        "memcpy: 1 GB, from: gpu, time: 2 ms, staging: 1 ms, stream: a, delay: 1 ms, id: back",
        "sync: true, async: false, after: back, thread: reader",
        "sync: true, host_time: 2 ms, thread: reader",
        "sync: true, host_time: 2 ms",
    )
    assert ends(tmp_path, *steps) == [2, 6, 6, 8, 3]


@pytest.mark.parametrize(
    ("step", "top", "words"),
    [
        (kernel(1, "a", "share: 25"), "", "cannot fill 25 GPUs"),
        ("time: {gpu: 1 ms}, share: 0.5", "", "only tasks on a stream"),
        (kernel(1, "a", "host_time: 1 us, launch_time: 2 us"), "", "part of `host_time`"),
        (kernel(1, "a", "after: later"), "", "issued after it"),
        (kernel(1, "copies"), "non_blocking: copy", "Did you mean 'copies'"),
        ("memcpy: 1 MB", "", "where it goes"),
        ("memset: true", "", "a memset has a `time`"),
    ],
)
def test_mistakes_are_named(tmp_path, step, top, words):
    with pytest.raises(InputError, match=words) as caught:
        graph_of(tmp_path, step, "sync: true, id: later", top=top)
    assert caught.value.place.line == (1 if top else 3)


def test_a_program_that_is_its_own_schedule_pays_no_runtime(tmp_path):
    graph = graph_of(tmp_path, kernel(1, "a"), kernel(1, "a"), top="self_scheduled: true")
    assert hetsim.run({"platform": "h100", "workload": graph}).best.completion == 2 * MS


def test_an_empty_share_is_named(tmp_path):
    with pytest.raises(InputError, match="`share` is empty"):
        graph_of(tmp_path, kernel(1, "a", "share: null"))
