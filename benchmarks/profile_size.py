"""The CPU time and memory of `hetsim run` on profiles.

usage: python benchmarks/profile_size.py [EVENTS ... | PROFILE ...]

A number stands for a made-up PyTorch profile. Half its events are launches and half are kernels,
which is the most steps for a file's size. A file is also run with its report and what-ifs.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

NAME = (
    "void at::native::vectorized_elementwise_kernel<4, at::native::Functor{}<float>>(int, float*)"
)


def write_profile(path: Path, events: int) -> None:
    with path.open("w") as file:
        file.write('{"deviceProperties": [{"id": 0, "name": "NVIDIA H100", "numSms": 132}],\n')
        file.write('"traceEvents": [\n')
        for number in range(events // 2):
            at, ids = 1.7e15 + 20 * number, {"correlation": number + 1}
            call = {
                "ph": "X",
                "cat": "cuda_runtime",
                "name": "cudaLaunchKernel",
                "pid": 1,
                "tid": 1,
            }
            shape = {
                "device": 0,
                "stream": 7 + number % 2,
                "grid": [1 + number % 3, 1, 1],
                "block": [128, 1, 1],
            }
            kernel = {
                "ph": "X",
                "cat": "kernel",
                "name": NAME.format(number % 50),
                "pid": 0,
                "tid": 7,
            }
            pair = [
                call | {"ts": at, "dur": 6, "args": ids},
                kernel | {"ts": at + 8, "dur": 5 + number % 23, "args": ids | shape},
            ]
            file.write(",\n" * (number > 0) + json.dumps(pair)[1:-1])
        file.write("]}")


def cost(path: Path, *options: str) -> tuple[float, float]:
    """CPU seconds and megabytes."""
    command = [sys.executable, "-m", "hetsim", "run", str(path), *options]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"this failed: {' '.join(command)}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e3


def main(cases: list[str], folder: Path) -> None:
    first = 0.0
    for case in cases:
        path = folder / "trace.json" if case.isdigit() else Path(case)
        if case.isdigit():
            write_profile(path, int(case))
        seconds, megabytes = cost(path, "--json", "--no-report")
        if case.isdigit():
            first = first or seconds / int(case)
            more = f"an event costs {seconds / int(case) / first:.2f} times what it did at first"
        else:
            whole, _ = cost(path, "--what-if", "-o", str(folder / "report.html"))
            more = f"{whole:.1f} s with its report and what-ifs"
        print(f"{Path(case).name}: {seconds:.1f} s, {megabytes:.0f} MB; {more}", flush=True)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(sys.argv[1:] or ["100000", "1000000"], Path(scratch))
