"""Every overhead and limit of the runtime, and the presets that are sets of them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any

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
    cpu_launch_overhead: float = _parameter(0.0, "time", "a CPU worker, before each kernel")
    handover_overhead: float = _parameter(
        0.0, "time", "and once it has started; with one host thread, others then wait"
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
    eviction_overhead: float = _parameter(0.0, "time", "a driver, per buffer that it evicts")
    placement_overhead: float = _parameter(
        0.0, "time", "the dmda family, per task that it places, on top of the push"
    )
    candidate_overhead: float = _parameter(0.0, "time", "and per worker that it weighs for it")
    scan_overhead: float = _parameter(
        0.0, "time", "a scheduler that looks for the readiest task, per operand that it looks up"
    )
    gpu_latency: float = _parameter(
        0.0, "time", "a kernel that finds its GPU idle ends this much later; no thread is held"
    )
    upload_latency: float = _parameter(
        0.0, "time", "and this much more if its launch has to share the link with an upload"
    )
    cpu_latency: float = _parameter(0.0, "time", "a kernel on a CPU worker ends this much later")
    copy_latency: float = _parameter(0.0, "time", "so does a copy that finds its route idle")
    pageable_latency: float = _parameter(0.0, "time", "and so does any copy of pageable memory")
    uncontended_workers: int = _parameter(
        0,
        "count",
        "with no more CPU workers busy, a kernel takes its model's time `alone`; "
        "0 gives it its time with all busy, always",
    )
    crowded_slowdown: float = _parameter(
        0.0, "factor", "beyond those, overheads grow too: by this share, with all workers busy"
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


_STARPU_RULES = RuntimeParameters(
    fetches_in_flight=5,
    prefetches_in_flight=2,
    transfer_estimate_factor=2.0,
    transfer_estimate_per_gpu=True,
    usable_memory=0.9,
    slab_size=32 * 2**20,
    evict_clean_first=True,
    blocking_eviction=True,
    drop_dead_temporaries=False,
    early_ownership=True,
    clean_minimum=0.05,
    clean_target=0.10,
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

PRESETS: Mapping[str, RuntimeParameters] = {
    "ideal": RuntimeParameters(),
    "starpu": replace(
        _STARPU_RULES,
        # Medians in ten traces of native StarPU on a Xeon host with an H100. Importing a
        # machine's own traces replaces them.
        submit_overhead=8e-6,
        retire_overhead=20e-6,
        # Fitted to the same traces, where an idle GPU wins 2 races in 3 against 7 idle cores.
        idle_backoff=7e-6,
    ),
    "starpu-simgrid": replace(_STARPU_RULES, topology_known=False),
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
    values = {**inherited, **scenario.values}
    names = [parameter.name for parameter in fields(RuntimeParameters)]
    for name in values:
        if name not in names:
            raise InputError(f"unknown runtime parameter '{name}'", fix=suggest(name, names))
    return replace(PRESETS[preset], **values)
