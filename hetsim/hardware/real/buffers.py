"""The buffers of one GPU during one run."""

from collections import Counter
from collections.abc import Sequence

from hetsim.core.errors import RunError
from hetsim.core.program import Datum
from hetsim.core.units import format_size
from hetsim.hardware.codelet import Array, element_type, extents_of
from hetsim.hardware.real.gpu import RealGpu


class GpuBuffers:
    """Data of one size, shape and dtype pass their buffers on to each other, as in StarPU.

    They are made before the clock starts, since making one takes longer than launching a kernel.
    """

    def __init__(self, gpu: RealGpu, data: Sequence[Datum], capacity: int) -> None:
        """The GPU must be the current device. A capacity of 0 is unlimited."""
        self._gpu = gpu
        self._data = data
        self.arrays: list[Array] = [None] * len(data)  # by datum
        self.addresses = [0] * len(data)
        forms = [(datum.size, datum.shape, datum.dtype) for datum in data]
        counts = Counter(forms)
        spares: dict[object, list[tuple[Array, int]]] = {form: [] for form in counts}
        self._spares_by_form = spares
        self._spares = [spares[form] for form in forms]
        for form, count in counts.items():
            counts[form] = min(count, capacity // max(form[0], 1)) if capacity else count
        room = gpu.reserve(sum(form[0] * count for form, count in counts.items()), counts.total())
        for datum, form in zip(data, forms, strict=True):
            if len(spares[form]) < counts[form] and datum.size <= room:
                room -= datum.size
                spares[form].append(self._make(datum))

    def allocate(self, datum: int) -> None:
        spares = self._spares[datum]
        buffer = spares.pop() if spares else self._make_late(self._data[datum])
        self.arrays[datum], self.addresses[datum] = buffer

    def free(self, datum: int) -> None:
        self._spares[datum].append((self.arrays[datum], self.addresses[datum]))
        self.arrays[datum] = None

    def _make(self, datum: Datum) -> tuple[Array, int]:
        array = self._gpu.array(datum.size, extents_of(datum), element_type(datum))
        return array, array.data.ptr

    def _make_late(self, datum: Datum) -> tuple[Array, int]:
        """The GPU had no room for every buffer ahead, so unused ones of other forms give way."""
        for spares in self._spares_by_form.values():
            spares.clear()
        try:
            return self._make(datum)
        except MemoryError:
            used = sum(array.nbytes for array in self.arrays if array is not None)
            raise RunError(
                f"GPU {self._gpu.device.id} has no room for '{datum.name}' beside the "
                f"{format_size(used, 3)} in use. Set `use: {{gpu_memory: ...}}` to less, so that "
                "the runtime evicts in time."
            ) from None
