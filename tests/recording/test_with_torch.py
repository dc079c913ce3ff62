"""Real scripts under `hetsim record`. Those that are not marked `gpu` run on the CPU."""

import gzip
import json
import subprocess
import sys
from collections import Counter
from importlib.util import find_spec

import pytest

pytestmark = pytest.mark.skipif(not find_spec("torch"), reason="needs PyTorch")

MODEL = """\
import time, torch, hetsim
from torch import nn
torch.set_default_device(DEVICE)
model = nn.Sequential(nn.Linear(8, 8), nn.ReLU())
x = torch.ones(4, 8)
def train(optimizer, model=model):
    model(x).sum().backward()
    optimizer.step()
def sgd():
    return torch.optim.SGD(model.parameters(), lr=0.01)
"""
ON_CPU = """\
import hetsim.recording.trace_file
hetsim.recording.trace_file.GPU_WORK.add("cpu_op")
DEVICE = "cpu"
"""
ON_GPU = 'DEVICE = "cuda"\n'
# Each is recorded with so many calls of the model's first layer in a step.
LOOPS = {
    "short": (1, "o = sgd()\nfor i in range(20): train(o)\nraise RuntimeError('not stopped')"),
    "two optimisers": (
        6,
        "d, g = sgd(), sgd()\nwhile True:\n train(g)\n for i in range(5): train(d)",
    ),
    "accumulation": (
        4,
        "o = sgd()\nfor i in range(80):\n model(x).sum().backward()\n if i % 4 == 3: o.step()",
    ),
    "inference": (1, "while True: model(nn.Identity()(x))"),
    "scripted": (1, "m = torch.jit.script(model)\nwhile True: m(x)"),
    "compiled": (1, "m = torch.compile(model, backend='eager', fullgraph=True)\nwhile True: m(x)"),
    "compiled step": (1, "o, t = sgd(), torch.compile(train, backend='eager')\nwhile True: t(o)"),
    "marked": (2, "with hetsim.record() as r:\n while True: model(model(x)); r.step()"),
}


def record(tmp_path, text, *options, launcher=()):
    (tmp_path / "train.py").write_text(text)
    command = [sys.executable, *launcher, "-m", "hetsim", "record", "--no-report", *options]
    return subprocess.run(
        [*command, "train.py"], cwd=tmp_path, capture_output=True, text=True, timeout=200
    )


def read(path, done):
    assert path.exists(), done.stderr
    text = gzip.decompress(path.read_bytes()).decode()
    assert str(path.parent) not in text and "hetsim/recording" not in text
    return json.loads(text)


def calls_by_step(trace, name="aten::linear"):
    events = trace["traceEvents"]
    steps = [event for event in events if event["name"].startswith("ProfilerStep#")]
    starts = [event["ts"] for event in events if event["name"] == name]
    return [sum(0 <= start - step["ts"] < step["dur"] for start in starts) for step in steps]


@pytest.mark.parametrize("name", LOOPS)
def test_steps_are_found(tmp_path, name):
    calls, loop = LOOPS[name]
    done = record(tmp_path, ON_CPU + MODEL + loop)
    assert calls_by_step(read(tmp_path / "train.json.gz", done)) == [calls] * 3
    assert "Traceback" not in done.stderr


def test_a_model_in_training_is_compiled_only_once(tmp_path):
    loop = """
def backend(graph, inputs):
    print("compiling")
    return graph
o, compiled = sgd(), torch.compile(model, backend=backend, fullgraph=True)
for i in range(20): train(o, compiled)
"""
    done = record(tmp_path, ON_CPU + MODEL + loop)
    assert read(tmp_path / "train.json.gz", done) and done.stdout.count("compiling") == 1


@pytest.mark.parametrize("setting", ["", "torch.set_default_device(None)"])
def test_each_wait_gets_its_own_line(tmp_path, setting):
    loop = """
def step(batch):
    train(o)
    first = model(batch).sum().item()
    second = model(batch).sum().item()
    total = float(model(batch).sum())
    if model(batch).sum(): pass
    rows = model(batch).tolist()
o = sgd()
for batch in torch.utils.data.DataLoader(torch.ones(400, 8), 4):
    step(batch)
"""
    script = ON_CPU + MODEL + setting + loop
    trace = read(tmp_path / "train.json.gz", record(tmp_path, script))

    def calls_on(words, function="step"):
        line = script[: script.index(words)].count("\n") + 1
        return calls_by_step(trace, f"train.py({line}): {function}")

    for words in ("first =", "second =", "total =", "if model", "rows ="):
        assert calls_on(words) == [1] * 3, words
    assert calls_on("for batch", "<module>") == [1] * 3


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_loaders_workers_run(tmp_path, method):
    loop = f"""
class Data:
    def __len__(self): return 400
    def __getitem__(self, i): return model(x[0]).detach()
if __name__ == "__main__":
    o, Loader = sgd(), torch.utils.data.DataLoader
    unread = Loader(Data(), 7)
    for x in Loader(Data(), 4, num_workers=2, multiprocessing_context="{method}"): train(o)
"""
    done = record(tmp_path, ON_CPU + MODEL + loop)
    facts = read(tmp_path / "train.json.gz", done)["hetsim"]
    loader = {"workers": 2, "pin_memory": False, "batch_size": 4, "prefetch_factor": 2}
    assert (facts["loaders"], facts["script"]) == ([loader], "train.py")


def test_a_loader_is_timed_with_no_profiler(tmp_path):
    loop = """
class Data:
    def __len__(self): return 40
    def __getitem__(self, i): return time.sleep(0.03) or x[0]
o, unchanged = sgd(), torch.utils.data.dataloader._BaseDataLoaderIter.__next__
for batch in torch.utils.data.DataLoader(Data()): time.sleep(0.03); train(o)
print(torch.utils.data.dataloader._BaseDataLoaderIter.__next__ is unchanged)
"""
    done = record(tmp_path, ON_CPU + MODEL + loop, "--to-end", "--within=40")
    facts = read(tmp_path / "train.json.gz", done)["hetsim"]
    assert min(facts["loading_s"], facts["unprofiled_step_s"] - facts["loading_s"]) > 0.025
    assert "True" in done.stdout


def test_ranks_profile_the_same_steps(tmp_path):
    loop = """
torch.distributed.init_process_group("gloo")
o, shared = sgd(), nn.parallel.DistributedDataParallel(model)
batches = range(10_000)  # Only one rank can tell their number, so alone each would plan otherwise.
batches = iter(batches) if torch.distributed.get_rank() else batches
for i in batches:
    with torch.profiler.record_function(f"batch {i}"): train(o, shared)
"""
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    done = record(tmp_path, ON_CPU + MODEL + loop, launcher=launcher)
    first, second = (
        {e["name"] for e in read(file, done)["traceEvents"] if e["name"].startswith("batch ")}
        for file in (tmp_path / "train-ranks" / f"rank-{rank}.json.gz" for rank in (0, 1))
    )
    assert first == second and len(first) == 3


def test_the_context_manager_needs_no_command_and_lets_the_loop_go_on(tmp_path):
    loop = "with hetsim.record(steps=2) as r:\n for i in range(9): model(x); r.step()\nprint(i)"
    (tmp_path / "train.py").write_text(ON_CPU + MODEL + loop)
    done = subprocess.run([sys.executable, "train.py"], cwd=tmp_path, capture_output=True)
    assert calls_by_step(read(tmp_path / "step.json.gz", done)) == [1, 1]
    assert done.stdout.split() == [b"8"]


def test_a_script_that_ends_under_the_profiler_keeps_its_whole_steps(tmp_path):
    done = record(tmp_path, ON_CPU + MODEL + "o = sgd()\nfor i in range(5): train(o)", "--within=6")
    assert calls_by_step(read(tmp_path / "train.json.gz", done)) == [1, 1]


@pytest.mark.parametrize(
    ("loop", "message"),
    [
        ("while True: train(o)", "ran nothing on a GPU"),
        ("for i in iter(range(20)): train(o)", "--within 20"),
        ("for i in range(20): model(x)", "--step module"),
        ("with torch.profiler.profile():\n while True: train(o)", "a profiler of its own"),
    ],
)
def test_a_script_that_cannot_be_recorded_says_what_to_do(tmp_path, loop, message):
    done = record(tmp_path, f'DEVICE = "cpu"\n{MODEL}o = sgd()\n{loop}')
    assert done.returncode == 2 and message in done.stderr
    assert not (tmp_path / "train.json.gz").exists()


@pytest.fixture
def gpu():
    if not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.mark.gpu
def test_a_step_takes_as_long_as_its_kernels_when_the_host_runs_ahead(tmp_path, gpu):
    loop = """
model, x = nn.Linear(4096, 4096), torch.ones(4096, 4096)
o = sgd()
print("the script's own output")
for i in range(10_000): train(o, model)
"""
    done = record(tmp_path, ON_GPU + MODEL + loop, "--json")
    trace = read(tmp_path / "train.json.gz", done)
    assert done.returncode == 0 and json.loads(done.stdout)["runs"], done.stderr
    events, facts = trace["traceEvents"], trace["hetsim"]
    calls = [e for e in events if e.get("cat") in ("cuda_runtime", "cuda_driver")]
    start = min(e["ts"] for e in events if e["name"].startswith("ProfilerStep#"))
    launched = {e["args"]["correlation"] for e in calls if e["ts"] >= start}
    kernels = [
        e for e in events if e.get("cat") == "kernel" and e["args"]["correlation"] in launched
    ]
    assert all(times % 3 == 0 for times in Counter(e["name"] for e in kernels).values())
    busy_s = sum(kernel["dur"] for kernel in kernels) / 3e6
    assert facts["unprofiled_step_s"] == pytest.approx(busy_s, rel=0.15)
    matrix = 4 * 4096**2  # The weights, their gradient and the input stay, and the output passes.
    assert 3 * matrix <= facts["steady_memory"] <= facts["peak_memory"] - matrix


@pytest.mark.gpu
def test_a_graph_can_be_captured_before_its_replays_are_marked(tmp_path, gpu):
    loop = """
torch.set_grad_enabled(False)
with torch.cuda.stream(torch.cuda.Stream()):
    for i in range(3): model(x)
torch.cuda.synchronize()
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    for i in range(5): model(x)
with hetsim.record("replay.json.gz") as r:
    for i in range(500): graph.replay(); r.step()
print("reached its end")
"""
    done = record(tmp_path, ON_GPU + MODEL + loop, "--to-end")
    assert calls_by_step(read(tmp_path / "replay.json.gz", done), "cudaGraphLaunch") == [1] * 3
    assert done.returncode == 0 and "reached its end" in done.stdout, done.stderr
