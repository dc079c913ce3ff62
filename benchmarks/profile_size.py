"""The CPU time and memory of `hetsim run` on made-up PyTorch profiles of growing size.

usage: python benchmarks/profile_size.py [EVENTS ...]

Half the events are launches and half are kernels, which is the most steps for a file's size.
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


def main(sizes: list[int]) -> None:
    first = 0.0
    for events in sizes:
        with TemporaryDirectory() as folder:
            write_profile(path := Path(folder, "trace.json"), events)
            command = [sys.executable, "-m", "hetsim", "run", str(path), "--json", "--no-report"]
            process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            sys.exit("the run failed")
        seconds = usage.ru_utime + usage.ru_stime
        first = first or seconds / events
        print(
            f"{events:,} events: {seconds:.1f} s, {usage.ru_maxrss / 1e3:.0f} MB; "
            f"an event costs {seconds / events / first:.2f} times what it did in the first"
        )


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or [100_000, 1_000_000])
