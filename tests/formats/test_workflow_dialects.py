"""What the specifications and SimGrid's loaders say of DOT, DAX and WfFormat, rule by rule."""

import bz2
import gzip
import io
import json
import pickle
import zipfile
from random import Random

import numpy as np
import pytest

from hetsim.core.dependencies import predecessors
from hetsim.core.errors import HetsimWarning, InputError
from hetsim.core.graph import TaskGraph
from hetsim.formats.graphs import read_graph, write_graph
from hetsim.formats.totals import totals_of
from hetsim.formats.workflows.ancestry import latest_ancestors
from hetsim.formats.workflows.dot_syntax import parse_dot
from tests.formats.test_graph_formats import as_wfformat_14, as_wfformat_15, dax, edges, operands

pytestmark = pytest.mark.filterwarnings("error::hetsim.core.errors.HetsimWarning")


@pytest.fixture
def read(tmp_path):
    def read_content(content):
        (tmp_path / "graph").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_graph(tmp_path / "graph")

    return read_content


@pytest.mark.parametrize(
    ("body", "critical_path"),
    [
        ("root; a; b", 2),
        ("end; a; b", 2),
        ("root; end", 2),
        ("root; end; a -> b; c", 4),
        ("root -> a; b -> a; a -> end; a -> c", 5),
        ("a -> root; b", 2),  # the root of a reduction tree
        ("end -> a; b", 2),
        ('root; end; "after root"; "before end"', 3),
        ("implied_edges=false; root; end; a", 1),
    ],
)
def test_dot_root_comes_first_and_end_last(read, tmp_path, body, critical_path):
    before = totals_of(graph := read(f"digraph {{ node [size=1]; {body} }}"))
    assert (before.critical_flops, before.edges) == (critical_path, body.count("->"))
    for name in ("copy.dot", "copy.yaml"):
        write_graph(graph, tmp_path / name)
        assert totals_of(read_graph(tmp_path / name)) == before


def test_a_task_named_end_gains_no_edge_by_being_written_as_dot(tmp_path):
    graph = TaskGraph()
    for name in ("root", "middle", "end"):
        graph.add_task("work", time={"cpu": 1}, name=name)
    write_graph(graph, tmp_path / "graph.dot")
    assert totals_of(read_graph(tmp_path / "graph.dot")).critical_seconds == 1


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("subgraph s {a b} subgraph s {c} x -> subgraph s {}", "xa xb xc"),
        ("subgraph s {a} subgraph s {b} -> x", "ax bx"),
        (
            "subgraph s {subgraph t {a}} subgraph s {subgraph t {b} -> y} x -> subgraph s",
            "ay by xa xb xy",
        ),
        ("subgraph s {subgraph t {a}} x -> subgraph t {b}", "xb"),  # names are local
        ("{a} x -> {b}", "xb"),
        ("a -> b [key=1]; a -> b [key=1]; a -> b [key=2]", "ab ab"),
    ],
)
def test_a_subgraph_that_is_opened_again_keeps_its_nodes(body, expected):
    found = [tail + head for tail, head, *_ in parse_dot(f"digraph {{ {body} }}", "").edges]
    assert found == expected.split()


def test_a_subgraph_that_is_opened_again_keeps_its_defaults():
    body = (
        "node [size=1] subgraph s {node [size=2] a} b node [size=3] subgraph s {c} subgraph t {d}"
    )
    nodes = parse_dot(f"digraph {{ {body} }}", "").nodes
    assert [attributes["size"][0] for _, attributes in nodes.values()] == list("2123")


def test_a_repeated_edge_has_its_first_size(read):
    with pytest.warns(HetsimWarning, match="a->b"):
        graph = read("digraph { node [size=1] a -> b; a -> b [size=5]; a -> b [size=7] }")
    assert [datum.size for datum in graph.data] == [5]


@pytest.mark.parametrize(
    ("node", "words"), [("b [Size=1]", "no `size`.*b"), ("b [size=1 performer=3]", "performer")]
)
def test_dot_says_what_it_cannot_use(read, node, words):
    with pytest.warns(HetsimWarning, match=words):
        read(f"digraph {{ a [size=1] {node} }}")


@pytest.mark.parametrize(
    ("catalog", "inside"),
    [
        ("", '<uses name="f" link="input"><metadata key="size"> 7 </metadata></uses>'),
        (
            '<file name="f"><metadata key="size">7</metadata></file>',
            '<uses name="f" link="input"/>',
        ),
        (
            '<file name="f"><profile namespace="stat" key="size">7</profile></file>',
            '<stdin name="f"/>',
        ),
        ("", '<stdout name="f"/><uses name="f" link="output" size="7"/>'),
        ("", '<uses file="f" link="output" size="7"/><stderr file="f"/>'),
        (
            '<job id="b" runtime="1"><uses name="f" link="input" size="7"/></job>',
            '<stdin name="f"/>',
        ),
    ],
)
def test_dax_finds_a_size_wherever_it_is_given(read, catalog, inside):
    graph = read(f'<adag>{catalog}<job id="a" runtime="1">{inside}</job></adag>')
    assert [(datum.name, datum.size) for datum in graph.data] == [("f", 7)]
    assert all(step.data == (0,) for step in graph.steps)


@pytest.mark.parametrize(
    ("inside", "seconds"),
    [
        ("", 9),
        ('<metadata key="time">2</metadata>', 2),
        ('<profile namespace="pegasus" key="job.runtime">2</profile>', 2),
        ('<profile namespace="pegasus" key="RUNTIME">2</profile>', 2),
        ('<profile namespace="env" key="runtime">java</profile>', 9),
    ],
)
def test_a_dax_job_overrides_its_executables_run_time(read, inside, seconds):
    executable = '<executable name="x"><profile key="runtime">9</profile></executable>'
    (task,) = read(f'<adag>{executable}<job id="a" name="x">{inside}</job></adag>').tasks()
    assert task.kernel.time == {"cpu": seconds}


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ('<dax id="b" file="more.dax" runtime="1"/>', "sub-workflows.*b"),
        ('<parent ref="a"><child ref="a"/></parent>', "ignored.*<parent>"),
        ('<job id="b" runtime="1"><use file="f"/></job>', "<use> in <job>"),
        ('<job id="b" runtime="1"><uses file="f" size="1"/></job>', "no `link`"),
        ('<job id="b" runtime="1" cores="4"/>', "several cores"),
        ('<job id="b"><profile key="runtime">-1e-3</profile></job>', "negative run time"),
    ],
)
def test_dax_says_what_it_cannot_use(read, body, words):
    with pytest.warns(HetsimWarning, match=words):
        read(f'<adag version="3.9"><job id="a" runtime="1"/>{body}</adag>')


def test_a_file_that_a_later_job_updates_is_read_as_it_was(read):
    graph = read(dax(("a", ("input", "f", 1)), ("b",), ("c", ("inout", "f", 1)), parents="ab bc"))
    assert edges(graph) == {("a", "b"), ("b", "c")}
    assert [operands(graph, step) for step in graph.steps] == [["f"], [], ["f", "f from c"]]


def test_a_file_with_several_unrelated_writers_gets_a_warning(read):
    with pytest.warns(HetsimWarning, match="several writers"):
        read(dax(("a", ("output", "f", 1)), ("b", ("output", "f", 1)), ("c", ("input", "f", 1))))


@pytest.mark.parametrize("seed", range(20))
def test_latest_ancestors_agree_with_a_plain_search(seed, monkeypatch):
    rng = Random(seed)
    monkeypatch.setattr("hetsim.formats.workflows.ancestry._CANDIDATES_PER_PASS", rng.randint(1, 9))
    order = rng.sample(range(30), 30)
    parents, ancestors = [[] for _ in order], {}
    for at, job in enumerate(order):
        parents[job] = rng.sample(order[:at], min(at, rng.randint(0, 2)))
        ancestors[job] = set(parents[job]).union(*(ancestors[p] for p in parents[job]))
    candidates = {key: rng.sample(order, rng.randint(1, 6)) for key in "abcdef"}
    questions = [(job, key) for job in order for key in rng.sample("abcdef", 2)]
    assert latest_ancestors(order, parents, questions, candidates) == [
        max(ancestors[job].intersection(candidates[key]), key=order.index, default=None)
        for job, key in questions
    ]


TWO_JOBS = ({1: 2, 2: 3}, {1: [], 2: [1]}, [1, 2])


@pytest.mark.parametrize("version", ["1.6", 1.7, "1.10", "1.6.2"])
def test_a_later_minor_version_of_wfformat_is_read(read, version):
    document = json.loads(as_wfformat_15(*TWO_JOBS)) | {"schemaVersion": version, "metrics": {}}
    with pytest.warns(HetsimWarning, match=f"WfFormat {version}"):
        assert totals_of(read(json.dumps(document))).critical_seconds == 5


@pytest.mark.parametrize("version", ["1.3", "2.0", "new"])
def test_another_version_of_wfformat_is_refused(read, version):
    with pytest.raises(InputError, match=f"WfFormat {version}"):
        read(as_wfformat_15(*TWO_JOBS).replace("1.5", version))


def test_wfformat_14_tells_files_apart_by_their_paths_and_takes_ids_as_parents(read):
    document = json.loads(as_wfformat_14(*TWO_JOBS))
    first, second = document["workflow"]["tasks"]
    first |= {"id": "ID01", "priority": 2.4}
    second |= {"parents": ["ID01"]}
    second["files"][1] |= {"path": "elsewhere", "link": "INPUT"}
    graph = read(json.dumps(document))
    assert edges(graph) == {("1", "2")}
    assert [datum.name for datum in graph.data] == ["f1", "elsewhere/f1", "f2"]


@pytest.mark.parametrize(
    ("part", "entry", "words"),
    [
        ("files", {"id": "f1", "sizeInBytes": 5}, "two sizes"),
        ("runs", {"id": "3", "runtimeInSeconds": 5}, "not in `specification`"),
        ("run", {"runtimeInSeconds": -1}, "negative run time"),
        ("run", {"coreCount": 8}, "several cores"),
        ("file", {"sizeInBytes": -1}, "negative one"),
    ],
)
def test_wfformat_says_what_it_cannot_use(read, part, entry, words):
    document = json.loads(as_wfformat_15(*TWO_JOBS))
    workflow = document["workflow"]
    entries = (
        workflow["specification"]["files"] if "file" in part else workflow["execution"]["tasks"]
    )
    entries.append(entry) if part.endswith("s") else entries[0].update(entry)
    with pytest.warns(HetsimWarning, match=words):
        read(json.dumps(document))


def binary_files():
    array, archive = io.BytesIO(), io.BytesIO()
    np.save(array, np.arange(99))
    with zipfile.ZipFile(archive, "w") as zipped:
        zipped.writestr("graph.yaml", "tasks: []")
    return {
        "(NumPy)": array.getvalue(),
        "(ZIP)": archive.getvalue(),
        "(BZ2)": bz2.compress(b"tasks: []"),
        "(PNG)": gzip.compress(b"\x89PNG\r\n\x1a\n" + bytes(40)),
        "(PDF)": b"%PDF-1.4\n%\xe2\xe3\xcf\xd3\n",
        "(Python pickle)": pickle.dumps({"tasks": []}, protocol=4),
        "file, where": Random(0).randbytes(3000),
        "file, where a": bytes(500),
    }


@pytest.mark.parametrize(("words", "content"), binary_files().items(), ids=list(binary_files()))
def test_a_binary_file_is_named_as_such(read, words, content):
    with pytest.raises(InputError, match="this is a binary file") as caught:
        read(content)
    assert words in str(caught.value)


def test_text_in_another_encoding_is_not_called_binary(read):
    with pytest.raises(InputError, match="Save the file as UTF-8"):
        read("BMW: café".encode("latin-1"))
    assert read("tasks: [{codelet: é}]".encode("utf-16")).steps[0].kernel.codelet == "é"


@pytest.mark.parametrize(
    ("words", "content"),
    [
        ("list of data", "Handle: a0\nHomeNode: 0\nSize: 8\n\nHandle: b0\n"),
        ("list of data", "Handle,HomeNode,Size\na0,0,8\n"),
        ("MPI messages", "Src: 0\nDst: 1\nTag: 7\n"),
        ("Paje", "%EventDef PajeDefineContainerType 1\n% Alias string\n"),
        ("Pegasus 5", "x-pegasus:\n  apiLang: python\npegasus: '5.0'\njobs: []\n"),
    ],
)
def test_a_file_that_is_often_taken_for_a_graph_is_named(read, words, content):
    with pytest.raises(InputError, match=words):
        read(content)


def test_a_later_minor_version_of_hetsims_own_format_is_read(read):
    with pytest.warns(HetsimWarning, match="format 1.2"):
        assert len(read("format: 1.2\ntasks: [{codelet: a}]").steps) == 1


def test_a_dax_catalog_may_follow_the_jobs(read):
    job = '<job id="a" name="a" runtime="1"><uses name="f" link="input"/></job>'
    assert totals_of(read(f'<adag version="3.9">{job}<file name="f" size="7"/></adag>')).size == 7


def test_wfformat_15_may_list_no_files(read):
    document = json.loads(as_wfformat_15(*TWO_JOBS))
    del document["workflow"]["specification"]["files"]
    with pytest.warns(HetsimWarning, match="no size"):
        assert totals_of(read(json.dumps(document))).critical_seconds == 5


def test_a_transfer_in_simgrids_wfformat_is_data_between_two_tasks(read):
    tasks = [
        {"name": "a", "type": "compute", "runtimeInSeconds": 1},
        {"name": "message", "type": "transfer", "parents": ["a"], "writtenBytes": 5e8},
        {"name": "b", "type": "compute", "parents": ["message"], "runtimeInSeconds": 2},
    ]
    with pytest.warns(HetsimWarning, match="SimGrid"):
        graph = read(json.dumps({"schemaVersion": "1.4", "workflow": {"tasks": tasks}}))
    totals = totals_of(graph)
    assert (totals.tasks, totals.data, totals.size, totals.critical_seconds) == (2, 1, 5e8, 3)
    assert [task.data for task in graph.tasks()] == [(0,), (0,)]


@pytest.mark.parametrize(("first", "second"), [("reduces", "reads"), ("reads", "commutes")])
def test_two_large_groups_of_accesses_take_few_edges_to_order(read, tmp_path, first, second):
    task = "{{loop: 400, tasks: [{{{}: a, time: {{cpu: {} s}}}}]}}"
    late = "{sync: true, after: last}, {id: last, time: {cpu: 1 s}}"
    graph = read(
        f"data: {{a: 1 B}}\ntasks: [{task.format(first, 1)}, {task.format(second, 2)}, {late}]"
    )
    assert sum(map(len, predecessors(graph))) < 70 * 400
    totals = totals_of(graph)
    assert (totals.edges, totals.critical_seconds) == (400 * 400, 3)
    write_graph(graph, tmp_path / "graph.dot")
    assert totals_of(read_graph(tmp_path / "graph.dot")).critical_seconds == 3


@pytest.mark.parametrize("key", ["cores: 2", "host_time: 1 s", "node: 1", "device: cpu"])
def test_writing_dot_names_what_is_left_out(read, tmp_path, key):
    with pytest.warns(HetsimWarning, match=f"no place for this graph's `{key.split(':')[0]}`;"):
        write_graph(read(f"tasks: [{{codelet: a, {key}}}]"), tmp_path / "graph.dot")
