"""What `data.rec` says of each handle."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hetsim.core.errors import Place
from hetsim.core.limits import MAX_DATA, check_limit
from hetsim.formats.starpu.records import beside, read_records


@dataclass(frozen=True)
class Registration:
    name: str
    size: int
    description: str
    has_home: bool
    tag: int | None = None  # Under MPI, the handles of one datum have one tag on all ranks.
    owner: int | None = None


Registrations = dict[int, list[Registration]]  # by address, since StarPU reuses freed ones


def read_registrations(tasks_file: Path, ranks: Mapping[int, int]) -> list[Registrations]:
    """Those of each rank, from the file beside a trace, if there is one.

    `ranks` gives the place of each MPI rank among those of the trace.
    """
    path = beside(tasks_file, "data.rec", "rec.data_handles.csv")
    by_rank: list[Registrations] = [{} for _ in ranks]
    for count, record in enumerate(read_records(path) if path else (), start=1):
        check_limit(count, MAX_DATA, "data", Place(str(path)))
        rank = ranks.get(record.integer("MPIRank")) if len(ranks) > 1 else 0
        if rank is None:
            continue
        name = record.fields.get("Name", "")
        if coordinates := record.words("Coordinates"):
            name = f"{name or 'data'}[{','.join(coordinates)}]"
        tag, owner = (record.integer_or(key, -1) for key in ("MPITag", "MPIOwner"))
        by_rank[rank].setdefault(record.integer("Handle", base=16), []).append(
            Registration(
                name,
                record.natural("Size"),
                record.fields.get("Description", ""),
                has_home=record.integer("HomeNode") >= 0,
                tag=tag if tag >= 0 else None,
                owner=ranks.get(owner),
            )
        )
    return by_rank


class Registry:
    """Looks up a handle by its rank and address, unless that address served several data."""

    def __init__(self, registrations: Sequence[Registrations]) -> None:
        self._entries = {
            (rank, address): entries[0]
            for rank, own in enumerate(registrations)
            for address, entries in own.items()
            if len({(entry.tag, entry.owner) for entry in entries}) == 1
        }
        self._originals = {
            entry.tag: handle for handle, entry in self._entries.items() if entry.owner == handle[0]
        }

    def tag(self, handle: tuple[int, int]) -> int | None:
        return self._entries[handle].tag if handle in self._entries else None

    def is_foreign(self, handle: tuple[int, int]) -> bool | None:
        owner = self._entries[handle].owner if handle in self._entries else None
        return None if owner is None else owner != handle[0]

    def original(self, handle: tuple[int, int]) -> tuple[int, int] | None:
        """The owner's handle for the same datum, if that is another one."""
        tag = self.tag(handle)
        return self._originals.get(tag) if tag is not None and self.is_foreign(handle) else None
