"""Steps, attribution and the changes to an application, against hand calculations and real runs."""

import json
import random
import warnings

import numpy as np
import pytest

import hetsim
from benchmarks import applications as real
from hetsim.analysis.checker import check_schedule
from hetsim.core.operations import Family
from hetsim.core.operator_inputs import Inputs
from hetsim.loading.scenario import load_scenario
from hetsim.study.simulate import simulate
from hetsim.traces.describing import describe
from tests.application_files import Application, training
from tests.profile_files import run_of

US = 1e-6


def step(path, scenario=None, **workload):
    return run_of(path, scenario, **workload).best.step / US


def near(microseconds):
    """Launches and gaps add a few tens of microseconds to a step."""
    return pytest.approx(microseconds, abs=60)


def warnings_of(path, scenario=None, **workload):
    with warnings.catch_warnings(record=True, action="always") as caught:
        hetsim.run({"workload": {"trace": str(path), **workload}, **(scenario or {})})
    return " ".join(str(each.message) for each in caught)


def test_a_step_is_its_loading_and_its_kernels(tmp_path):
    result = run_of(training(loading=20_000).saved(tmp_path))
    summary = result.summary()
    assert summary["runs"][0]["step_s"] / US == near(28_000)
    assert summary["limit"] == {"kind": "input"}
    assert "idle for 71% of the run while train.py:10 (train) waits for its DataLoader" in str(
        result.headline
    )


def test_work_from_before_the_recording_is_no_part_of_a_step(tmp_path):
    program = Application()
    program.activities.append(("kernel", "earlier", 0, 50_000, 7, 999, 100))
    program.gpu_free = 50_000
    for _ in range(3):
        with program.step():
            program.now += 300
            program.product(512, 512, 512, 1000)
    path = program.saved(tmp_path)
    assert step(path) == pytest.approx(1000)
    # With quick kernels the host is the limit, though the GPU is still catching up.
    assert step(path, {"speedups": {"aten::mm": 100}}) == pytest.approx(316)


@pytest.mark.parametrize(("own_work", "expected"), [(0, 1000), (20_000, 20_000)])
def test_a_lone_step_leaves_out_its_wait_for_earlier_work(tmp_path, own_work, expected):
    program = Application()
    program.activities.append(("kernel", "earlier", 0, 50_000, 7, 999, 100))
    program.gpu_free = 50_000
    with program.step():
        program.now += own_work
        program.item()
        program.product(512, 512, 512, 1000)
    path = program.saved(tmp_path)
    assert step(path) == near(expected)
    assert step(path, rewrite={"drop_waits": True}) == near(expected)


def test_a_lone_step_with_no_wait_includes_its_loading(tmp_path):
    program = Application()
    with program.step():
        program.operator("aten::relu", [[8]], 5)
        program.load(20_000)
        program.product(512, 512, 512, 10)
    assert step(program.saved(tmp_path)) == near(20_000)


def test_a_one_off_is_named_apart(tmp_path):
    program = Application()
    for number in range(5):
        with program.step():
            program.now += 90_000 * (number == 2)
            program.product(512, 512, 512, 1000)
            program.item()
    run = run_of(program.saved(tmp_path)).best
    assert run.step / US == near(1000)
    assert "One of the 5 steps takes 90 ms longer" in " ".join(run.facts.findings)


def test_any_range_can_mark_the_steps(tmp_path):
    path = training().saved(tmp_path)
    assert step(path, step="backward") == near(8000)
    with pytest.raises(hetsim.InputError, match=r"(?s)no range is called 'backwards'.*backward"):
        run_of(path, step="backwards")


def test_a_stored_step_settles_the_profilers_cost(tmp_path):
    path = training(loading=20_000).saved(tmp_path, unprofiled_step_s=0.024)
    assert step(path, profiler_overhead="estimate") == pytest.approx(24_000, rel=0.002)
    given = step(path, profiler_overhead="estimate", unprofiled_step="26 ms")
    assert given == pytest.approx(26_000, rel=0.002)


def test_where_the_time_goes(tmp_path):
    where = run_of(training().saved(tmp_path)).summary()["where"]
    gpu = {
        key: {row["name"]: round(row["gpu_s"] / US / 4) for row in rows}
        for key, rows in where.items()
    }
    assert gpu["modules"] == {"Net_0": 7000, "Linear_0": 6000}
    assert (gpu["operators"]["aten::mm"], gpu["operators"]["aten::relu"]) == (6000, 1000)
    assert (gpu["ranges"]["backward"], gpu["ranges"]["Optimizer.step#AdamW.step"]) == (4000, 1000)
    assert gpu["sources"] == {"train.py:10": 8002}
    item = next(row for row in where["operators"] if row["name"] == "aten::item")
    # The last wait lies after the last GPU work, and the host launches for 190 before each.
    assert item["waiting_s"] / US == pytest.approx(3 * (8000 - 165), rel=0.01)
    assert item["host_s"] < 100 * US


def test_the_tree_adds_up_and_a_product_has_its_roofline(tmp_path):
    where = run_of(training().saved(tmp_path)).best.facts.where
    roots = [node.time.gpu_s for node in where.tree if node.parent < 0]
    assert sum(roots) == pytest.approx(4 * 8002 * US)
    backward = next(node for node in where.tree if node.time.name == "backward pass")
    assert where.tree[backward.parent].time.name == "Linear_0"
    forward = next(each for each in where.operations if each.shapes.startswith("float[4096, 3072]"))
    assert forward.flops == 4 * 2 * 4096 * 4096 * 3072
    assert forward.roofline_s == pytest.approx(forward.flops / 66.9e12, rel=0.01)
    assert (where.waits[0].what, where.waits[0].source) == (".item()", "train.py:10 (train)")


@pytest.mark.parametrize(
    ("name", "saved"), [("aten::mm", 3000), ("Linear", 3000), ("Net_0", 3500), ("backward", 2000)]
)
def test_speedups_by_operator_module_or_range(tmp_path, name, saved):
    assert step(training().saved(tmp_path), {"speedups": {name: 2}}) == near(8000 - saved)


def test_a_faster_host_and_faster_host_code(tmp_path):
    path = training(loading=20_000).saved(tmp_path)
    assert step(path, host_speed=2) == near(18_000)
    assert step(path, {"speedups": {"enumerate(DataLoader)*": 4}}) == near(13_000)


@pytest.mark.parametrize(
    ("workers", "expected"), [(1, 40_000), (2, 20_000), (4, 10_000), (8, 8500)]
)
def test_workers_make_batches_side_by_side(tmp_path, workers, expected):
    path = training(loading=40_000).saved(tmp_path)
    assert step(path, rewrite={"loader": {"workers": workers}}) == near(expected)


def test_recorded_workers_keep_their_pace_when_the_gpu_gets_faster(tmp_path):
    program = Application()
    for _ in range(4):
        with program.step():
            program.load(22_000, workers=True)
            program.product(512, 512, 512, 8000)
            program.item()
    path = program.saved(tmp_path, loaders=[{"workers": 2}])
    assert step(path, {"speedups": {"*": 8}}) == near(30_000)
    assert step(path, rewrite={"loader": {"workers": 4}}) == near(15_000)


def test_a_batch_scales_activations_and_loading_but_not_the_optimiser(tmp_path):
    path = training(loading=5000).saved(tmp_path)
    assert 4 * 5000 + 3.6 * 7000 + 1000 < step(path, rewrite={"batch": 4}) < 4 * 12_000 + 1060


def test_a_fused_optimiser_makes_seven_passes_of_fourteen(tmp_path):
    assert step(training().saved(tmp_path), rewrite={"fused_optimizer": True}) == near(7500)


def test_tf32_changes_only_the_products(tmp_path):
    where = run_of(training().saved(tmp_path), rewrite={"precision": "tf32"}).best.facts.where
    seconds = {each.name: each.gpu_s / US / 4 for each in where.launchers}
    assert seconds["aten::relu"] == pytest.approx(1000)
    # The peak is 7.4 times as high, and either reaches 70 to 85% of its own.
    assert 6000 / 9 < seconds["aten::mm"] < 6000 / 4


def test_autocast_casts_each_input_forward_and_back(tmp_path):
    result = run_of(training().saved(tmp_path), rewrite={"precision": "bfloat16"})
    kernels = {each.name: each for each in result.best.facts.kernels}
    assert kernels["autocast_copy"].count == 4 * 4
    assert kernels["vectorized_elementwise_kernel"].seconds / US / 4 == pytest.approx(500, rel=0.15)


def test_an_unknown_operator_keeps_its_time(tmp_path):
    program = Application()
    for _ in range(3):
        with program.step():
            program.operator("mine::solve", [[4096, 4096]], 3000, "solve")
            program.product(4096, 4096, 4096, 1000)
    facts = run_of(program.saved(tmp_path), rewrite={"batch": 2}).best.facts
    assert next(each.seconds for each in facts.kernels if each.name == "solve") == pytest.approx(
        9000 * US
    )
    assert "of the kernels' time is in operators that hetsim does not know" in " ".join(
        facts.findings
    )


def _with_operator(folder, name, duration):
    program = Application()
    for _ in range(3):
        with program.step():
            program.operator(name, [[4096, 4096]], duration, "solve")
            program.product(4096, 4096, 4096, 4000)
    return program.saved(folder)


@pytest.mark.parametrize(
    ("name", "rewrite", "other"),
    [
        ("mine::solve", {"batch": 4}, 3 * 3000),
        ("aten::_cudnn_rnn", {"batch": 4}, -3 * 3000),
        ("mine::solve", {"precision": "bfloat16"}, -1500),
        ("aten::_cudnn_rnn", {"precision": "bfloat16"}, -1500),
    ],
)
def test_a_range_allows_for_what_an_unknown_operator_may_do(tmp_path, name, rewrite, other):
    run = run_of(_with_operator(tmp_path, name, 3000), rewrite=rewrite).best
    end = run.step_estimate.high if other > 0 else run.step_estimate.low
    assert 0.9 < (end - run.step) / US / other < 1.5
    assert ("such as aten::_cudnn_rnn" in " ".join(run.facts.findings)) == ("aten" in name)


@pytest.mark.parametrize(("duration", "is_offered"), [(3000, True), (5000, False)])
def test_no_batch_is_offered_where_most_is_unknown(tmp_path, duration, is_offered):
    result = run_of(_with_operator(tmp_path, "mine::solve", duration), what_if=True)
    assert any(each.id == "batch:2" for each in result.what_ifs) == is_offered


def test_channels_last_leaves_a_matrixs_transposition_alone(tmp_path):
    program = Application()
    for kernel in ("void cuda::batched_transpose<512>(char*)", "batched_transpose_16x32_half"):
        program.operator("mine::turn", [[4096, 4096]], 1000, kernel)
    run = run_of(program.saved(tmp_path), rewrite={"channels_last": True}).best
    assert run.completion / US == near(1000)


@pytest.mark.parametrize("change", ["channels_last", "compile"])
def test_a_host_time_that_rounds_below_zero_stops_no_run(shared, change):
    path = shared / "applications/public/resnet-no-pool.mi300x.json.gz"
    run = run_of(path, profiler_overhead="estimate", rewrite={change: True}).best
    assert check_schedule(run.timeline) == []


def test_a_change_that_needs_shapes_says_so(tmp_path):
    program = Application()
    program.operator("aten::mm", [], 1000)
    with pytest.raises(hetsim.InputError, match="`precision` needs the shapes"):
        run_of(program.saved(tmp_path), rewrite={"precision": "tf32"})


def test_whether_it_will_run_there(tmp_path):
    path = training().saved(tmp_path, peak_memory=10 * 2**30, steady_memory=2 * 2**30)
    assert "will not fit" not in warnings_of(path, {"platform": "t4"})
    said = warnings_of(path, {"platform": "t4"}, rewrite={"batch": 2, "precision": "bfloat16"})
    assert "needs about 18 GiB" in said and "has no bfloat16" in said


@pytest.mark.parametrize("seed", range(8))
def test_any_changes_give_one_valid_run_through_convert_too(tmp_path, folder, seed):
    rng = random.Random(seed)
    choices = {
        "precision": rng.choice(["tf32", "bfloat16", "float16"]),
        "batch": rng.choice([0.5, 3]),
        "loader": {"workers": rng.randint(0, 5), "pin_memory": True},
        **dict.fromkeys(("compile", "aligned", "fused_optimizer", "graphs", "drop_waits"), True),
    }
    rewrite = dict(rng.sample(sorted(choices.items()), 4))
    workload = {
        "trace": str(training(loading=9000).saved(tmp_path)),
        "rewrite": rewrite,
        "host_speed": 1.5,
    }
    scenario = {
        "workload": workload,
        "speedups": {"Linear": 2},
        "platform": rng.choice(["h200", "a100"]),
    }
    with warnings.catch_warnings(action="ignore"):
        run = hetsim.run(scenario).best
    assert check_schedule(run.timeline) == []
    (folder.path / "s.yaml").write_text(json.dumps(scenario))
    folder.hetsim("convert", "s.yaml", "-o", "g.yaml")
    again = folder.hetsim("run", "g.yaml", "--json", "--no-report").runs[0]
    assert again["step_s"] == pytest.approx(run.step, rel=1e-4)


@pytest.mark.parametrize(
    ("name", "shapes", "values", "flops"),
    [
        ("aten::addmm", [[8], [4, 6], [6, 8]], [], 2 * 4 * 6 * 8),
        ("aten::bmm", [[3, 4, 6], [3, 6, 8]], [], 3 * 2 * 4 * 6 * 8),
        # 2 images of 8 by 8 become 4 by 4, with 5 filters over 3 channels and 9 taps.
        (
            "aten::convolution",
            [[2, 3, 8, 8], [5, 3, 3, 3]],
            ["", "", "", "[2, 2]"],
            2 * 2 * 16 * 5 * 27,
        ),
        (
            "aten::_scaled_dot_product_flash_attention",
            [[2, 3, 16, 8]] * 3,
            ["", "", "", "0.", "True", "False"],
            2 * 2 * 6 * 16 * 16 * 8 / 2,
        ),
    ],
)
def test_flops(name, shapes, values, flops):
    texts = (shapes, ["float"] * len(shapes), [], values)
    inputs = Inputs(*(str(each).replace("'", '"').encode() for each in texts))
    operation = describe(name, inputs, "kernel", tf32_convolutions=False)
    assert operation.flops == flops and operation.family is not Family.OTHER


@pytest.mark.filterwarnings("ignore")
def test_real_changes_are_predicted(shared):
    folder = shared / "applications/h200"
    rows = list(real.changed_steps(folder, real.measured(folder)))
    errors = np.array([(abs(error), max(spread, 0.2)) for _, error, spread in rows])
    assert np.median(errors[:, 0]) < 0.06
    assert np.mean(errors[:, 0] <= errors[:, 1]) >= 0.9


@pytest.mark.parametrize(
    ("application", "first"),
    [("gpt2", "precision"), ("resnet50", "loader"), ("bert", "graphs"), ("waves", "compile")],
)
def test_the_first_fix_is_the_one_that_really_helped(shared, application, first):
    path = shared / f"applications/h200/{application}.base.json.gz"
    result = run_of(path, what_if=True, profiler_overhead="estimate")
    assert result.what_ifs[0].id.startswith(first)
    if application == "bert":
        assert (
            next(w for w in result.what_ifs if w.id == "precision:bfloat16").step > result.best.step
        )


@pytest.mark.parametrize("model", ["bert", "qwen"])
def test_kernels_carried_to_another_makers_gpu_lie_in_their_range(shared, model):
    def kernel_time(gpu, **settings):
        result = run_of(shared / f"applications/public/{model}.{gpu}.json.gz", settings)
        return sum(each.busy for each in result.best.ledger.kernel_tallies())

    path = shared / f"applications/public/{model}.h100.json.gz"
    with warnings.catch_warnings(action="ignore"):
        scenario = load_scenario(path, {"platform.gpus.0.kind": "mi300x"})
        timeline = simulate(scenario, scenario.schedulers[0])
    ends = np.array([each.carried_range for each in timeline.classes])
    steps, tasks = timeline.steps, timeline.tasks
    low, high = (steps.end - steps.start)[tasks] @ ends[steps.task_class[tasks]]
    assert low < kernel_time("mi300x") < high


def test_a_card_given_as_a_platform_is_told_where_it_goes(tmp_path):
    path = training().saved(tmp_path)
    with pytest.raises(hetsim.InputError, match=r"--set platform\.gpus\.0\.kind=a10g"):
        run_of(path, {"platform": "A10G"})
    with warnings.catch_warnings(action="ignore"):
        assert hetsim.run(path, {"platform.gpus.0.kind": "a10g"}).best.step > 2 * step(path) * US


def _tight_loader(tmp_path, **stored):
    """Each batch takes 2,400 in the profile, for 800 calls that are recorded as frames."""
    program = Application()
    for _ in range(4):
        with program.step():
            with program.span("enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"):
                for _ in range(800):
                    with program.frame("<built-in function hash>"):
                        pass
            program.product(512, 512, 512, 200)
            program.item()
    return program.saved(tmp_path, **stored)


def test_a_loader_of_many_tiny_calls_is_not_taken_for_the_profilers_cost(tmp_path):
    scenario = {"assumptions": {"cost_per_frame": 1}}  # At that cost, nothing of it would be left.
    path = _tight_loader(tmp_path, unprofiled_step_s=0.0015)
    result = run_of(path, scenario, profiler_overhead="estimate", what_if=True)
    assert result.best.step / US == near(1500)
    assert result.summary()["limit"] == {"kind": "input"}
    assert result.what_ifs[0].id.startswith("loader")


@pytest.mark.parametrize("workers", [2, 3])
def test_a_measured_loader_decides_what_workers_can_save(tmp_path, workers):
    program = training(loading=40_000)
    path = program.saved(tmp_path, unprofiled_step_s=0.0353, loading_s=0.027)
    workload = {"profiler_overhead": "estimate", "rewrite": {"loader": {"workers": workers}}}
    assert step(path, **workload) == near(27_000 / workers)


def _between_convolutions(tmp_path, name, shape, kernel="kernel", filters=128, axes=(64, 64)):
    """Each convolution takes 1,000, and 300 more to change its input's layout."""
    program = Application()
    operands = [[32, 128, *axes], [filters, 128, *[3] * len(axes)]]
    for operator in ("aten::convolution", name, "aten::convolution_backward"):
        if operator == name:
            program.operator(name, [shape], 500, kernel)
            continue
        shapes = operands[:1] * operator.endswith("backward") + operands
        with program.span(
            operator, "cpu_op", **{"Input Dims": shapes, "Input type": ["float"] * len(shapes)}
        ):
            program.operator("aten::cudnn_convolution", [], 300, "nchwToNhwcKernel<float>")
            program.operator("aten::cudnn_convolution", [], 1000, "implicit_gemm")
    return program.saved(tmp_path)


def _kernels_after(path, change):
    timeline = run_of(path, rewrite={change: True}).best.timeline
    return [timeline.codelet(task) for task in timeline.tasks]


@pytest.mark.parametrize(
    ("name", "shape", "kernel", "copies"),
    [
        ("aten::native_group_norm", [32, 128, 64, 64], "kernel", 2),
        ("aten::reflection_pad2d", [32, 128, 64, 64], "kernel", 2),
        ("aten::cudnn_batch_norm", [1, 32 * 128, 64, 64], "kernel", 2),  # an instance norm
        ("aten::_softmax", [32, 128, 64, 64], "cunn_SpatialSoftMaxForward", 2),
        ("aten::_softmax", [32, 128, 64, 64], "softmax_warp_forward", 0),
        ("aten::cudnn_batch_norm", [32, 128, 64, 64], "kernel", 0),
    ],
)
def test_an_operator_that_needs_its_channels_first_has_them_turned(
    tmp_path, name, shape, kernel, copies
):
    """As on an H200, where such a layer makes two copies in each pass."""
    kernels = _kernels_after(_between_convolutions(tmp_path, name, shape, kernel), "channels_last")
    assert kernels.count("layout_copy") == copies
    assert not any("nchwToNhwc" in each for each in kernels)


def test_a_convolution_of_sequences_has_no_other_layout(tmp_path):
    path = _between_convolutions(tmp_path, "aten::relu", [32, 128, 4096], axes=(4096,))
    said = warnings_of(path, rewrite={"channels_last": True})
    assert "no convolution of images has its channels first" in said


@pytest.mark.parametrize(("filters", "left"), [(128, 0), (64, 2)])
def test_the_compiler_keeps_the_layout_of_a_model_that_narrows(tmp_path, filters, left):
    path = _between_convolutions(tmp_path, "aten::relu", [32, 128, 64, 64], filters=filters)
    assert sum("nchwToNhwc" in each for each in _kernels_after(path, "compile")) == left


@pytest.mark.parametrize(
    ("name", "images", "vectors", "is_instance_norm"),
    [
        ("aten::cudnn_batch_norm", 1, 2, True),
        ("aten::cudnn_batch_norm_backward", 2, 3, True),
        ("aten::cudnn_batch_norm", 1, 4, False),
        ("aten::cudnn_batch_norm_backward", 2, 5, False),
    ],
)
def test_a_batch_norm_of_one_image_is_no_instance_norm(name, images, vectors, is_instance_norm):
    """The operands are those that PyTorch 2.11 records for each."""
    shapes = [[1, 64, 32, 32]] * images + [[64]] * vectors
    texts = (shapes, ["float"] * len(shapes), [], [])
    inputs = Inputs(*(json.dumps(each).encode() for each in texts))
    operation = describe(name, inputs, "kernel", tf32_convolutions=False)
    assert operation.needs_channels_first == is_instance_norm
