"""The PyTorch profiler's JSON (Kineto), from 2021 on, for CUDA and ROCm."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cache
from itertools import compress, islice
from operator import attrgetter
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from hetsim.core.errors import InputError, Place, warn
from hetsim.core.gpu_table import identify
from hetsim.core.privacy import shareable
from hetsim.core.step_kinds import HostMemory, Kind, SpanKind
from hetsim.core.table import joined, table
from hetsim.core.trace import (
    ACTIVITY,
    CALL,
    HOST,
    INTERVAL,
    SPAN,
    Measured,
    RecordedGpu,
    Site,
    Trace,
)
from hetsim.formats.profiles import distributed, rocm
from hetsim.formats.profiles.assembly import Draft, Numbering, Tables, assemble
from hetsim.formats.profiles.chrome_trace import Arguments, Event, Measurements, Piece, pieces
from hetsim.formats.profiles.detection import natural_key, rank_in_name
from hetsim.formats.profiles.graph_edges import FIRST_ARROW, Tip, number_nodes

_HOW_TO_RECORD = (
    "Record with torch.profiler.profile(activities=[ProfilerActivity.CPU, ProfilerActivity.CUDA]), "
    "around code that runs on the GPU, and save it with export_chrome_trace. "
    "JSON traces of other tools are not read."
)
# The categories with a capital letter are those of 2021.
_CALLS = frozenset({"cuda_runtime", "cuda_driver", "Runtime"})
_ACTIVITIES = {
    **dict.fromkeys(("kernel", "Kernel"), Kind.KERNEL),
    **dict.fromkeys(("gpu_memset", "Memset"), Kind.MEMSET),
    **dict.fromkeys(("gpu_memcpy", "Memcpy"), Kind.COPY),
}
_SPANS = {
    **dict.fromkeys(("cpu_op", "Operator"), SpanKind.OPERATOR),
    "user_annotation": SpanKind.RANGE,
    "python_function": SpanKind.FRAME,
}
_OTHER_NODES = ("graph_event_node", "graph_host_node")  # of a CUDA graph
_TABLES = {
    "calls": CALL,
    "activities": ACTIVITY,
    "spans": SPAN,
    "overheads": INTERVAL,
    "other_nodes": ACTIVITY,
}
_MODULE = "nn.Module: "
_FRAME = re.compile(r"(?P<file>.+)\((?P<line>\d{1,9})\): (?P<function>.*)", re.DOTALL)
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_TIMED = frozenset({*_CALLS, *_ACTIVITIES, "user_annotation"})
_DIRECTION = re.compile(r"([HDAP])to([HDAP])|(Host|Device)To(Host|Device)")
# An unescaped Windows path such as torch\nn\functional.py is valid JSON for something else.
_AS_BACKSLASHES = str.maketrans({"\b": r"\b", "\f": r"\f", "\n": r"\n", "\r": r"\r", "\t": r"\t"})
_DIRECTIONS = {"9": "HtoH"}  # CUPTI's number for the one that PyTorch does not name
_NO_ARGUMENTS = Arguments()
_ARGUMENTS = attrgetter("args")
_INPUT_TEXTS = [attrgetter(key) for key in ("dimensions", "types", "strides", "values")]
_ACTIVITY_COLUMNS = (
    *("kind", "name", "stream", "source", "device", "size", "memory"),
    *("blocks", "threads", "registers", "shared_memory", "stated"),
)
_MICROSECOND = 1e-6
_CUDA = 1  # among PyTorch's types of device; ROCm has it too


class _SeveralProcessesError(Exception):
    """The argument says whether their ids have labels."""


def read_pytorch(path: Path) -> list[Trace]:
    """A trace for each rank. There are several where a tool has merged the ranks' files."""
    try:
        try:
            return _read_ranks(path, None)
        except _SeveralProcessesError as several:
            if several.args[0]:
                return _read_ranks(path, distributed.label_of)
        events = (event for piece in pieces(path) for event in piece.trace_events)
        owners = distributed.owners_of_lanes(events, _CALLS, _ACTIVITIES, path)
        return _read_ranks(path, lambda process: owners.get(process, process))
    except (TypeError, ValueError, OverflowError) as error:
        problem = f"this profile is damaged: an event holds a value of the wrong kind ({error})"
        raise InputError(problem, Place(str(path)), "Export it again.") from None


def _read_ranks(path: Path, owner_of: Callable[[Hashable], Hashable] | None) -> list[Trace]:
    """`owner_of` gives the rank of a `pid`, by any name. Without it, there must be only one."""
    readers: dict[Hashable, _Reader] = defaultdict(
        lambda: _Reader(Draft(str(path), "PyTorch", _HOW_TO_RECORD))
    )
    header, owner_of = Piece(), owner_of and cache(owner_of)
    for piece in pieces(path):
        for key in ("device_properties", "distributed_info", "base_time_nanoseconds", "hetsim"):
            setattr(header, key, getattr(piece, key) or getattr(header, key))
        if owner_of is None:
            readers[0].add(piece.trace_events)
            if len(callers := readers[0].callers) > 1:
                raise _SeveralProcessesError(all(map(distributed.label_of, callers)))
            continue
        by_owner = defaultdict(list)
        for event in piece.trace_events:
            by_owner[owner_of(event.pid)].append(event)
        for owner, events in by_owner.items():
            readers[owner].add(events)
    if untimed := sum(reader.untimed for reader in readers.values()):
        warn(
            f"{path}: calls, kernels, copies or ranges with no start are left out, and those "
            f"with no duration take no time ({untimed:,} in all)"
        )
    owners = [owner for owner, reader in readers.items() if reader.activity_calls]
    if len(owners) < 2:
        return [readers[owners[0] if owners else 0].profile(header)]
    # Labels are in the order of the ranks. So are, as a rule, the GPUs of unlabelled processes.
    has_labels = all(isinstance(owner, str) for owner in owners)
    owners.sort(
        key=lambda owner: natural_key(
            str(owner if has_labels else min(key[1] for key in readers[owner].draft.streams))
        )
    )
    return [
        replace(readers[owner].profile(header), rank=rank_in_name(str(owner))) for owner in owners
    ]


class _Reader:
    def __init__(self, draft: Draft) -> None:
        self.draft = draft
        self.devices: list[dict[str, Any]] = []
        self.origin: float | None = None
        self.untimed = 0
        self.callers: set[Hashable] = set()  # the processes that have made calls
        self._collectives: Numbering[tuple[Any, ...]] = Numbering()
        self._span_numbers: Numbering[tuple[str | None, str | int | None]] = Numbering()
        self._spans: list[tuple[SpanKind, int, int]] = []  # the description of each of those
        self.allocated: list[int] = []  # the bytes in use on GPUs after each allocation or release
        self.tables = {name: [table(dtype, 0)] for name, dtype in _TABLES.items()}
        self.activity_calls: list[NDArray[np.int64]] = []
        self.hip_calls: dict[int, rocm.HipCall] = {}  # by correlation
        self.waits: dict[int, Arguments] = {}  # the cuda_sync events, by correlation
        self.arrows: dict[str, dict[int, tuple[int, int, float]]] = {"s": {}, "f": {}}

    def add(self, events: list[Event]) -> None:
        """Most events are spans, so each table is made column by column."""
        by_category: dict[str | None, list[Event]] = {}
        for categories in (_SPANS, _CALLS, _ACTIVITIES, _OTHER_NODES, ["overhead"], ["cuda_sync"]):
            of_one_table: list[Event] = []
            by_category |= dict.fromkeys(categories, of_one_table)
        for event in events:
            if event.ph != "X":
                self._add_instant(event)
            elif event.cat in by_category:
                if event.ts is None or event.dur is None:
                    self.untimed += event.cat in _TIMED
                    event.dur = 0.0
                if event.ts is not None:
                    event.args = event.args or _NO_ARGUMENTS
                    by_category[event.cat].append(event)
        self._add_calls(by_category["cuda_runtime"])
        self._add_spans(by_category["cpu_op"])
        self._add_activities(by_category["kernel"])
        overheads = by_category["overhead"]
        self._table("overheads", overheads, thread=-1, name=self._names(overheads))
        nodes = by_category["graph_event_node"]
        streams = [self.draft.streams[0, _number(node.pid), _number(node.tid)] for node in nodes]
        self._table("other_nodes", nodes, stream=streams)
        for wait in map(_ARGUMENTS, by_category["cuda_sync"]):
            self.waits[int(wait.correlation)] = wait

    def _add_instant(self, event: Event) -> None:
        if event.name == "[memory]" and event.args and event.args.device_type == _CUDA:
            self.allocated.append(int(event.args.allocated or 0))
        elif isinstance(event.id, int) and event.id >= FIRST_ARROW and event.ph in self.arrows:
            place = (_number(event.pid), _number(event.tid), event.ts or 0.0)
            self.arrows[event.ph][event.id] = place

    def _table(self, target: str, events: list[Event], **columns: Any) -> None:
        if not events:
            return
        stamps, lengths = (_column(events, key, float) for key in ("ts", "dur"))
        if self.origin is None:
            self.origin = float(np.sort(stamps)[len(stamps) // 2])  # The first may be far off.
        start = (stamps - self.origin) * _MICROSECOND
        times = {"start": start, "end": start + lengths * _MICROSECOND}
        self.tables[target].append(table(_TABLES[target], len(events), **times, **columns))

    def _names(self, events: list[Event]) -> list[int]:
        names = list(map(attrgetter("name"), events))
        numbers = {each: self.draft.names[str(each)] for each in dict.fromkeys(names)}
        return list(map(numbers.__getitem__, names))

    def _threads(self, events: list[Event]) -> list[int]:
        ids = [event.tid for event in events]
        numbers = {each: self.draft.threads[0, each] for each in dict.fromkeys(ids)}
        return list(map(numbers.__getitem__, ids))

    def _add_calls(self, events: list[Event]) -> None:
        correlations = _column(events, "args.correlation", np.int64)
        self.callers.update(map(attrgetter("pid"), events))
        unknown = dict.fromkeys(("stream", "record", "site", "parent"), -1)
        known = {"thread": self._threads(events), "name": self._names(events)}
        self._table("calls", events, correlation=correlations, **known, **unknown)
        if not any(str(name).startswith("hip") for name in {event.name for event in events}):
            return
        for event, correlation in zip(events, correlations.tolist(), strict=True):
            if (name := str(event.name)).startswith("hip"):
                self.hip_calls[correlation] = rocm.hip_call(name, _ARGUMENTS(event))

    def _add_spans(self, events: list[Event]) -> None:
        numbers = map(self._span_numbers.__getitem__, map(attrgetter("cat", "name"), events))
        number = np.fromiter(numbers, np.int64, len(events))
        new = islice(reversed(self._span_numbers), len(self._span_numbers) - len(self._spans))
        for category, name in reversed(list(new)):
            self._spans.append(self._describe_span(category or "", str(name)))
        used, number = np.unique(number, return_inverse=True)
        described = np.array([self._spans[each] for each in used.tolist()]).reshape(-1, 3)
        kind, name, site = described[number].T
        arguments = list(map(_ARGUMENTS, events))
        self._table(
            "spans",
            events,
            thread=self._threads(events),
            name=name,
            kind=kind,
            inputs=self._inputs(arguments),
            sequence=_column(arguments, "sequence", np.int64),
            is_backward=_column(arguments, "forward_thread", bool),
            site=site,
            parent=-1,
        )

    def _add_activities(self, events: list[Event]) -> None:
        """A loop launches the same things again and again, so each is described only once."""
        if not events:
            return
        arguments = list(map(_ARGUMENTS, events))
        keys = map(_what_it_is, events, arguments)
        numbers: Numbering[Hashable] = Numbering()
        number = np.fromiter(map(numbers.__getitem__, keys), np.int64, len(events))
        firsts = np.unique(number, return_index=True)[1].tolist()
        rows = [self._activity(events[n], arguments[n]) for n in firsts]
        columns = dict(zip(_ACTIVITY_COLUMNS, zip(*rows, strict=True), strict=True))
        distinct = table(ACTIVITY, len(rows), **columns)
        self._table("activities", events, call=-1, **{x: distinct[x][number] for x in columns})
        self.activity_calls.append(_column(arguments, "correlation", np.int64))

    def _describe_span(self, category: str, name: str) -> tuple[SpanKind, int, int]:
        """Its kind, its name and its site."""
        kind, site = _SPANS[category], -1
        if kind is SpanKind.OPERATOR and "::" not in name and _is_annotation(category, name):
            kind = SpanKind.RANGE
        elif kind is SpanKind.FRAME and name.startswith(_MODULE):
            kind, name = SpanKind.MODULE, name.removeprefix(_MODULE)
        elif kind is SpanKind.FRAME and (frame := _FRAME.fullmatch(name)):
            name, file = frame["function"], frame["file"]
            file = shareable(file.translate(_AS_BACKSLASHES) if file.endswith(".py") else file)
            site = self.draft.sites[Site(file, int(frame["line"]))]
        elif kind is SpanKind.FRAME:
            name = _ADDRESS.sub("", name)
        return kind, self.draft.names[name], site

    def _inputs(self, arguments: list[Arguments]) -> NDArray[np.int64]:
        has_shapes = list(map(len, map(_INPUT_TEXTS[0], arguments)))
        shaped = list(compress(arguments, has_shapes))
        texts = zip(*(map(bytes, map(text, shaped)) for text in _INPUT_TEXTS), strict=True)
        numbers = np.full(len(arguments), -1)
        numbers[np.array(has_shapes, bool)] = list(map(self.draft.inputs.__getitem__, texts))
        return numbers

    def _activity(self, event: Event, arguments: Arguments) -> tuple[Any, ...]:
        kind, text = _ACTIVITIES[event.cat or ""], str(event.name)
        device = _number(event.pid) if arguments.device is None else int(arguments.device)
        number = _number(event.tid) if arguments.stream is None else int(arguments.stream)
        source, destination, memory = device, device, HostMemory.PINNED
        if kind == Kind.COPY:
            if arguments.direction:  # The `cupti_monitor` backend calls every copy `Memcpy`.
                ends = f"{arguments.source_memory} -> {arguments.destination_memory}".title()
                way = str(arguments.direction)
                text = f"Memcpy {_DIRECTIONS.get(way, way)} ({ends})"
            from_host, to_host, memory = _copy_ends(text)
            source = HOST if from_host else _either(arguments.source_device, device)
            destination = HOST if to_host else _either(arguments.destination_device, device)
        threads = math.prod(map(int, arguments.block or [0]))
        return (
            kind,
            self.draft.names[text],
            self.draft.streams[0, device, number],
            source,
            destination,
            int(arguments.bytes or 0),
            memory,
            math.prod(map(int, arguments.grid or [0])),
            threads,
            int(arguments.registers or 0) * threads,
            int(arguments.shared_memory or 0),
            1 + self._collectives[distributed.collective_key(arguments)]
            if arguments.collective
            else 0,
        )

    def _describe_process(self, header: Piece) -> None:
        draft, self.devices = self.draft, header.device_properties or []
        job = header.distributed_info if isinstance(header.distributed_info, dict) else {}
        draft.rank = int(job["rank"]) if "rank" in job and int(job["rank"]) >= 0 else None
        draft.world_size = distributed.world_size(job)
        draft.gpus_in_node = len({str(device.get("id")) for device in self.devices})
        draft.stated_collectives = distributed.stated_collectives(self._collectives, job)
        base = int(header.base_time_nanoseconds or 0) * 1e-9
        draft.origin = base + (self.origin or 0.0) * _MICROSECOND
        if header.hetsim:
            draft.measured = _measured(header.hetsim)

    def profile(self, header: Piece) -> Trace:
        self._describe_process(header)
        others = joined(self.tables.pop("other_nodes"))
        tables = Tables(**{name: joined(parts) for name, parts in self.tables.items()})
        self.tables.clear()
        calls, activities = tables.calls, tables.activities
        issuers = np.concatenate([np.zeros(0, np.int64), *self.activity_calls])
        if self.hip_calls:
            rocm.complete(self.draft, activities, issuers, self.hip_calls)
        if self.arrows["f"]:
            tails, heads = self._tips("s"), self._tips("f")
            self.draft.graph_edges = number_nodes(activities, others, tails, heads)
        records = np.full(len(calls), -1, np.int64)
        streams = self.draft.streams
        on_device = {device: stream for (_, device, _), stream in streams.items()}
        recorded_on: dict[int, int] = {}
        for row in np.flatnonzero(np.isin(calls["correlation"], list(self.waits))):
            wait = self.waits[calls["correlation"][row]]
            device, records[row] = _either(wait.device, 0), int(wait.record)
            if 0 <= _either(wait.stream, -1) < 2**32 - 1:
                calls["stream"][row] = streams[0, device, int(wait.stream)]
            elif wait.sync_kind == "Context Sync" and wait.device is not None:
                calls["stream"][row] = on_device.get(device, -1)
            recorded_on[int(wait.record)] = streams.get((0, device, int(wait.wait_on_stream)), -1)
        recorded_on.pop(-1, None)
        for row in np.flatnonzero(np.isin(calls["correlation"], list(recorded_on))):
            calls["stream"][row] = recorded_on[calls["correlation"][row]]
        if self.allocated and not self.draft.measured.peak_memory:
            extremes = {"peak_memory": max(self.allocated), "steady_memory": min(self.allocated)}
            self.draft.measured = replace(self.draft.measured, **extremes)
        correlations = {"call": issuers, "record": records}
        return assemble(self.draft, tables, correlations, self._gpu)

    def _tips(self, phase: str) -> dict[int, Tip]:
        streams, origin = self.draft.streams, self.origin or 0.0
        return {
            arrow: Tip(streams.get((0, device, stream), -1), (stamp - origin) * _MICROSECOND)
            for arrow, (device, stream, stamp) in self.arrows[phase].items()
        }

    def _gpu(self, device: int) -> RecordedGpu:
        # Under ROCm an activity's device is an agent's number, which the list need not have.
        listed = (entry for entry in self.devices if entry.get("id") == device)
        entry = next(listed, self.devices[0] if self.devices else {})

        def figure(key: str) -> int:
            return min(max(int(entry.get(key) or 0), 0), 2**50)

        product = str(entry.get("name") or "")
        return RecordedGpu(
            product,
            identify(product, figure("totalGlobalMem"), figure("numSms")),
            figure("regsPerMultiprocessor"),
            figure("sharedMemPerMultiprocessor") or figure("maxSharedMemoryPerMultiProcessor"),
            figure("warpSize") or 32,
        )


def _what_it_is(event: Event, given: Arguments) -> Hashable:
    """All that `_Reader._activity` reads. Each collective is described by itself."""
    if given.collective:
        return id(event)
    return msgspec.msgpack.encode(
        (
            (event.cat, event.name, event.pid, event.tid, given.device, given.stream),
            (given.grid, given.block, given.registers, given.shared_memory),
            (given.bytes, given.direction, given.source_memory, given.destination_memory),
            (given.source_device, given.destination_device),
        )
    )


def _column(items: list[Any], attribute: str, dtype: Any) -> NDArray[Any]:
    return np.fromiter(map(attrgetter(attribute), items), dtype, len(items))


def _measured(stored: Measurements) -> Measured:
    workers = max((loader.workers for loader in stored.loaders), default=0)
    return Measured(
        unprofiled_step=stored.unprofiled_step_s,
        loading=0.0 if workers else stored.loading_s,
        peak_memory=stored.peak_memory,
        steady_memory=stored.steady_memory,
        loader_workers=workers,
        cpus=stored.cpus,
    )


def _is_annotation(category: str, name: str) -> bool:
    """Until 2022, annotations were recorded as operators. Only their names set them apart."""
    if category == "cpu_op":
        return name.startswith("ProfilerStep#")
    return not re.search(r"Backward\d*$|^AccumulateGrad$", name)


def _either(value: Any, default: int) -> int:
    return default if value is None else int(value)


def _number(identifier: Hashable) -> int:
    """Reads an id such as 7, "7" or "stream 7"."""
    return int(re.sub(r"\D", "", str(identifier)) or 0)


@cache
def _copy_ends(name: str) -> tuple[bool, bool, HostMemory]:
    """Whether a copy such as `Memcpy HtoD (Pageable -> Device)` is from the host, and to it."""
    found = _DIRECTION.search(name)
    source, destination = filter(None, found.groups()) if found else "DD"
    from_host, to_host = source[0] == "H", destination[0] == "H"
    if "Pageable" in name:
        return from_host, to_host, HostMemory.PAGEABLE
    is_stated = "Pinned" in name or not (from_host or to_host)
    return from_host, to_host, HostMemory.PINNED if is_stated else HostMemory.UNSTATED
