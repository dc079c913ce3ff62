"""Every overhead and limit of the runtime, and the presets that are sets of them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

from hetsim.core.errors import InputError, suggest


def _parameter(default: Any, unit: str, meaning: str, least: float = 0) -> Any:
    """`unit` is one of time, size, count, fraction, factor and switch."""
    return field(default=default, metadata={"unit": unit, "meaning": meaning, "least": least})


@dataclass(frozen=True)
class RuntimeParameters:
    """The defaults are the `ideal` preset."""

    submit_overhead: float = _parameter(0.0, "time", "the program's thread, per step submitted")
    push_overhead: float = _parameter(0.0, "time", "the thread that makes a task ready")
    operand_overhead: float = _parameter(0.0, "time", "a worker, per operand of a task it takes")
    launch_overhead: float = _parameter(0.0, "time", "a GPU's driver, before each kernel")
    handover_overhead: float = _parameter(
        0.0, "time", "starting a CPU kernel; with one host thread, others wait meanwhile"
    )
    retire_overhead: float = _parameter(0.0, "time", "a worker, after each kernel")
    copy_overhead: float = _parameter(0.0, "time", "a driver, per copy that it issues")
    poll_overhead: float = _parameter(
        0.0, "time", "one look at the pending copies, per memory: once on a CPU, twice on a GPU"
    )
    idle_backoff: float = _parameter(
        0.0, "time", "a free CPU worker looks for a task this often, so idle workers race for one"
    )
    allocation_overhead: float = _parameter(0.0, "time", "a driver, per new GPU buffer or slab")
    buffer_overhead: float = _parameter(0.0, "time", "a driver, per GPU buffer, new or reused")
    placement_overhead: float = _parameter(
        0.0, "time", "the dmda family, per task that it places, on top of the push"
    )
    scan_overhead: float = _parameter(
        0.0, "time", "a scheduler that looks for the readiest task, per operand that it looks up"
    )
    upload_latency: float = _parameter(
        0.0, "time", "a kernel starts this much later if its launch shares the link with an upload"
    )
    cpu_latency: float = _parameter(0.0, "time", "a kernel on a CPU worker ends this much later")
    uncontended_workers: int = _parameter(
        0,
        "count",
        "with no more CPU workers busy, a kernel takes its model's time `alone`; "
        "0 gives it its time with all busy, always",
    )
    crowded_slowdown: float = _parameter(
        0.0, "factor", "while any CPU worker is busy, overheads grow by this share"
    )
    cold_launch: float = _parameter(
        0.0,
        "factor",
        "starting a kernel takes the host longer by this share of the geometric mean of its usual "
        "time and the pause since that codelet, or CPU worker, last had one (at most 0.1 s)",
    )
    model_launch_costs: bool = _parameter(
        False, "switch", "in a run with a GPU, a kernel also takes the host time in its model"
    )
    single_host_thread: bool = _parameter(
        False, "switch", "all overheads take turns on one thread, as on hetsim's real machine"
    )
    synchronous: bool = _parameter(
        False, "switch", "the program waits for each task and copy before it goes on"
    )
    pipeline_depth: int = _parameter(
        2, "count", "tasks that a GPU holds at once; 0 makes every kernel blocking"
    )
    prefetch: bool = _parameter(True, "switch", "schedulers may fetch operands ahead of time")
    fetches_in_flight: int = _parameter(
        1, "count", "a demanded copy is issued while fewer than this are on its route", least=1
    )
    prefetches_in_flight: int = _parameter(1, "count", "the same for a prefetch", least=1)
    sends_in_flight: int = _parameter(
        10, "count", "where data have owners, the messages that a node sends at once", least=1
    )
    pinning_overhead: float = _parameter(
        0.0, "time", "the workers of a node with GPUs, per MiB of buffers for what it receives"
    )
    transfer_estimate_factor: float = _parameter(
        1.0, "factor", "schedulers multiply size / bandwidth by this"
    )
    transfer_estimate_per_gpu: bool = _parameter(
        False, "switch", "and also by the number of GPUs in use"
    )
    usable_memory: float = _parameter(1.0, "fraction", "the share of a GPU's memory for data")
    slab_size: int = _parameter(
        0, "size", "GPU buffers up to an eighth of this are cut from slabs of this size"
    )
    evict_clean_first: bool = _parameter(
        False, "switch", "buffers that need no write-back are evicted before any that does"
    )
    blocking_eviction: bool = _parameter(
        False, "switch", "a driver launches nothing while it writes a buffer back to make room"
    )
    drop_dead_temporaries: bool = _parameter(
        True, "switch", "a temporary's value that nothing will read again is never written back"
    )
    early_ownership: bool = _parameter(
        False, "switch", "a prefetch for writing already invalidates the other replicas"
    )
    clean_minimum: float = _parameter(
        0.0, "fraction", "with a smaller share of clean buffers, a GPU starts writing back"
    )
    clean_target: float = _parameter(0.0, "fraction", "and goes on until this share is clean")
    topology_known: bool = _parameter(
        True, "switch", "lws knows which workers are near each other; without this it is ws"
    )

    def __post_init__(self) -> None:
        for parameter in fields(self):
            value = getattr(self, parameter.name)
            least = parameter.metadata["least"]
            most = 1 if parameter.metadata["unit"] == "fraction" else 1e18
            if not least <= value <= most:
                raise InputError(
                    f"the runtime parameter '{parameter.name}' cannot be {value}",
                    fix=f"Give at least {least}" + (" and at most 1." if most == 1 else "."),
                )


class Merged(NamedTuple):
    """One parameter that sets several. Those can still be given one by one, and then prevail."""

    unit: str
    meaning: str
    parts: Callable[[Any], dict[str, Any]]


MERGED: Mapping[str, Merged] = {
    "copies_in_flight": Merged(
        "count",
        "a demanded copy is issued while fewer than this are on its route; a prefetch, while "
        "fewer than this and than 2",
        lambda most: {"fetches_in_flight": most, "prefetches_in_flight": min(most, 2)},
    ),
    "cautious_estimates": Merged(
        "switch",
        "schedulers multiply size / bandwidth by twice the number of GPUs in use",
        lambda on: {"transfer_estimate_factor": 1.0 + on, "transfer_estimate_per_gpu": on},
    ),
    "starpu_eviction": Merged(
        "switch",
        "clean buffers are evicted first, a driver launches nothing while it writes one back, "
        "and a prefetch for writing already invalidates the other replicas",
        lambda on: dict.fromkeys(("evict_clean_first", "blocking_eviction", "early_ownership"), on),
    ),
    "cleaning": Merged(
        "fraction",
        "with a smaller share of clean buffers, a GPU writes back until twice as many are clean",
        lambda share: {"clean_minimum": share, "clean_target": min(2 * share, 1.0)},
    ),
}


def _spelt_out(**values: Any) -> dict[str, Any]:
    """With every merged parameter replaced by its parts."""
    parts: dict[str, Any] = {}
    for name, merged in MERGED.items():
        if name in values:
            parts |= merged.parts(values.pop(name))
    return parts | values


_STARPU_RULES = _spelt_out(
    copies_in_flight=5,
    cautious_estimates=True,
    starpu_eviction=True,
    cleaning=0.05,
    usable_memory=0.9,
    slab_size=32 * 2**20,
    drop_dead_temporaries=False,
    # The costs that StarPU 1.4.12 charges in its own simulation.
    submit_overhead=1e-6,
    push_overhead=1e-6,
    operand_overhead=1e-6,
    launch_overhead=10e-6,
    copy_overhead=10e-6,
    poll_overhead=1e-6,
    allocation_overhead=175e-6,
    pinning_overhead=650e-6,
)

# How hetsim's real machine works. With a second copy queued, a link does not wait for the host.
HETSIM_RULES: Mapping[str, Any] = {
    "single_host_thread": True,
    "model_launch_costs": True,
    "copies_in_flight": 4,
}

PRESETS: Mapping[str, RuntimeParameters] = {
    "ideal": RuntimeParameters(),
    "hetsim": RuntimeParameters(
        **_spelt_out(**HETSIM_RULES),
        # Between the calibrations of quiet hosts and of busy ones. All had the compiled engine
        # under Python 3.12, 16 virtual Xeon cores and a Hopper GPU.
        submit_overhead=0.8e-6,
        push_overhead=1.6e-6,
        operand_overhead=0.1e-6,
        launch_overhead=13.5e-6,
        handover_overhead=11e-6,
        copy_overhead=16e-6,
        buffer_overhead=5e-6,
        placement_overhead=4e-6,
        scan_overhead=0.02e-6,
        upload_latency=11e-6,
        cpu_latency=8e-6,
        uncontended_workers=3,
        crowded_slowdown=0.3,
        cold_launch=0.023,
    ),
    "starpu": replace(
        RuntimeParameters(**_STARPU_RULES),
        # Medians in ten traces of native StarPU on a Xeon host with an H100. Importing a
        # machine's own traces replaces them.
        submit_overhead=8e-6,
        retire_overhead=20e-6,
        # Fitted to the same traces, where an idle GPU wins 2 races in 3 against 7 idle cores.
        idle_backoff=7e-6,
    ),
    "starpu-simgrid": RuntimeParameters(**_STARPU_RULES, topology_known=False),
}


@dataclass(frozen=True)
class RuntimeChoice:
    """What a file says under `runtime`: a preset, parameters, both or neither."""

    preset: str = ""
    values: Mapping[str, Any] = field(default_factory=dict)


def resolve_runtime(platform: RuntimeChoice, scenario: RuntimeChoice) -> RuntimeParameters:
    """The platform's own values hold unless the scenario asks for another preset."""
    preset = scenario.preset or platform.preset or "ideal"
    if preset not in PRESETS:
        raise InputError(f"unknown runtime '{preset}'", fix=suggest(preset, PRESETS))
    inherited = platform.values if scenario.preset in ("", platform.preset) else {}
    values = _spelt_out(**inherited) | _spelt_out(**scenario.values)
    names = [*(parameter.name for parameter in fields(RuntimeParameters)), *MERGED]
    for name in values:
        if name not in names:
            raise InputError(f"unknown runtime parameter '{name}'", fix=suggest(name, names))
    return replace(PRESETS[preset], **values)
