import random
import warnings

import pytest

from hetsim.cli.main import main
from hetsim.core.errors import HetsimWarning, InputError
from hetsim.core.footprint import Operands
from hetsim.core.platform import Route
from hetsim.formats.native.platform_file import read_platform, write_platform
from hetsim.formats.starpu.sampling import import_platform
from tests.starpu_files import block, damaged, model_text, write_sampling

CPU, CUDA, OPENCL = 0, 1, 2
TILE = ("617e5fe6", 4000, 250.0, 12)
WORK = model_text((CUDA, 0, 1, [block(TILE)]), (CPU, 0, 1, [block(("617e5fe6", 4000, 9e3, 10))]))


def seconds(platform, codelet, device, size=4000, implementation=0):
    model = platform.models.implementations(codelet, device)[implementation]
    return model.estimate(Operands("", "", size)).seconds


def test_a_small_machine_is_read_as_written(tmp_path):
    platform = import_platform(write_sampling(tmp_path, {"work.box": WORK}), "box")
    assert platform.cpu_workers == 3
    assert [(gpu.name, gpu.kind, gpu.memory) for gpu in platform.gpus] == [
        ("gpu0", "tesla-x1", 2**30)
    ]
    assert platform.resources == {"Host": 8e9, "RAM-CUDA0": 5e9, "CUDA0-RAM": 6e9}
    assert platform.routes["gpu0", "host"] == Route(
        resources=("Host", "CUDA0-RAM", "Host"),
        latency=20e-6,
        weight=0.5,
        assumed_bandwidth=6.1e9,
        assumed_latency=19.5e-6,
    )
    assert seconds(platform, "work", "gpu0") == 250e-6
    assert seconds(platform, "work", "box-cpu") == 9e-3
    assert platform.runtime.preset == "starpu"


@pytest.mark.parametrize("header", ["# to NUMA 0\tto NUMA 1\tto CUDA 0", "# to 0\tto 1\tto 2"])
def test_each_numa_node_shifts_the_gpus_in_the_matrices(tmp_path, header):
    bus = write_sampling(tmp_path, {"work.box": WORK}) / "bus"
    (bus / "box.config").write_text(
        "4 # Number of CPUs\n2 # Number of NUMA nodes\n1 # Number of CUDA nodes\n"
    )
    (bus / "box.bandwidth").write_text(f"{header}\n0 9000 5100\n9000 0 4000\n6100 4100 0\n")
    (bus / "box.latency").write_text(f"{header}\n0 1 10\n1 0 11\n20 21 0\n")
    routes = import_platform(tmp_path, "box").routes
    assert routes["host", "gpu0"].assumed_bandwidth == 5.1e9
    assert routes["gpu0", "host"].assumed_latency == 20e-6


def test_without_the_xml_the_matrices_give_the_routes(tmp_path):
    (write_sampling(tmp_path, {"work.box": WORK}) / "bus/box.platform.v4.xml").unlink()
    with pytest.warns(HetsimWarning, match="memory is taken as unlimited"):
        platform = import_platform(tmp_path, "box")
    assert platform.resources == {"RAM-CUDA0": 5.1e9, "CUDA0-RAM": 6.1e9}


def test_format_44_and_rows_without_flops(tmp_path):
    text = model_text((CUDA, 0, 1, [block(TILE, multiple="")]), version=44)
    write_sampling(tmp_path, {"old.box": text.replace("4000\t0\t", "4000\t")}, version=44)
    assert seconds(import_platform(tmp_path, "box"), "old", "gpu0") == 250e-6


def test_regressions_give_what_starpu_would_predict(tmp_path):
    fit = "0 0 0 0 0.5 1.5 {} 100 10000"
    power = block(TILE, linear=fit.format(20))
    offset = block(TILE, linear=fit.format(20), curved="2 0.5 7")
    too_few = block(TILE, linear=fit.format(9))
    text = model_text((CUDA, 0, 1, [power, offset, too_few]))
    platform = import_platform(write_sampling(tmp_path, {"fit.box": text}), "box")
    assert seconds(platform, "fit", "gpu0", 400, 0) == pytest.approx(0.5 * 8000e-6)
    assert seconds(platform, "fit", "gpu0", 4000, 1) == pytest.approx((2 * 4000**0.5 + 7) * 1e-6)
    assert seconds(platform, "fit", "gpu0", 4000, 2) == 250e-6


def test_what_has_no_counterpart_is_left_out(tmp_path):
    models = {
        "work.box": model_text(
            (CPU, 0, 1, [block(TILE, ("ff82dda0", 8000, 0.0, 0))]),
            (CPU, 0, 4, [block(("617e5fe6", 4000, 60.0, 10))]),
            (OPENCL, 0, 1, [block(TILE)]),
        ),
        "work.elsewhere": WORK,
        "only_there.elsewhere": WORK,
        "lib.kernel": WORK,
        "uncalibrated.box": "",
        "multiple.box": model_text((CPU, 0, 1, [block(multiple="2 1.0 3.0")])),
    }
    with pytest.warns(HetsimWarning, match=r"multiple\.box.*multiple regression"):
        platform = import_platform(write_sampling(tmp_path, models), "box")
    assert platform.models.codelets() == ["lib.kernel", "work"]
    (model,) = (model for model in platform.models if model.codelet == "work")
    assert [(row.size, row.mean) for row in model.history] == [(4000, 250e-6)]


def test_a_malformed_model_is_named_and_the_rest_is_imported(tmp_path, capsys):
    write_sampling(tmp_path, {"work.box": WORK, "bad.box": WORK.replace("250.0", "fast")})
    output = tmp_path / "box.yaml"
    assert main(["import", "starpu", str(tmp_path), "--host", "box", "-o", str(output)]) == 0
    assert "bad.box:15: the mean is 'fast'" in capsys.readouterr().err
    assert read_platform(output).models.codelets() == ["work"]


@pytest.mark.parametrize(
    ("folder", "host", "message"),
    [
        (".", "bix", "Did you mean 'box'?"),
        ("bus", "box", "Did you mean"),
        ("absent", "box", "no such folder"),
    ],
)
def test_a_wrong_folder_or_host_is_explained(tmp_path, capsys, folder, host, message):
    write_sampling(tmp_path)
    output = tmp_path / "box.yaml"
    arguments = ["import", "starpu", str(tmp_path / folder), "--host", host, "-o", str(output)]
    assert main(arguments) == 2
    assert message in capsys.readouterr().err
    assert not output.exists()


def test_damage_gives_a_platform_that_reads_back_or_a_message(tmp_path):
    fitted = model_text((CPU, 0, 1, [block(linear="0 0 0 0 1 1 20 100 900", curved="2 0.5 7")]))
    folder = write_sampling(tmp_path / "sampling", {"work.box": WORK, "fit.box": fitted})
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    rng = random.Random(0)
    refused = 0
    for _ in range(400):
        path = rng.choice(files)
        text = path.read_text()
        path.write_text(damaged(text, rng))
        try:
            with warnings.catch_warnings(action="ignore"):
                platform = import_platform(folder, "box")
        except InputError as error:
            assert "bus" in error.place.file  # a damaged model never stops the import
            refused += 1
        else:
            write_platform(platform, tmp_path / "box.yaml")
            assert read_platform(tmp_path / "box.yaml") == platform
        path.write_text(text)
    assert refused > 50


@pytest.mark.filterwarnings("ignore::hetsim.core.errors.HetsimWarning")
@pytest.mark.parametrize(
    ("host", "workers", "gpus", "peer_copies", "common_link"),
    [
        ("attila", 9, 3, True, 6527),
        ("mirage", 9, 3, True, 6517),
        ("sirocco", 20, 4, True, 10522),
        ("idgraf", 4, 8, True, 6521),
        ("hannibal", 5, 3, False, 5989),
    ],
)
def test_starpus_sample_machines(shared, tmp_path, host, workers, gpus, peer_copies, common_link):
    platform = import_platform(shared / "starpu/sampling", host)
    assert (platform.cpu_workers, len(platform.gpus)) == (workers, gpus)
    assert platform.peer_copies == peer_copies
    link = platform.resources.get("Host") or platform.resources["Share"]
    assert round(link / 1e6) == common_link
    write_platform(platform, tmp_path / "platform.yaml")
    assert read_platform(tmp_path / "platform.yaml") == platform


def test_swapped_lines_in_a_sample_model_are_reported_and_repaired(shared):
    with pytest.warns(HetsimWarning) as caught:
        platform = import_platform(shared / "starpu/sampling", "idgraf")
    assert "starpu_dlu_lu_model_gemm.idgraf:274" in str(caught[0].message)
    assert seconds(platform, "starpu_dlu_lu_model_gemm", "gpu5", 22118400) == 5908.89e-6


def cpu_model(size, microseconds):
    return model_text((CPU, 0, 1, [block(("617e5fe6", size, microseconds, 20))]))


def test_numbered_models_also_go_by_todays_names_unless_those_exist(tmp_path):
    models = {
        "starpu_dlu_lu_model_12_openblas.box": cpu_model(4000, 1),
        "starpu_dlu_lu_model_21_openblas.box": cpu_model(4000, 2),
        "chol_model_11.box": cpu_model(4000, 3),
        "chol_model_potrf.box": cpu_model(4000, 4),
        "chol_model_22.box": cpu_model(6000, 5),
        "my_model_22.box": cpu_model(4000, 6),
    }
    platform = import_platform(write_sampling(tmp_path, models), "box")
    added = [name for name in platform.models.codelets() if f"{name}.box" not in models]
    assert {name: seconds(platform, name, "box-cpu") for name in added if "gemm" not in name} == {
        "starpu_dlu_lu_model_trsm_ll_openblas": 1e-6,
        "starpu_dlu_lu_model_trsm_ru_openblas": 2e-6,
        "chol_model_syrk": 5e-6,
    }
    assert seconds(platform, "chol_model_potrf", "box-cpu") == 4e-6
    assert seconds(platform, "chol_model_gemm", "box-cpu", 6000) == 5e-6


@pytest.mark.parametrize("folder", ["42", "43", "."])
@pytest.mark.parametrize("current", [{}, {"new.box": WORK}])
def test_models_in_an_older_format_are_named(tmp_path, folder, current):
    older = write_sampling(tmp_path, current) / "codelets" / folder
    older.mkdir(exist_ok=True)
    for name in ("old.box", "other.elsewhere", *current):
        (older / name).write_text("42\n")
    with pytest.warns(HetsimWarning, match="of old are in an older format.*44 and 45") as caught:
        import_platform(tmp_path, "box")
    assert len(caught) == 1


def test_a_later_format_is_read_with_a_warning(tmp_path):
    write_sampling(tmp_path, {"new.box": WORK.replace("45", "46", 1)}, version=46)
    with pytest.warns(HetsimWarning, match="format 46 is later"):
        assert seconds(import_platform(tmp_path, "box"), "new", "gpu0") == 250e-6
