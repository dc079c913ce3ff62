"""For benchmarks/growth.py: a graph of about n tasks for each feature, in its costliest shape."""

import json
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

# A graph file's text, and the keys that its scenario needs.
Case = tuple[str, dict[str, Any]]

_ANYWHERE = "time: {cpu: 2 ms, gpu: 1 ms}"
_ON_GPU = "time: {gpu: 1 ms}"
_TIGHT = {"use": {"gpus": 1, "gpu_memory": "20 MB"}}
_NETWORK = {"bandwidth": "12.5 GB/s", "latency": "2 us"}
_CLUSTER: dict[str, Any] = {"platform": {"extends": "h100", "nodes": 4, "network": _NETWORK}}


def _native(
    *steps: str, settings: dict[str, Any] | None = None, top: str = ""
) -> Callable[[int], Case]:
    """The steps may use N and HALF, the data a, b, c and d0 to dN, and TIME or GPU for a time."""

    def case(n: int) -> Case:
        many = any("d$" in step or "d*" in step for step in steps)
        data = "  d$i.x: {size: 1 MB, loop: {i: N + 1}}\n" if many else ""
        tasks = "".join(f"  - {step}\n" for step in steps)
        text = f"{top}\ndata:\n  a: 1 MB\n  b: 1 MB\n  c: 1 MB\n{data}tasks:\n{tasks}"
        text = text.replace("TIME", _ANYWHERE).replace("GPU", _ON_GPU)
        return text.replace("HALF", str(n // 2)).replace("N", str(n)), settings or {}

    return case


def _loop(*bodies: str, count: str = "N") -> str:
    steps = (body if body == "wait" else f"{{{body}}}" for body in bodies)
    return f"{{loop: {{i: {count}}}, tasks: [{', '.join(steps)}]}}"


def _groups(first: str, second: str) -> Callable[[int], Case]:
    return _native(*(_loop(f"{mode}: [a], TIME", count="HALF") for mode in (first, second)))


def _written_out(n: int, as_json: bool = False) -> Case:
    """Each task names the next one, so the file is in the reverse of the order of execution."""
    tasks = [{"id": f"t{i}", "after": [f"t{i + 1}"], "time": {"cpu": "1 ms"}} for i in range(n)]
    tasks[-1]["after"] = []
    if as_json:
        return json.dumps({"tasks": tasks}, indent=1), {}
    return "tasks:\n" + "".join(f"- {json.dumps(task)}\n" for task in tasks), {}


def _barrier(n: int) -> Case:
    names = ", ".join(f"t{i}" for i in range(n // 2))
    before, after = (_loop(f"{key}, TIME", count="HALF") for key in ("id: t$i", "after: [all]"))
    return _native(before, f"{{sync: true, id: all, after: [{names}]}}", after)(n)


def _wide_task(n: int) -> Case:
    names = ", ".join(f"d{i}.x" for i in range(n))
    return _native(_loop("writes: [d$i.x], TIME"), f"{{reads: [{names}], TIME}}")(n)


def _sizes(n: int) -> Case:
    data = "data:\n  d$i: {size: $(500000 + i) B, loop: {i: N}}\n".replace("N", str(n))
    task = _loop("codelet: potrf, reads: [d$i], writes: [d$i]", count=str(n))
    return f"{data}tasks: [{task}]\n", {}


def _dax(
    n: int,
    parents: Callable[[int, int], Iterable[int]],
    source: Callable[[int, int], int],
    log: bool = False,
) -> Case:
    """Job i writes a file, and reads that of job `source(i, n)`. All may append to one log too."""
    lines = ["<adag>"]
    for i in range(n):
        uses = [(f"f{i}", "output"), (f"f{source(i, n)}", "input")]
        uses += [("log", "inout")] if log and i % 2 else []
        lines.append(f'<job id="j{i}" name="work" runtime="{1 + i % 7}">')
        lines += [f'<uses file="{name}" link="{link}" size="9"/>' for name, link in uses]
        lines.append(f'</job><child ref="j{i}">')
        lines += [*(f'<parent ref="j{parent}"/>' for parent in parents(i, n)), "</child>"]
    return "\n".join([*lines, "</adag>"]), {}


def _chain(i: int, n: int) -> Iterable[int]:
    return [i - 1] if i else []


def _hourglass(i: int, n: int) -> Iterable[int]:
    return range(i) if i == n // 2 else [n // 2] if i > n // 2 else []


def _wfformat(n: int) -> Case:
    tasks = [
        {"name": "work", "id": f"t{i}", "parents": [f"t{i // 2}"] if i else []}
        | {"inputFiles": [f"f{i // 4}"] if i else [], "outputFiles": [f"f{i}"]}
        for i in range(n)
    ]
    files = [{"id": f"f{i}", "sizeInBytes": 1000 + i} for i in range(n)]
    runs = [{"id": f"t{i}", "runtimeInSeconds": 1 + i / n} for i in range(n)]
    workflow = {"specification": {"tasks": tasks, "files": files}, "execution": {"tasks": runs}}
    return json.dumps({"schemaVersion": "1.5", "workflow": workflow}, indent=1), {}


def _dot(statement: str, last: str, n: int) -> Case:
    body = "\n".join(statement.format(i=i, parent=i // 2 - 1) for i in range(n))
    return f'digraph {{\nnode [time_cpu="1 ms"]\n{body}\n{last}\n}}\n', {}


def _stg(n: int) -> Case:
    rows = [f"{i} {1 + i % 9} 1 {i // 2}" for i in range(1, n + 1)]
    leaves = [str(i) for i in range(n // 2 + 1, n + 1)]
    return "\n".join([str(n), "0 0 0", *rows, f"{n + 1} 0 {len(leaves)} {' '.join(leaves)}\n"]), {}


def _trace(n: int, kind: str) -> Case:
    """Tasks of 1 ms, one after another. The program waits for each, or submits them all at once."""
    records: list[dict[str, object]] = []
    for i in range(1, n + 1):
        mode = {"groups": "RWC" if 2 * i <= n else "R"}.get(kind, "RW")
        handle = "a" if kind in ("groups", "acquires") else f"{i:x}0"
        submitted = 2 * i if kind in ("waits", "acquires") else i / 1000
        task = {"Name": "work", "JobId": 3 * i, "SubmitOrder": 2 * i, "SubmitTime": submitted}
        task |= {"WorkerId": 0, "MemoryNode": 0, "StartTime": 2 * i, "EndTime": 2 * i + 1}
        task |= {"Handles": handle, "Modes": mode, "Sizes": 1000}
        records.append(task)
        if kind == "acquires":
            pre, post = (f"_starpu_data_acquire_{name}" for name in ("pre", "post"))
            for job, name, time in (
                (3 * i + 1, pre, 2 * i + 0.01),
                (3 * i + 2, post, 2 * i + 1.99),
            ):
                records.append(
                    {"Name": name, "JobId": job, "DependsOn": job - 1, "SubmitTime": time}
                )
        elif kind == "hints":
            hint = {"Control": "WontUse", "JobId": 3 * i + 1, "SubmitOrder": 2 * i + 1}
            records.append(hint | {"SubmitTime": submitted, "Handles": handle})
    return _recorded(records, {})


def _mpi_trace(n: int) -> Case:
    """Two ranks take turns, and each task reads what the other rank's last one sent."""
    records: list[dict[str, object]] = []
    for i in range(n):
        rank, first, start = i % 2, 10 * (i // 2 + 1), 2 * i + 2
        receive = {"JobId": f"{rank}_{first + 1}", "DependsOn": f"{rank}_{first}"}
        task = {"Name": "work", "JobId": f"{rank}_{first + 2}", "DependsOn": receive["JobId"]}
        task_fields = {"SubmitTime": 1 + i / 1e6, "StartTime": start, "EndTime": start + 1}
        operands = {"Handles": f"{i:x}1 {i:x}2", "Modes": "R W", "Sizes": "1000 1000"}
        send = {"JobId": f"{rank}_{first + 3}", "DependsOn": task["JobId"]}
        sent = {"JobId": f"{rank}_{first + 4}", "DependsOn": send["JobId"]}
        release = {"Name": "_starpu_data_acquire_cb_release"}
        jobs: list[dict[str, object]] = [
            {"JobId": f"{rank}_{first}"},
            {**release, **receive, "SubmitTime": start - 0.01},
            {**task, **task_fields, **operands, "WorkerId": 0, "MemoryNode": 0},
            {"Name": "_starpu_data_acquire_cb_pre", **send, "SubmitTime": 1 + i / 1e6},
            {**release, **sent, "SubmitTime": start + 1.99},
        ]
        records += [job | {"MPIRank": rank} for job in jobs]
    return _recorded(records, _CLUSTER | {"platform": _CLUSTER["platform"] | {"nodes": 2}})


def _recorded(records: list[dict[str, object]], settings: dict[str, Any]) -> Case:
    text = "\n".join("".join(f"{k}: {v}\n" for k, v in record.items()) for record in records)
    return text, settings | {"workload": {"trace": "graph", "durations": "trace"}}


def _owned(reads: str, n: int) -> Case:
    data = f"data:\n  d$i: {{size: 1 MB, owner: $(i % 4), loop: {{i: {n + 1}}}}}\n"
    task = _loop(f"reads: [{reads}], writes: [d$(i + 1)], {_ANYWHERE}", count=str(n))
    return f"{data}tasks: [{task}]\n", _CLUSTER


_UPDATE = "reads: [d$i.x], writes: [d$i.x]"
_ROTATE = "reads: [d$(i % 50).x], writes: [d$(i % 50).x]"
FEATURES: dict[str, Callable[[int], Case]] = {
    "independent tasks": _native(_loop(f"{_UPDATE}, TIME")),
    "a chain": _native(_loop("reads: [a], writes: [a], TIME")),
    "readers, then writers": _groups("reads", "writes"),
    "reductions, then readers": _groups("reduces", "reads"),
    "readers, then reductions": _groups("reads", "reduces"),
    "reductions, then commuting": _groups("reduces", "commutes"),
    "commuting, then readers": _groups("commutes", "reads"),
    "readers, then commuting": _groups("reads", "commutes"),
    "many reductions": _native(_loop("reduces: [d$(i / 4).x], TIME")),
    "commuting on two": _native(
        _loop(*(f"commutes: [{pair}], TIME" for pair in ("a, b", "b, c", "c, a")), count="N / 3")
    ),
    "commuting on one and its own": _native(_loop("commutes: [d$i.x, a], TIME")),
    "scratch": _native(_loop("scratch: [a], TIME")),
    "a wide task": _wide_task,
    "a barrier by ids": _barrier,
    "later ids, in YAML": _written_out,
    "later ids, in JSON": partial(_written_out, as_json=True),
    "priorities": _native(_loop(f"{_UPDATE}, priority: $(i * 7919 % N), TIME")),
    "a time for each task": _native(_loop("time: {cpu: $(i + 1) us, gpu: $(i + 1) ns}")),
    "a codelet for each task": _native(_loop("codelet: k$i, TIME")),
    "a size for each task": _sizes,
    "flops": _native(_loop("flops: $(i + 1) MFlop"), settings={"platform": "a100"}),
    "resizes": _native(_loop("reads: [a], writes: [a], resizes: {a: $(i + 1) B}, TIME")),
    "devices": _native(
        _loop("device: gpu0, TIME", count="HALF"), _loop("device: cpu, TIME", count="HALF")
    ),
    "blocking tasks": _native(_loop("blocking: true, async: false, reads: [a], GPU")),
    "waits": _native(_loop(f"{_UPDATE}, TIME", "wait")),
    "hints": _native(_loop(f"{_UPDATE}, GPU", "wont_use: [d$i.x]")),
    "eviction": _native(_loop(f"{_ROTATE}, GPU"), settings=_TIGHT),
    "eviction of many data": _native(_loop(f"{_UPDATE}, GPU"), settings=_TIGHT),
    "temporaries": _native(
        _loop("reads: [d$i.x], writes: [d$(i + 1).x], GPU"), settings=_TIGHT, top="temporary: true"
    ),
    "frees": _native(_loop("reads: [d$i.x], writes: [d$(i + 1).x], GPU", "free: [d$i.x]")),
    "explicit copies": _native(
        _loop(
            *("allocate: [d$i.x]", "upload: [d$i.x], async: true", f"{_UPDATE}, GPU"),
            *("download: [d$i.x]", "free: [d$i.x]"),
            count="HALF",
        )
    ),
    "regions": _native(_loop(f"region: r, copy: [d$i.x], tasks: [{{{_UPDATE}, GPU}}]")),
    "updates in a region": _native(
        f'{{region: r, copy: ["d*"], tasks: [{_loop(_UPDATE + ", GPU", "update_host: [d$i.x]")}]}}'
    ),
    "patterns by prefix": _native(
        _loop(f'region: r$i, copy: ["d$i.*"], tasks: [{{{_UPDATE}, GPU}}]')
    ),
    "patterns by suffix": _native(_loop(f"{_UPDATE}, GPU", 'wont_use: ["*d$i.x"]')),
    "patterns in the middle": _native(_loop(f"{_UPDATE}, GPU", 'wont_use: ["*d$i.*"]')),
    **{
        name: _native(_loop(f"{_ROTATE}, GPU"), settings=settings)
        for name, settings in {
            "copies at every kernel": {"data": "copy-every-kernel"},
            "unified memory": {"data": "unified"} | _TIGHT,
            "pageable memory": {"data": {"pinned": False}} | _TIGHT,
            "errors of estimates": {"estimate_error": 0.5},
            "noise": {"noise": 0.2},
            "a cluster without owners": _CLUSTER,
        }.items()
    },
    "owners, in a chain": partial(_owned, "d$i"),
    "owners, all reading one": partial(_owned, "d0"),
    "wide tasks": _native(_loop("cores: $(1 + i % 4), time: {cpu: 2 ms}")),
    "host time": _native(_loop("host_time: $(i % 9) ms, TIME")),
    "a thread for each task": _native(_loop("thread: t$i, host_time: 1 ms, TIME")),
    "threads and waits": _native(_loop("thread: t$i, TIME", "wait")),
    "a few streams": _native(_loop("stream: s$(i % 8), share: 0.3, GPU")),
    "a stream for each task": _native(_loop("stream: s$i, share: 0.3, time: {gpu: $(i + 1) us}")),
    "the default stream": _native(_loop("stream: s$i, GPU", "stream: default, GPU", count="HALF")),
    "plain copies": _native(_loop("memcpy: 1 MB, to: gpu0, stream: s$i", "stream: s$i, GPU")),
    "DAX, files of grandparents": partial(_dax, parents=_chain, source=lambda i, n: i - 2),
    "DAX, files from far back": partial(_dax, parents=_chain, source=lambda i, n: i // 2 - 1),
    "DAX, files across a barrier": partial(
        _dax, parents=_hourglass, source=lambda i, n: i - n // 2 - 1
    ),
    "DAX, no listed parents": partial(_dax, parents=lambda i, n: [], source=lambda i, n: i - 1),
    "DAX, one file for all": partial(_dax, parents=_chain, source=lambda i, n: i - 1, log=True),
    "WfFormat": _wfformat,
    "DOT": partial(_dot, "{parent} -> {i} [size=1000]", "root; end"),
    "DOT, a reopened subgraph": partial(_dot, "subgraph s {{ {i} }}", "first -> subgraph s {}"),
    "STG": _stg,
    **{
        f"StarPU, {kind}": partial(_trace, kind=kind)
        for kind in ("hints", "waits", "acquires", "groups")
    },
    "StarPU, messages": _mpi_trace,
}
