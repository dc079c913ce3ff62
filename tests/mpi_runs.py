"""Plays a program on several ranks as StarPU-MPI would, and writes the files of its trace."""

from dataclasses import dataclass, field
from itertools import count

from tests.starpu_files import record

SIZE = 1000
PRE, RELEASE = "_starpu_data_acquire_cb_pre", "_starpu_data_acquire_cb_release"


@dataclass
class Handle:
    """The jobs that a new access waits for, each as (id, end)."""

    writers: list = field(default_factory=list)
    readers: list = field(default_factory=list)

    def before(self, writes):
        return (self.readers or self.writers) if writes else self.writers

    def note(self, job, writes):
        if writes:
            self.writers, self.readers = [job], []
        else:
            self.readers.append(job)


class MpiRun:
    """Every task has a worker of its own, and a message takes `latency`. Times are milliseconds.

    Datum d belongs to rank d % ranks, and is sent once to each rank that reads a value of it.
    """

    def __init__(self, ranks, latency):
        self.ranks, self.latency = ranks, latency
        self.tasks, self.comms = [], []
        self.handles, self.cached = {}, set()
        self.ids = [count(1) for _ in range(ranks)]
        self.now = [1.0] * ranks
        self.end = 0.0
        self.last_writer, self.sources = {}, {}

    def handle(self, rank, datum):
        return self.handles.setdefault((rank, datum), Handle())

    def job(self, rank, after, **fields):
        name = f"{rank}_{next(self.ids[rank])}"
        depends = {"DependsOn": " ".join(other for other, _ in after)} if after else {}
        self.tasks.append(record(JobId=name, **depends, **fields, MPIRank=rank))
        return name

    def ready(self, rank, after):
        self.now[rank] += 0.001
        return max([self.now[rank], *(end for _, end in after)])

    def send(self, datum, source, target, into=None):
        into = datum if into is None else into
        ends = (
            (source, self.handle(source, datum), False),
            (target, self.handle(target, into), True),
        )
        sent = max(self.ready(rank, handle.before(writes)) for rank, handle, writes in ends)
        arrived, jobs = sent + self.latency + 0.0001 * len(self.comms), []
        for rank, handle, writes in ends:
            after = handle.before(writes)
            named = {"Name": PRE, "SubmitTime": self.now[rank]} if after else {}
            request = self.job(rank, after, **named)
            release = self.job(rank, [(request, 0)], Name=RELEASE, SubmitTime=arrived)
            handle.note((release, arrived), writes)
            jobs.append(release if writes else request)
        handles = {"SendHandle": f"{datum + 1:x}0", "RecvHandle": f"{into + 1:x}0"}
        times = {"SendTime": sent, "RecvTime": arrived, "SendJobId": jobs[0], "RecvJobId": jobs[1]}
        self.comms.append(record(Src=source, Dst=target, **handles, **times, Size=SIZE))

    def task(self, rank, reads, written, duration):
        operands = [(datum, False) for datum in reads] + [(written, True)]
        after = [job for d, writes in operands for job in self.handle(rank, d).before(writes)]
        start = self.ready(rank, after) + 0.001
        name = self.job(
            rank,
            after,
            Name="work",
            WorkerId=len(self.tasks),
            MemoryNode=0,
            SubmitTime=self.now[rank],
            StartTime=start,
            EndTime=start + duration,
            Handles=" ".join(f"{datum + 1:x}0" for datum, _ in operands),
            Modes=" ".join("RW" if writes else "R" for _, writes in operands),
            Sizes=" ".join([str(SIZE)] * len(operands)),
        )
        for datum, writes in operands:
            self.handle(rank, datum).note((name, start + duration), writes)
        self.end = max(self.end, start + duration)
        return name

    def insert(self, reads, written, duration):
        """Runs a task on the owner of what it writes, and notes whose values it received."""
        rank = written % self.ranks
        foreign = [datum for datum in reads if datum % self.ranks != rank]
        for datum in foreign:
            if (rank, datum) not in self.cached:
                self.send(datum, datum % self.ranks, rank)
                self.cached.add((rank, datum))
        name = self.task(rank, reads, written, duration)
        self.sources[name] = {self.last_writer.get(datum) for datum in foreign}
        self.last_writer[written] = name
        self.cached -= {(other, written) for other in range(self.ranks)}

    def barrier(self, work):
        self.now = [self.end + work] * self.ranks

    def write(self, folder, *more):
        """Writes tasks.rec, and those of data.rec and comms.rec that are named."""
        data = [
            record(
                Handle=f"{datum + 1:x}0",
                HomeNode=0 if datum % self.ranks == rank else -1,
                MPIRank=rank,
                Size=SIZE,
                MPIOwner=datum % self.ranks,
                MPITag=datum,
            )
            for rank, datum in self.handles
        ]
        files = {"tasks.rec": self.tasks, "data.rec": data, "comms.rec": self.comms}
        for name in ("tasks.rec", *more):
            (folder / name).write_text("".join(files[name]))
        return folder / "tasks.rec"
