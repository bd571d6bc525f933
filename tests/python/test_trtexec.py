import json
import os
import re
import shlex
import struct
from pathlib import Path

import numpy as np
import onnx
import pytest
import tiny_models as tiny
from onnx import helper
from stand_in import StandIn

import ingot

BRIEFLY = ["--warmUp=0", "--duration=0"]
METRICS = ["Latency", "Enqueue Time", "H2D Latency", "GPU Compute Time", "D2H Latency"]
MIXING = tiny.normal(3, 16, seed=3)


def classifier():
    """y[batch, 8] from input[batch, 3, height, width]: the channels' means, mixed, through `tiny.dense`."""
    model = tiny.dense()
    head = [
        helper.make_node("GlobalAveragePool", ["input"], ["means"], name="pool"),
        helper.make_node("Flatten", ["means"], ["flat"], name="flatten"),
        helper.make_node("MatMul", ["flat", "mixing"], ["x"], name="mix"),
    ]
    weights = {"mixing": MIXING, "weight": tiny.WEIGHT, "bias": tiny.BIAS}
    given = tiny.value("input", "float32", ["batch", 3, "height", "width"])
    return tiny.make_model([*head, *model.graph.node], [given], model.graph.output, weights)


def classifier_answer(images):
    return tiny.dense_answer(images.astype(np.float64).mean(axis=(2, 3)) @ MIXING)


@pytest.fixture
def trtexec(cli, tmp_path, monkeypatch):
    """Runs in a folder that holds model.onnx, dense.onnx and pair.onnx, and an input for the second in x.bin."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("NVIDIA_TF32_OVERRIDE", raising=False)
    tiny.save(classifier(), "model.onnx")
    tiny.save(tiny.dense(), "dense.onnx")
    tiny.save(tiny.sum_and_difference("in:0", "in:1"), "pair.onnx")
    tiny.normal(4, 16).tofile("x.bin")

    def run(line, device="cpu", briefly=True, **options):
        words = [*shlex.split(line), *(BRIEFLY if briefly else []), *([f"--device={device}"] if device else [])]
        return cli("trtexec", *words, **options)

    return run


def exported(path):
    return json.loads(Path(path).read_text())


def outputs_in(path):
    def array(output):
        return np.array(output["values"]).reshape([int(size) for size in output["dimensions"].split("x")])

    return {output["name"]: array(output) for output in exported(path)}


def summary(result):
    """Reads it as scripts do, and checks that it has trtexec's fields in their order."""
    assert result.stdout.splitlines()[-1].startswith("&&&& PASSED ")
    text = result.stdout.split("=== Performance summary ===\n")[1]
    fields = dict(re.findall(r"(?m)^\[\d\d/\d\d/\d{4}-\d\d:\d\d:\d\d\] \[I\] ([\w ]+): (.*)$", text)[:8])
    assert list(fields) == ["Throughput", *METRICS, "Total Host Walltime", "Total GPU Compute Time"]
    return {
        name: {key: float(number) for key, number in re.findall(r"([^ ]+) = (\S+) ms", value)}
        if name in METRICS
        else float(re.fullmatch(r"(\S+) (?:qps|s)", value)[1])
        for name, value in fields.items()
    }


def precision_of(result):
    return re.search(r"Engine for .*, (\w+)\n", result.stdout)[1]


RANGE = "--minShapes=input:1x3x244x244 --optShapes=input:16x3x244x244 --maxShapes=input:32x3x244x244"

# Each with what its output must say. A line may need the files of one before it.
DOCUMENTED = [
    ("--onnx=model.onnx", "float32[1, 3, 1, 1]"),
    ("--onnx=model.onnx --shapes=input:32x3x244x244 --duration=0", "float32[32, 3, 244, 244]"),
    (f"--onnx=model.onnx {RANGE} --shapes=input:5x3x244x244 --duration=0", "float32[5, 3, 244, 244]"),
    ("--onnx=model.onnx --saveEngine=g1.trt --int8 --skipInference", "building in tf32, not int8"),
    ("--onnx=model.onnx --saveEngine=g2.trt --best --skipInference", "building in fp16, not int8"),
    ("--loadEngine=g1.trt --streams=2 --duration=0 --iterations=7", "has 14 queries"),
    ("--onnx=dense.onnx --shapes=x:4x16 --loadInputs=x:x.bin --dumpOutput --duration=0", "y: (4x8)"),
    (
        "--onnx=model.onnx --shapes=input:4x3x224x224 --fp16 --noDataTransfers --useCudaGraph --useSpinWait "
        "--warmUp=50 --duration=0 --iterations=100 --avgRuns=50",
        "Average on 50 runs",
    ),
    (
        "--loadEngine=g2.trt --shapes=input:4x3x224x224 --dumpProfile --separateProfileRun "
        "--profilingVerbosity=detailed --exportProfile=profile.json --exportTimes=trace.json --duration=0",
        "=== Profile (",
    ),
    (
        "--onnx=model.onnx --bf16 --memPoolSize=workspace:1024 --timingCacheFile=timing.cache "
        "--builderOptimizationLevel=4 --saveEngine=model.plan --skipInference --verbose",
        "planning for",
    ),
    ("--onnx=dense.onnx --explicitBatch --workspace=4096 --noTF32 --saveEngine=model.engine --buildOnly", ", fp32"),
    ("--onnx=model.onnx --stronglyTyped --optShapes='input':2x3x8x8 --duration=0", "float32[2, 3, 8, 8]"),
]


@pytest.mark.parametrize(
    ("flags", "where"),
    [
        pytest.param("--", "(cuda:0|the CPU, since there is no usable GPU)", id="all"),
        pytest.param("g2.trt|--loadInputs|--useCudaGraph", "cuda:0", id="cuda", marks=pytest.mark.gpu),
    ],
)
def test_command_lines_in_the_style_of_the_documentation(trtexec, flags, where):
    for line, expected in DOCUMENTED:
        if not re.search(flags, line):
            continue
        result = trtexec(line, device=None, briefly=False)
        assert expected in result.stdout + result.stderr, line
        assert re.search(f"notice: using {where}", result.stderr)
        if "--skipInference" in line or "--buildOnly" in line:
            assert "Performance summary" not in result.stdout
        elif "--duration" not in line:
            assert summary(result)["Total Host Walltime"] >= 3
        else:
            assert summary(result)["Throughput"] > 0


@pytest.mark.parametrize(
    ("building", "running", "tolerance"),
    [
        ("--noTF32", "", 1e-5),
        ("", "--infStreams=2 --useCudaGraph", 5e-3),
        ("--fp16 --memPoolSize=workspace:64M", "--noDataTransfers --dumpProfile", 1e-2),
    ],
)
def test_a_saved_engine_gives_the_right_answer(trtexec, device, building, running, tolerance):
    shapes = "--minShapes=input:1x3x8x8 --optShapes=input:4x3x8x8 --maxShapes=input:8x3x8x8"
    trtexec(f"--onnx=model.onnx {shapes} {building} --saveEngine=model.engine --skipInference", device)
    images = tiny.normal(5, 3, 8, 8)
    images.tofile("images.bin")
    given = "--shapes=input:5x3x8x8 --loadInputs=input:images.bin"
    result = trtexec(f"--loadEngine=model.engine {given} {running} --exportOutput=out.json", device)
    assert tiny.relative_l2(outputs_in("out.json")["y"], classifier_answer(images)) < tolerance
    fields = summary(result)
    has_transfers = device == "cuda" and "--noDataTransfers" not in running
    assert (fields["H2D Latency"]["max"] > 0) == (fields["D2H Latency"]["max"] > 0) == has_transfers
    assert fields["GPU Compute Time"]["min"] > 0


def test_the_summary_is_that_of_the_exported_times(trtexec, device):
    line = "--onnx=dense.onnx --iterations=20 --infStreams=2 --avgRuns=8 --percentile=0,90,100 --exportTimes=times.json"
    result = trtexec(line, device)
    fields, times = summary(result), exported("times.json")
    assert len(times) == 40
    assert result.stdout.count("Average on 8 runs") == 5
    parts = [f"{end}{part}Ms" for part in ("Enq", "H2d", "Compute", "D2h") for end in ("start", "end")]
    assert list(times[0]) == [*parts, "h2dMs", "computeMs", "d2hMs", "latencyMs"]
    for query in times:
        assert query["latencyMs"] == pytest.approx(query["h2dMs"] + query["computeMs"] + query["d2hMs"])
    for name, key in [("Latency", "latencyMs"), ("GPU Compute Time", "computeMs"), ("H2D Latency", "h2dMs")]:
        values = sorted(query[key] for query in times)
        expected = {"min": values[0], "max": values[-1], "mean": np.mean(values), "median": np.median(values)}
        expected |= {"percentile(0%)": values[0], "percentile(90%)": values[35], "percentile(100%)": values[-1]}
        assert fields[name] == pytest.approx(expected, rel=1e-5)
    seconds = (max(query["endD2hMs"] for query in times) - times[0]["startH2dMs"]) / 1e3
    assert fields["Total Host Walltime"] == pytest.approx(seconds, rel=1e-5)
    assert fields["Throughput"] == pytest.approx(40 / seconds, rel=1e-5)
    assert fields["Total GPU Compute Time"] == pytest.approx(sum(each["computeMs"] for each in times) / 1e3, rel=1e-5)


@pytest.mark.parametrize("flag", ["--infStreams=2", "--noDataTransfers"])
def test_transfers_are_timed_on_a_gpu(trtexec, cli, tmp_path, flag):
    line = f"--onnx=pair.onnx --shapes=*:2x3 {flag} --dumpOutput --dumpProfile"
    result = trtexec(line, "1", env=StandIn.create(cli, tmp_path).environment)
    assert "Engine for cuda:1" in result.stdout
    fields = summary(result)
    assert (fields["H2D Latency"]["min"] > 0) == (fields["D2H Latency"]["min"] > 0) == (flag != "--noDataTransfers")


def test_the_units_of_time(trtexec):
    trtexec("--onnx=dense.onnx --warmUp=30 --duration=0.05 --idleTime=2 --exportTimes=times.json", briefly=False)
    starts = [query["startH2dMs"] for query in exported("times.json")]
    assert starts[0] >= 30
    assert min(np.diff(starts)) >= 2
    assert 10 <= len(starts) <= 26  # 25 pauses between them fill the duration.


def test_a_pause_after_the_last_query_does_not_count_towards_the_duration(trtexec):
    result = trtexec("--onnx=dense.onnx --warmUp=0 --iterations=1 --duration=0.3 --idleTime=200", briefly=False)
    assert summary(result)["Total Host Walltime"] >= 0.3


def test_profile(trtexec):
    result = trtexec("--onnx=model.onnx --shapes=input:2x3x8x8 --dumpProfile --exportProfile=profile.json")
    first, *layers = exported("profile.json")
    assert {"pool", "fc", "relu"} <= {node for layer in layers for node in layer["name"].split(" + ")}
    assert sum(layer["percentage"] for layer in layers) == pytest.approx(100)
    for layer in layers:
        assert list(layer) == ["name", "timeMs", "averageMs", "medianMs", "percentage"]
        assert layer["timeMs"] == pytest.approx(layer["averageMs"] * first["count"])
        assert f"   {layer['name']}\n" in result.stdout


@pytest.mark.parametrize(
    "shapes", ["in:0:2x3,in:1:2x3", "'in:0':2x3, 'in:1':2x3", "in*:2x3", "*:9x3,in:0:2x3,in:1:2x3"]
)
def test_names_with_colons_quotes_and_patterns(trtexec, shapes):
    first, second = tiny.normal(2, 3), tiny.normal(2, 3, seed=1)
    first.tofile("first.bin")
    np.save("second.npy", second)
    files = "\"--loadInputs='in:0':first.bin,in:1:second.npy\""
    result = trtexec(f'--onnx=pair.onnx "--shapes={shapes}" {files} --dumpOutput --exportOutput=out.json')
    np.testing.assert_array_equal(outputs_in("out.json")["difference"], first - second)
    printed = re.search(r"sum: \(2x3\)\n.*?\[I\] (.*)", result.stdout)[1]
    np.testing.assert_allclose(np.array(printed.split(), float), (first + second).ravel(), rtol=1e-5)


@pytest.mark.parametrize(
    ("shapes", "timed", "takes", "refuses"),
    [
        ("", 1, [1, 50], []),
        ("--shapes=x:4x16", 4, [4], [3, 5]),
        ("--optShapes=x:4x16", 4, [4], [3, 5]),
        ("--minShapes=x:2x16 --maxShapes=x:6x16", 6, [2, 6], [1, 7]),
        ("--optShapes=x:2x16 --maxShapes=x:6x16 --shapes=x:3x16", 3, [2, 6], [1, 7]),
    ],
)
def test_missing_shapes_are_filled_in(trtexec, shapes, timed, takes, refuses):
    assert f"float32[{timed}, 16]" in trtexec(f"--onnx=dense.onnx {shapes} --saveEngine=dense.trt").stdout
    engine = ingot.load("dense.trt", device="cpu")
    for rows in takes:
        x = tiny.normal(rows, 16)
        assert tiny.relative_l2(engine.run({"x": x})["y"], tiny.dense_answer(x)) < 1e-5
    for rows in refuses:
        with pytest.raises(ingot.Error, match="shape"):
            engine.run({"x": tiny.normal(rows, 16)})
        assert "build" in trtexec(f"--loadEngine=dense.trt --shapes=x:{rows}x16", status=2).stderr


def test_a_scalar_input_and_an_output_sized_by_the_data(trtexec):
    nodes = [helper.make_node("Greater", ["x", "limit"], ["large"]), helper.make_node("NonZero", ["large"], ["y"])]
    inputs = [tiny.value("x", "float32", [64]), tiny.value("limit", "float32", [])]
    tiny.save(tiny.make_model(nodes, inputs, [tiny.value("y", "int64", [1, "found"])]), "find.onnx")
    np.float32(0.5).tofile("limit.bin")
    trtexec("--onnx=find.onnx --shapes=limit:scalar --loadInputs=x:x.bin,limit:limit.bin --exportOutput=out.json")
    np.testing.assert_array_equal(outputs_in("out.json")["y"], np.nonzero(tiny.normal(4, 16).ravel() > 0.5))


@pytest.mark.parametrize(
    ("flags", "precision"),
    [
        ("", "tf32"),
        ("--noTF32", "fp32"),
        ("--bf16", "bf16"),
        ("--fp16 --bf16", "fp16"),
        ("--int8", "int8"),
        ("--best", "int8"),
        ("--fp8 --fp16", "fp8"),
        ("--int8 --saveEngine=e.trt", "tf32"),
        ("--best --dumpOutput", "fp16"),
        ("--fp8 --noTF32 --exportOutput=out.json", "fp32"),
    ],
)
def test_made_up_scales_are_only_timed(trtexec, flags, precision):
    result = trtexec(f"--onnx=dense.onnx --shapes=x:4x16 --verbose {flags}")
    assert precision_of(result) == precision
    assert (f"1 compute in {precision}" in result.stdout) == ("only for timing" in result.stderr) == ("8" in precision)
    assert ("ingot quantize" in result.stderr) == bool(re.search("8|best", flags))


def test_nvidias_switch_turns_tf32_off(trtexec):
    assert precision_of(trtexec("--onnx=dense.onnx", env=os.environ | {"NVIDIA_TF32_OVERRIDE": "0"})) == "fp32"


def test_a_quantised_model_keeps_its_scales(trtexec, cli):
    x = tiny.normal(4, 16)
    np.save("x.npy", x)
    cli("quantize", "dense.onnx", "-o", "quantised.onnx", "--calibrate", "x.npy", "--device", "cpu")
    result = trtexec("--onnx=quantised.onnx --int8 --loadInputs=x:x.npy --saveEngine=q.trt --exportOutput=out.json")
    assert "warning" not in result.stderr
    assert 1e-4 < tiny.relative_l2(outputs_in("out.json")["y"], tiny.dense_answer(x)) < 0.03


@pytest.mark.parametrize(
    ("flag", "size"),
    [
        ("--workspace=3", 3 << 20),
        ("--memPoolSize=workspace:3", 3 << 20),
        ("--memPoolSize=workspace:0.25M,dlaSRAM:1", 1 << 18),
        ("--memPoolSize=workspace:2G", 2 << 30),
        ("--memPoolSize=workspace:3MiB", 3 << 20),
        ("--memPoolSize=workspace:12345B", 12345),
    ],
)
def test_the_workspace_is_in_powers_of_two(trtexec, cli, tmp_path, flag, size):
    trtexec(f"--onnx=dense.onnx --noTF32 {flag} --saveEngine=theirs --skipInference")
    cli("build", "dense.onnx", "-o", "ours", "--device", "cpu", "--workspace", size)
    assert (tmp_path / "theirs").read_bytes() == (tmp_path / "ours").read_bytes()


@pytest.mark.parametrize("is_real", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_the_timing_cache_does_the_work_of_the_cache_folder(trtexec, cli, tmp_path, is_real):
    driver = os.environ if is_real else StandIn.create(cli, tmp_path).environment

    def entries_made(folder):
        environment = driver | {"INGOT_CACHE_DIR": str(tmp_path / folder)}
        result = trtexec("--onnx=pair.onnx --timingCacheFile=timing.cache --skipInference", "cuda", env=environment)
        assert "warning" not in result.stderr
        return cli.json("cache", env=environment)["entries"]

    assert entries_made("first") > 0
    written = (tmp_path / "timing.cache").read_bytes()
    assert entries_made("second") == 0
    assert (tmp_path / "timing.cache").read_bytes() == written


@pytest.mark.parametrize("name", ["x.bin", "dense.trt"])
def test_another_file_is_not_taken_for_the_timing_cache(trtexec, tmp_path, name):
    trtexec("--onnx=dense.onnx --saveEngine=dense.trt --skipInference")
    before = (tmp_path / name).read_bytes()
    assert "left as it is" in trtexec(f"--onnx=dense.onnx --timingCacheFile={name}").stderr
    assert (tmp_path / name).read_bytes() == before


def test_ignored_flags_are_named(trtexec):
    harmless = "--useSpinWait --tacticSources=-CUDNN,+CUBLAS --sparsity=enable --useProfile=0"
    line = f"--onnx=dense.onnx {harmless} --inputIOFormats=fp32:chw --saveEngine=e --skipInference --dumpOutput"
    notices = trtexec(line).stderr
    assert f"no use for them: {harmless}\n" in notices
    assert re.search("nothing is run: .*--dumpOutput", notices)
    result = trtexec("--loadEngine=e --fp16")
    assert "built with: --fp16\n" in result.stderr
    assert precision_of(result) == "tf32"


@pytest.mark.parametrize(
    ("line", "causes"),
    [
        ("", ["--onnx=MODEL"]),
        ("--onnx dense.onnx", ["--onnx=FILE", "not a flag"]),
        ("--onnx=absent.onnx", ["absent.onnx"]),
        ("--loadEngine=dense.onnx", ["--onnx=dense.onnx"]),
        ("--loadEngine=a --saveEngine=b", ["leave one"]),
        ("--onnx=dense.onnx --onnx=model.onnx", ["keep one"]),
        ("--onnx=dense.onnx --useDLACore=0 --calib=c --sparsity=force", ["DLA", "ingot quantize", "prune"]),
        ("--onnx=dense.onnx --fast --saveengine=e --fp16=0", ["no such flag", "write --saveEngine", "no value"]),
        ("--onnx=dense.onnx --infStreams=0 --avgRuns=0 --iterations=-1 --idleTime=nan", ['"0"', '"-1"', '"nan"']),
        ("--onnx=dense.onnx --memPoolSize=work:1 --workspace=1T", ['no pool "work"', "not a size"]),
        ("--onnx=dense.onnx --shapes=4x16 --optShapes=x:-1x16", ["NAME:1x3", '"-1"']),
        ("--onnx=dense.onnx --shapes=input:4x16", ['no input "input"', '"x"']),
        ("--onnx=dense.onnx --shapes=x:4x17", ["fixes axis 1 at 16"]),
        ("--onnx=dense.onnx --minShapes=x:4x16 --maxShapes=x:2x16", ["4x16, 2x16 and 2x16"]),
        ("--onnx=dense.onnx --minShapes=x:1x16 --maxShapes=x:2x16 --shapes=x:3x16", ["outside its range"]),
        ("--onnx=dense.onnx --loadInputs=x:x.bin --saveEngine=e", ["256 bytes", "float32[1, 16]"]),
        ("--onnx=dense.onnx --outputIOFormats=fp16:chw --saveEngine=e", ['"y" is fp32:chw']),
        ("--onnx=dense.onnx --saveEngine=./dense.onnx", ["overwrite"]),
        ("--onnx=dense.onnx --saveEngine=e --exportTimes=e", ["overwrite"]),
        ("--onnx=dense.onnx --saveEngine=e --exportTimes=absent/times.json", ["absent/times.json"]),
    ],
)
def test_bad_usage_writes_nothing(trtexec, line, causes):
    before = sorted(Path().iterdir())
    result = trtexec(line, status=2)
    assert result.stdout.splitlines()[-1].startswith("&&&& FAILED ")
    for cause in causes:
        assert cause in result.stderr
    assert sorted(Path().iterdir()) == before
    onnx.checker.check_model("dense.onnx")


def test_help(trtexec):
    assert "--minShapes=NAME:" in trtexec("--help").stdout


# With this length the file starts as a Python pickle does.
METADATA = json.dumps({"description": "a detector"}).ljust(640).encode()


@pytest.mark.parametrize("start", [b"ftrt", b"ptrt", struct.pack("<I", len(METADATA)) + METADATA + b"ftrt"], ids=len)
def test_a_tensorrt_engine_is_known_by_its_contents(trtexec, cli, tmp_path, start):
    (tmp_path / "theirs").write_bytes(start + bytes(20) + bytes(range(256)))
    advice = "theirs: this is a TensorRT engine, .* from the ONNX model"
    lines = [f"{verb} theirs" for verb in ("run", "bench", "verify", "inspect")]
    lines += [f"{verb} theirs -o out" for verb in ("build", "emit", "quantize")]
    lines += ["refit theirs dense.onnx -o out", "trtexec --onnx=theirs", "trtexec --loadEngine=theirs"]
    for line in lines:
        assert re.search(advice, cli(*line.split(), status=2).stderr), line
    for opener in (ingot.load, ingot.build):
        with pytest.raises(ingot.Error, match=advice):
            opener("theirs")


@pytest.mark.parametrize("name", ["x.engine", "x.trt", "x.plan"])
def test_an_ingot_engine_loads_under_tensorrts_names(trtexec, cli, name):
    trtexec(f"--onnx=dense.onnx --saveEngine={name} --skipInference")
    cli("verify", name, "--device", "cpu")
    assert ingot.load(name, device="cpu").precision == "tf32"
    assert f"--loadEngine={name}" in trtexec(f"--onnx={name}", status=2).stderr
