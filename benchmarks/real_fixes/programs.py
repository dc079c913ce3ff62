"""Small PyTorch and CuPy programs. Each function returns `base` and the fixes of it, by name."""

import time
from collections.abc import Callable
from functools import partial

import cupy
import cupyx
import numpy
import torch
from torch import nn

Variants = dict[str, Callable[[], object]]


def _graphed(work: Callable[[], object]) -> Callable[[], object]:
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            work()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        work()
    return graph.replay


def denoise() -> Variants:
    """A convolutional network filters video frames that come from the host and go back to it."""
    widths = [(3, 32), (32, 32), (32, 32), (32, 3)]
    layers = [part for pair in widths for part in (nn.Conv2d(*pair, 3, padding=1), nn.ReLU())]
    model = nn.Sequential(*layers).cuda().half().requires_grad_(False)
    frames = [torch.rand(4, 3, 1080, 1920) for _ in range(8)]
    results = [torch.zeros(4, 3, 1080, 1920, dtype=torch.half) for _ in frames]
    pinned = [[each.pin_memory() for each in group] for group in (frames, results)]
    up, down = torch.cuda.Stream(), torch.cuda.Stream()

    def in_turn(sources: list[torch.Tensor], targets: list[torch.Tensor]) -> None:
        for source, target in zip(sources, targets, strict=True):
            target.copy_(model(source.cuda().half()))

    def overlapped() -> None:
        main = torch.cuda.current_stream()
        for source, target in zip(*pinned, strict=True):
            with torch.cuda.stream(up):
                frame = source.cuda(non_blocking=True)
            main.wait_stream(up)
            frame.record_stream(main)
            result = model(frame.half())
            down.wait_stream(main)
            with torch.cuda.stream(down):
                target.copy_(result, non_blocking=True)
            result.record_stream(down)

    base = partial(in_turn, frames, results)
    return {"base": base, "pinned": partial(in_turn, *pinned), "overlap": overlapped}


def spectral() -> Variants:
    """Spectral diffusion, whose field returns to the host after every step."""
    field = numpy.random.default_rng(0).random((2048, 4096), dtype="float32")
    pinned = cupyx.empty_like_pinned(field)
    pinned[:] = field
    damping, on_gpu = cupy.full((2048, 2049), 0.999, "float32"), cupy.array(field)

    def steps(host: numpy.ndarray, resident: bool) -> None:
        current = on_gpu
        for step in range(12):
            if step == 0 or not resident:
                current.set(host)
            current = cupy.fft.irfft2(cupy.fft.rfft2(current) * damping)
            if step == 11 or not resident:
                current.get(out=host)

    return {
        "base": partial(steps, field, False),
        "pinned": partial(steps, pinned, False),
        "resident": partial(steps, field, True),
    }


def kmeans() -> Variants:
    """Lloyd's iterations, which read the inertia back each time and then log for 2 ms."""
    points = torch.rand(1_000_000, 64, device="cuda")

    def iterations(read_back: bool) -> None:
        centres = points[:256].clone()
        for _ in range(15):
            scores = (centres * centres).sum(1) - 2 * points @ centres.T
            nearest, label = scores.min(1)
            sums = torch.zeros_like(centres).index_add_(0, label, points)
            counts = torch.ones_like(centres[:, 0]).index_add_(0, label, torch.ones_like(nearest))
            centres, inertia = sums / counts[:, None], nearest.sum()
            if read_back:
                inertia.item()
            until = time.perf_counter() + 0.002
            while time.perf_counter() < until:
                pass

    return {"base": partial(iterations, True), "no-sync": partial(iterations, False)}


def sampler() -> Variants:
    """A small residual network, applied a hundred times to its own output."""
    blocks = nn.ModuleList(
        nn.Sequential(nn.LayerNorm(256), nn.Linear(256, 1024), nn.GELU(), nn.Linear(1024, 256))
        for _ in range(3)
    )
    blocks, start = blocks.cuda().requires_grad_(False), torch.rand(32, 256, device="cuda")

    def steps() -> None:
        state = start
        for _ in range(100):
            for block in blocks:
                state = state + 0.01 * block(state)

    return {"base": steps, "graph": _graphed(steps)}


def regression() -> Variants:
    """Training of a small network, whose backward pass has a host thread of its own."""
    model = nn.Sequential(nn.Linear(64, 512), nn.Tanh(), nn.Linear(512, 512), nn.Tanh()).cuda()
    optimiser = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    batch, target = torch.rand(256, 64, device="cuda"), torch.rand(256, 512, device="cuda")

    def steps() -> None:
        for _ in range(40):
            optimiser.zero_grad()
            nn.functional.mse_loss(model(batch), target).backward()
            optimiser.step()

    return {"base": steps, "graph": _graphed(steps)}


def orbits() -> Variants:
    """Six independent N-body systems, each too small for the GPU."""
    source = r"""extern "C" __global__ void pull(const float4* body, float* force, int n) {
        int i = blockIdx.x * blockDim.x + threadIdx.x;
        float4 own = body[i];
        float sum = 0;
        for (int j = 0; j < n; j++) {
            float x = body[j].x - own.x, y = body[j].y - own.y, z = body[j].z - own.z;
            float inverse = rsqrtf(x * x + y * y + z * z + 1e-3f);
            sum += body[j].w * x * inverse * inverse * inverse;
        }
        force[i] = sum;
    }"""
    pull, blocks, threads = cupy.RawKernel(source, "pull"), 20, 512
    count = blocks * threads
    systems = [
        (cupy.random.random((count, 4), "float32"), cupy.empty(count, "float32")) for _ in range(6)
    ]
    streams = [cupy.cuda.Stream(non_blocking=True) for _ in systems]

    def steps(stream_count: int) -> None:
        for _ in range(10):
            for number, system in enumerate(systems):
                with streams[number % stream_count]:
                    pull((blocks,), (threads,), (*system, numpy.int32(count)))

    fixes = {f"streams-{number}": partial(steps, number) for number in (2, 3, 6)}
    return {"base": partial(steps, 1), **fixes}


def descent() -> Variants:
    """Gradient descent in CuPy, which reads its residual back after every step."""
    matrix, target = (cupy.random.random(shape, "float32") for shape in ((8192, 8192), 8192))

    def steps(read_back: bool) -> None:
        guess = cupy.zeros(8192, "float32")
        for _ in range(100):
            residual = matrix @ guess - target
            guess -= 1e-8 * (matrix.T @ residual)
            norm = (residual * residual).sum()
            if read_back:
                float(norm)

    return {"base": partial(steps, True), "no-sync": partial(steps, False)}


PROGRAMS = (denoise, spectral, kmeans, sampler, regression, orbits, descent)
