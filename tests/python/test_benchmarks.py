"""The rules by which `python -m bench` judges, and its commands from end to end."""

import contextlib
import dataclasses
import json
import math
import subprocess
import sys
from pathlib import Path

import pytest

from bench import report, results
from bench.results import Measurement, Row, Settings, Side
from bench.workers import Worker, WorkerError
from bench.workloads import WORKLOADS, Export

ROOT = Path(__file__).parents[2]


def row(ours=(1e-3, 1e-3), peer=(1e-3, 1e-3), speedup=1.0, workload="minilm-1x128", exporter="script"):
    measurement = Measurement(Side(1.0, *ours), peer and Side(speedup, *peer), 1e-2, 5, 0, 1.0)
    return Row(Export(WORKLOADS[workload], exporter), measurement)


@pytest.mark.parametrize(
    ("ours", "peer", "fault"),
    [
        ((1e-2, 1e-2), (1e-3, 1e-3), None),
        ((1.1e-2, 1e-3), (1e-3, 1e-3), "wrong on the timed inputs"),
        ((1e-3, 1.1e-2), (8e-3, 1e-3), "wrong on the fresh inputs"),
        ((1.5e-2, 1.5e-2), (8e-3, 8e-3), None),
        ((1.7e-2, 1e-3), (8e-3, 8e-3), "over 1.6e-02"),
        ((1.1e-2, 1e-3), None, "over 1.0e-02"),
        ((math.inf, 1e-3), (1e-3, 1e-3), "wrong on the timed inputs"),
        ((0.5, 0.5), (math.inf, 1e-3), "the peer's output"),
    ],
)
def test_a_time_counts_only_with_a_right_answer(ours, peer, fault):
    found = row(ours, peer, speedup=2.0)
    if fault:
        assert fault in results.line_of(found)
        assert found.speedup is None
    else:
        assert (found.fault, found.speedup) == (None, 2.0)


def test_a_group_with_a_failure_has_no_mean():
    rows = [row(speedup=2.0), row(speedup=8.0, exporter="dynamo"), row(speedup=0.5, workload="resnet50-32")]
    rows.append(Row(Export(WORKLOADS["resnet50-32"], "dynamo"), failure="crashed"))
    means = {"all": None, "script": 1.0, "dynamo": None, "batch 1": 4.0, "batch 32": None}
    assert results.geometric_means(rows) == pytest.approx(means)


def test_untuned_models_have_a_mean_of_their_own():
    rows = [row(speedup=2.0), row(speedup=1.0, workload="swin_t-1"), row(speedup=9.0, workload="convnext_t-32")]
    assert results.geometric_means(rows) == pytest.approx({"all": 2.0, "script": 2.0, "batch 1": 2.0, "untuned": 3.0})


@pytest.fixture
def reported(tmp_path):
    """Two files, of which the later replaces a row by a failure."""
    costs = {"operations": 798 * 10**9, "weights": 3 * 10**9, "gpu_bytes": 5 * 2**20}
    rows = [
        Row(Export(workload, exporter), dataclasses.replace(row(speedup=2.0).measurement, **costs, **build))
        for workload in WORKLOADS.values()
        for exporter, build in (("script", {"cold": True, "build_seconds": 7.0}), ("dynamo", {}))
    ]
    files = {tmp_path / "a.json": rows, tmp_path / "b.json": [Row(rows[-1].export, failure="crashed")]}
    for path, each in files.items():
        results.write_json(path, results.as_json(each, {}, Settings("cuda", 1, 1, True)))
    return report.read_rows(list(files), "dynamo")


def test_the_report_has_floors_cold_builds_and_only_whole_means(reported):
    lines = report.table(reported).splitlines()
    assert lines[2] == "| ResNet-50, batch 1 | 2.000 | 1.000 | 2.000 | 2.00 | 1.0e-03 | 1.0e-03 | 5 | 7.0 | 5 |"
    assert lines[-1].startswith("| Swin-T, batch 32 | - | failed |")
    assert report.group_means(reported) == pytest.approx({"Batch 1": 2.0, "Batch 32": 2.0})


@pytest.mark.peers
def test_the_chart_has_a_bar_for_each_right_answer(reported, tmp_path):
    report.draw(reported, tmp_path / "speed.svg")
    chart = (tmp_path / "speed.svg").read_text()
    assert "Swin-T, batch 1" in chart
    assert "Swin-T, batch 32" not in chart


@pytest.mark.peers
@pytest.mark.parametrize("form", ["per_class", "best_class"])
def test_detections_may_differ_only_by_borderline_boxes(form):
    import torch

    from bench import detections, yolo

    # The second box is suppressed by the first, and the last is on the threshold.
    boxes = torch.tensor([[[0.0, 0, 10, 10], [1, 0, 11, 10], [20, 0, 30, 10], [40, 0, 50, 10]]])
    scores = torch.tensor([[[0.9, 0.8, 0.7, 0.251], [0.1, 0.1, 0.1, 0.1]]])

    def taking(anchors, label=0, shift=0):
        return yolo.Detections(boxes[0, anchors] + shift, scores[0, label, anchors], torch.full([len(anchors)], label))

    def fault(found):
        return detections.tolerant_fault(found, boxes, scores, form, 0.01)

    expected = yolo.SELECTIONS[form](boxes, scores)
    assert fault(expected) is fault(taking([0, 2])) is None
    assert "neither detected nor suppressed" in fault(taking([0, 3]))
    assert "neither detected nor suppressed" in fault(taking([1, 2]))
    assert "overlap" in fault(taking([0, 1, 2]))
    for wrong in (taking([0, 2], shift=1), taking([0, 2], shift=torch.nan), taking([0, 2], label=1)):
        assert "not among" in fault(wrong)
    assert detections.exact_fault(taking([0, 2, 3]), expected) is None
    assert "2 detections, not 3" in detections.exact_fault(taking([0, 2]), expected)
    assert "missing" in detections.exact_fault(taking([0, 1, 3]), expected)
    assert "order" in detections.exact_fault(taking([2, 0, 3]), expected)


def test_a_worker_outlives_an_exception():
    with contextlib.closing(Worker("os", {"WORD": "kept"}, timeout=60)) as worker:
        with pytest.raises(WorkerError, match="FileNotFoundError"):
            worker.call("stat", "no such file")
        assert worker.call("getenv", "WORD") == "kept"


@pytest.mark.parametrize(
    ("module", "call", "timeout", "message"),
    [("os", ("_exit", 7), 60, "ended with status 7"), ("signal", ("pause",), 0.1, "no answer in 0.1 s")],
)
def test_a_worker_that_dies_or_hangs_is_an_error(module, call, timeout, message):
    with contextlib.closing(Worker(module, {}, timeout)) as worker:
        with pytest.raises(WorkerError, match=message):
            worker.call(*call)
        with pytest.raises(WorkerError):
            worker.call(*call)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bench")

    def run_module(module, *arguments, status=0, device=("--device", "cpu"), models=folder):
        options = [*device, "--models", models, "--json", folder / "out.json"]
        assert subprocess.run([sys.executable, "-m", module, *arguments, *options], cwd=ROOT).returncode == status
        return json.loads((folder / "out.json").read_text())

    run_module.models = folder
    return run_module


@pytest.mark.peers
def test_a_broken_export_fails_the_run_but_not_the_other_rows(run):
    broken = run.models / "minilm-1x128-script"
    broken.mkdir()
    (broken / "model.onnx").write_text("not a model")
    script, dynamo = run("bench", "minilm-1x128", "--runs", "3", status=1)["results"]
    assert "model.onnx" in script["fault"]
    assert dynamo["fault"] is None
    assert 0 < dynamo["ingot"]["fresh_error"] < 1e-4
    assert 0 < dynamo["peer"]["fresh_error"] < 1e-4
    assert dynamo["cold"]
    # Six layers of 128 tokens: the projections, the two wide products, and attention's two.
    assert dynamo["operations"] == 6 * 2 * 128 * (4 * 384 * 384 + 2 * 384 * 1536 + 2 * 128 * 384)
    assert dynamo["weights"] == pytest.approx(6 * (4 * 384 * 384 + 2 * 384 * 1536), rel=0.01)


def features(run, *parts):
    return run("bench", *parts, "--small", "--runs", "2", "--exporter", "script")["features"]


@pytest.mark.peers
def test_padding_dynamic_shapes_and_calls_are_measured(run):
    padding, dynamic, calls = features(run, "padding", "dynamic*", "calls").values()
    assert 0 < padding["real_share"] < 1
    assert 0 < padding["errors"]["fresh with"] < 1e-4
    assert 0 < dynamic["errors"]["dynamic at another shape"] < 1e-4
    assert min(calls["microseconds"].values()) > 0


@pytest.mark.peers
def test_both_sides_generate_what_the_module_would(run):
    found = features(run, "gpt2")
    assert list(found) == ["gpt2-plain", "gpt2-masked"]
    for each in found.values():
        assert len(each["errors"]) == 3
        assert 0 < max(each["errors"].values()) < 1e-4
        assert each["distinct tokens"] > 12
        assert each["each token read"]["speedup"] > 0


@pytest.mark.peers
def test_detectors_suppress_and_are_profiled(run):
    *timed, exact = features(run, "yolo*").values()
    for each, count in zip(timed, exact["detections"].values(), strict=True):
        assert 0 < each["detections"] == count < each["candidates"]
        assert 0 < each["tail_us"] < each["all_us"]


@pytest.mark.peers
def test_engines_are_built_loaded_and_given_new_shapes(run):
    arguments = ["--startup", "minilm-1x128", "--encoder", "minilm", "--new-shapes", "2", "--random-shapes", "2"]
    startup, shapes = run("bench.engines", *arguments)["results"].values()
    assert startup["difference"] == 0
    assert shapes["files_added_to_cache"] == 0
    assert 0 < max(shapes["errors"].values()) < 1e-4
    assert [sample["shapes"] for sample in shapes["memory"]] == [0, 1, 2]


@pytest.mark.peers
def test_the_cpu_is_timed_beside_both_peers(run):
    found = run("bench.cpu", "minilm-1x128", "digits", "start-minilm-1x128", "--rounds", "1", device=())
    speed, small, start = found["results"].values()
    assert list(found["geometric_means"]) == ["onnxruntime", "openvino"]
    assert all(0 < error < 1e-4 for error in [*speed["errors"].values(), *small["errors"].values()])
    assert len(start["bytes"]) == 4
    assert start["bytes"]["ingot, engine"] < start["bytes"]["onnxruntime, model"]


@pytest.mark.peers
def test_quantised_models_are_checked_against_the_peers_error(run, tmp_path):
    found = run("bench.quantised_cpu", "minilm-1x128", "--runs", "2", device=(), models=tmp_path)["results"]
    assert len(found) == 3
    for each in found.values():
        assert each["fault"] is None
        assert max(each["fp32"]["errors"]) < 1e-4 < min(each["int8"]["errors"]) < 0.1


@pytest.mark.peers
def test_the_frameworks_are_timed_beside_the_bare_engine(tmp_path):
    options = "minilm-1x128", "--device", "cpu", "--runs", "2", "--json", tmp_path / "out.json"
    subprocess.run([sys.executable, "-m", "bench.frameworks", *options], cwd=ROOT, check=True)
    (found,) = json.loads((tmp_path / "out.json").read_text())["results"].values()
    assert list(found["milliseconds"]) == ["bare", "provider", "torch.compile"]
    assert all(0 < error < 1e-4 for error in found["errors"].values())
