"""How a program issues its steps: from which host thread, and to which stream."""

from collections.abc import Iterable

from hetsim.core.program import Step

DEFAULT_STREAM = "default"
MAIN_THREAD = "main"


class Issuer:
    """Orders the legacy default stream as CUDA does."""

    def __init__(self, non_blocking: Iterable[str] = ()) -> None:
        self.non_blocking = tuple(non_blocking)
        self._last_default: tuple[int, ...] = ()
        self._since_default: dict[str, int] = {}  # the last step of each blocking stream

    def order(self, step: Step, index: int, stream: str) -> None:
        """Makes the step that is about to get this index wait for what its stream implies."""
        if stream in self.non_blocking:
            return
        if stream == DEFAULT_STREAM:
            step.after += tuple(self._since_default.values())
            self._last_default, self._since_default = (index,), {}
            return
        if stream not in self._since_default:
            step.after += self._last_default
        self._since_default[stream] = index
