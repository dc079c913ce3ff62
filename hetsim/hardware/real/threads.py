"""Threads that are bound to a core, and run one call at a time."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from queue import SimpleQueue
from threading import Thread
from time import monotonic, perf_counter
from typing import Any

from hetsim.hardware.probe import Affinity

_PATIENCE = 2.0  # seconds; no call can be interrupted, and a long one must not hold up an error


@dataclass(slots=True)
class Errand:
    """A call for a thread to make. It comes back through `outbox` with the rest filled in."""

    function: Callable[[Any], Any]
    argument: Any
    outbox: "SimpleQueue[Errand]"
    subject: Any = None
    start: float = 0.0  # by perf_counter
    end: float = 0.0
    result: Any = None
    error: BaseException | None = None


class BoundThread:
    def __init__(self, affinity: Affinity, name: str) -> None:
        self.inbox: SimpleQueue[Errand | None] = SimpleQueue()
        self._thread = Thread(
            target=self._serve, args=(affinity,), name=f"hetsim {name}", daemon=True
        )
        self._thread.start()

    def _serve(self, affinity: Affinity) -> None:
        affinity.bind()
        while (errand := self.inbox.get()) is not None:
            errand.start = perf_counter()
            try:
                errand.result = errand.function(errand.argument)
            except BaseException as error:  # whoever waits for the errand raises it
                errand.error = error
            errand.end = perf_counter()
            errand.outbox.put(errand)

    def join(self, deadline: float) -> None:
        self._thread.join(max(deadline - monotonic(), 0.0))


def on_each(threads: Iterable[BoundThread], function: Callable[[int], Any]) -> list[Any]:
    """Calls the function in all the threads at once, with each one's position."""
    outbox: SimpleQueue[Errand] = SimpleQueue()
    errands = []
    for position, thread in enumerate(threads):
        errands.append(Errand(function, position, outbox))
        thread.inbox.put(errands[-1])
    for _ in errands:
        if error := outbox.get().error:
            raise error
    return [errand.result for errand in errands]


def dismiss(threads: list[BoundThread]) -> None:
    for thread in threads:
        thread.inbox.put(None)
    deadline = monotonic() + _PATIENCE
    for thread in threads:
        thread.join(deadline)
