"""The prepared calls of each worker."""

from collections.abc import Sequence

from hetsim.core.program import Datum
from hetsim.hardware.codelet import Call, Workload
from hetsim.hardware.serial import blaming
from hetsim.planning.plan import Cost


class PreparedCalls:
    """One worker's calls. They are prepared in its thread, and kept from run to run."""

    def __init__(self, workload: Workload, node: int, family: str) -> None:
        self._codelets = workload.codelets
        self._node = node
        self._family = family
        self._calls: dict[tuple[object, ...], Call] = {}

    def call(self, cost: Cost, data: Sequence[Datum]) -> Call:
        """The implementation that the plan has timed, or else the codelet's first."""
        kernel, estimate = cost.kernel, cost.estimates[self._node]
        assert estimate is not None
        forms = ((datum.size, datum.shape, datum.dtype) for datum in data)
        key = (kernel.codelet, estimate.implementation, kernel.arguments, *forms)
        if key not in self._calls:
            choices = self._codelets[kernel.codelet].implementations(self._family)
            prepare = choices.get(estimate.implementation) or next(iter(choices.values()))
            with blaming(kernel.codelet, self._family):
                self._calls[key] = prepare(kernel, data)
        return self._calls[key]
