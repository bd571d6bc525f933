"""The example plugins, and operators that are written in Python."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tiny_models as tiny

import ingot

INCLUDE = Path(__file__).parents[2] / "include"


@pytest.fixture
def libraries(cli):
    return Path(cli.program).resolve().parents[1] / "lib"


@pytest.fixture
def swish_library(libraries):
    return libraries / "libswish.so"


def swish(x, beta=1.0):
    return x / (1 + np.exp(-beta * x))


@ingot.composition("com.example::Swish")
def composed_swish(network, x, beta=1.0):
    return network.add("Mul", x, network.add("Sigmoid", network.add("Mul", x, np.float32(beta))))


def between_products():
    network = ingot.Network()
    x = network.input("x", "float32", ["batch", 16])
    hidden = network.add("com.example::Swish", network.add("MatMul", x, tiny.WEIGHT), beta=1.5)
    bias = network.add("com.example::Swish", tiny.normal(16))
    network.output(network.add("Gemm", hidden, tiny.WEIGHT.T, bias), "y")
    return network


def between_products_answer(x):
    return swish(x.astype(np.float64) @ tiny.WEIGHT, 1.5) @ tiny.WEIGHT.T + swish(tiny.normal(16))


def one_node(op, shape=("n",), **attributes):
    network = ingot.Network()
    network.output(network.add(op, network.input("x", "float32", shape), **attributes), "y")
    return network


@pytest.fixture(params=["library", "function", "composition"])
def plugin(request, swish_library):
    if request.param == "library":
        return swish_library
    return composed_swish if request.param == "composition" else ingot.operator("com.example::Swish")(swish)


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("fp16", 3e-3)])
def test_an_operator_runs_and_survives_saving(device, plugin, precision, tolerance, tmp_path):
    engine = ingot.build(between_products(), device=device, precision=precision, plugins=[plugin])
    assert engine.outputs[0].shape == ("batch", 16)
    inputs = [{"x": tiny.normal(batch, 16)} for batch in (3, 70, 1)]
    first = [engine.run(each)["y"] for each in inputs]
    for each, y in zip(inputs, first, strict=True):
        assert tiny.relative_l2(y, between_products_answer(each["x"])) < tolerance
    assert engine.run({"x": tiny.normal(0, 16)})["y"].shape == (0, 16)

    for name in "first", "second":
        engine.save(tmp_path / name)
        engine = ingot.load(tmp_path / name, device=device, plugins=[] if plugin is composed_swish else plugin)
        for each, y in zip(inputs, first, strict=True):
            assert engine.run(each)["y"].tobytes() == y.tobytes()
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()


def test_threads_share_an_engine(plugin):
    engine, x = ingot.build(between_products(), device="cpu", plugins=plugin), tiny.normal(5, 16)
    with ThreadPoolExecutor(4) as pool:
        for outputs in pool.map(engine.run, [{"x": x}] * 40):
            assert tiny.relative_l2(outputs["y"], between_products_answer(x)) < 1e-5


def test_the_layers_around_an_operator_are_quantised(plugin):
    samples = [tiny.normal(32, 16, seed=seed) for seed in range(4)]
    engine = ingot.build(between_products(), device="cpu", precision="int8", calibrate=samples, plugins=plugin)
    assert 1e-3 < tiny.relative_l2(engine.run({"x": samples[0]})["y"], between_products_answer(samples[0])) < 0.05


@pytest.mark.gpu
def test_only_a_host_function_is_a_fallback():
    function = ingot.operator("com.example::Swish")(swish)
    assert ingot.build(between_products(), device="cuda", plugins=function).inspect()["fallbacks"]
    with pytest.raises(ingot.Error, match="no CUDA function"):
        ingot.build(between_products(), device="cuda", plugins=function, fallback=False)
    assert not ingot.build(between_products(), device="cuda", plugins=composed_swish).inspect()["fallbacks"]


def test_the_command_line(cli, swish_library, tmp_path):
    model, engine = tmp_path / "model.onnx", tmp_path / "model.ingot"
    model.write_bytes(between_products().SerializeToString())
    assert "a plugin can add it" in cli("build", model, "-o", engine, status=2).stderr
    cli("build", model, "-o", engine, "--device", "cpu", "--plugin", swish_library)
    for file in model, engine:
        assert cli.json("verify", file, "--device", "cpu", "--plugin", swish_library.name, cwd=swish_library.parent)[
            "passed"
        ]
    assert cli.json("verify", model, "--device", "cpu", "--plugin", swish_library, "--layers")["error_starts"] is None
    assert "needs the operator com.example::Swish from a plugin" in cli("inspect", engine, status=2).stderr


def yolo_answer(heads, strides, anchors, least, limit, most):
    rows = []
    for head, stride, sizes in zip(heads, strides, anchors, strict=True):
        fields = head.reshape(3, -1, *head.shape[1:]).astype(np.float64)
        squashed = 1 / (1 + np.exp(-fields))
        scores = squashed[:, 4:5] * squashed[:, 5:]
        for anchor, label, y, x in np.argwhere(scores > least):
            centre = (np.array([x, y]) + squashed[anchor, :2, y, x]) * stride
            half = sizes[anchor] * np.exp(fields[anchor, 2:4, y, x]) / 2
            rows.append(np.array([*centre - half, *centre + half, scores[anchor, label, y, x], label]))

    def overlap(a, b):
        shared = np.prod(np.maximum(np.minimum(a[2:4], b[2:4]) - np.maximum(a[:2], b[:2]), 0))
        return shared / (np.prod(a[2:4] - a[:2]) + np.prod(b[2:4] - b[:2]) - shared)

    kept = []
    for row in sorted(rows, key=lambda row: -row[4]):
        if not any(other[5] == row[5] and overlap(other, row) > limit for other in kept):
            kept.append(row)
    assert 0 < len(kept) < len(rows)
    return np.array(kept[:most])


@pytest.mark.parametrize("most", [5, 200])
def test_yolo(device, libraries, most):
    strides, anchors = [32, 16], np.abs(tiny.normal(2, 3, 2)) * 60 + 30
    network = ingot.Network()
    names = [network.input(f"head{i}", "float32", ["batch", 24, f"h{i}", f"w{i}"]) for i in range(2)]
    attributes = {"strides": strides, "anchors": anchors.ravel().tolist(), "score_threshold": 0.4, "max_boxes": most}
    for name in network.add_node("com.example::YoloV3", names, ["boxes", "counts"], iou_threshold=0.25, **attributes):
        network.output(name)
    engine = ingot.build(network, device=device, plugins=libraries / "libyolo.so")
    assert [info.shape for info in engine.outputs] == [("batch", most, 6), ("batch",)]
    heads = [tiny.normal(2, 24, 2, 3, seed=1), tiny.normal(2, 24, 4, 6, seed=2)]
    outputs = engine.run(dict(zip(names, heads, strict=True)))
    for image, (boxes, count) in enumerate(zip(outputs["boxes"], outputs["counts"], strict=True)):
        expected = yolo_answer([head[image] for head in heads], strides, anchors, 0.4, 0.25, most)
        np.testing.assert_allclose(boxes[:count], expected, rtol=1e-5, atol=1e-4)
        assert not boxes[count:].any()


@pytest.mark.parametrize("length", [lambda n: 2 * n, lambda n: min(n, 50), lambda n: n + n % 2, lambda n: max(n, 3)])
def test_sizes_that_the_rule_computes(length):
    @ingot.operator("Resized", shapes=lambda x: [(x.dtype, [length(x.shape[0])])])
    def resized(x):
        return np.resize(x, length(len(x)))

    network = ingot.Network()
    network.output(network.add("Neg", network.add("any.domain::Resized", network.input("x", "float32", ["n"]))), "y")
    engine = ingot.build(network, device="cpu", plugins=resized)
    for x in map(tiny.normal, (1, 2, 7, 64)):
        np.testing.assert_array_equal(engine.run({"x": x})["y"], -resized(x))


def halved(n):
    assert n % 2 == 0
    return n // 2


def only_for_ten(n):
    assert n in (10, 64)
    return n // 2


@pytest.mark.parametrize(
    ("length", "sizes", "n"),
    [
        (lambda n: -(-n // 32) * 32, "32..64..512", 40),
        (halved, None, 8),
        (only_for_ten, "1..64..99", 10),
        (lambda n: 5 if n == 77 else n, None, 77),
    ],
)
def test_a_shape_that_is_read_is_right_or_an_error(length, sizes, n):
    resized = ingot.operator("Resized", shapes=lambda x: [(x.dtype, [length(x.shape[0])])])(
        lambda x: np.resize(x, length(len(x)))
    )
    network = ingot.Network()
    network.output(network.add("Shape", network.add("Resized", network.input("x", "float32", ["n"]))), "y")
    engine = ingot.build(network, device="cpu", plugins=resized, shapes=sizes and {"n": sizes})
    if n == 77:
        with pytest.raises(ingot.Error, match=r"Resized_\d.*came out as float32\[5\]"):
            engine.run({"x": tiny.normal(n)})
    else:
        assert engine.run({"x": tiny.normal(n)})["y"].tolist() == [length(n)]


def test_exiting_while_a_daemon_thread_is_in_a_function_is_clean():
    script = """if True:
        import threading, time, ingot, numpy as np
        network = ingot.Network()
        network.output(network.add("Nap", network.input("x", "float32", [2])))
        engine = ingot.build(network, device="ref", plugins=ingot.operator("Nap")(lambda x: time.sleep(1e-4) or x))
        def work():
            while True:
                engine.run({"x": np.ones(2, np.float32)})
        for _ in range(4):
            threading.Thread(target=work, daemon=True).start()
        time.sleep(0.05)
    """
    assert [subprocess.run([sys.executable, "-c", script], check=False).returncode for _ in range(5)] == [0] * 5


def test_attributes_of_every_kind_reach_a_function_after_loading(tmp_path):
    seen = []

    @ingot.operator("test::Look")
    def look(x, **attributes):
        seen.append({**attributes, "table": attributes["table"].tolist()})
        return x

    given = {"count": 3, "scale": 0.5, "mode": "é", "axes": [1, 2], "gains": [1.5], "names": ["a", "b"]}
    ingot.build(one_node("test::Look", table=np.int8([[1, 2]]), **given), device="ref", plugins=look).save(
        tmp_path / "e"
    )
    ingot.load(tmp_path / "e", device="ref", plugins=look).run({"x": tiny.normal(2)})
    assert seen == [{**given, "table": [[1, 2]]}]


@pytest.mark.parametrize(
    ("plugin", "message"),
    [
        (ingot.operator("Op")(lambda x: 1 / 0), r"(?s)Op_\d.*ZeroDivisionError"),
        (ingot.operator("Op")(lambda x: x[1:]), r"gave float32\[1\], but its shape rule gives float32\[2\]"),
        (ingot.operator("Op")(lambda x: x.astype(np.float64)), "gave float64"),
        (ingot.operator("Op")(lambda x: (x, x)), "2 results"),
        (ingot.operator("Op", shapes=lambda x: [(x.dtype, [-1])])(abs), "not negative"),
        (ingot.operator("Op", shapes=lambda x: x.shape)(abs), r"list of \(dtype, shape\)"),
        (ingot.composition("Op")(lambda network, x: network.add("Op", x)), "calls itself"),
        (ingot.composition("Op")(lambda network, x: None), "must be a string"),
        (ingot.composition("Op")(lambda network, x: network.add("Sharpen", x)), "Sharpen"),
        ([composed_swish, composed_swish], "given twice"),
        ("missing.so", "cannot load the plugin missing.so"),
        ("libm.so.6", "not a plugin of Ingot's"),
        (swish, "must be a path"),
    ],
)
def test_mistakes(plugin, message):
    with pytest.raises(ingot.Error, match=message):
        ingot.build(one_node("test::Op"), device="ref", plugins=plugin).run({"x": tiny.normal(2)})


def test_a_library_reports_what_it_refuses(swish_library):
    with pytest.raises(ingot.Error, match=r"Swish_\d.*the attribute beta is of the wrong type"):
        ingot.build(one_node("com.example::Swish", beta="high"), device="ref", plugins=swish_library).run(
            {"x": tiny.normal(2)}
        )


def test_a_plugin_from_a_later_release_is_refused(tmp_path):
    source = """#include <ingot/plugin_c.h>
    const ingot_plugin* ingot_get_plugin(void) {
        static const ingot_plugin later = {INGOT_PLUGIN_VERSION + 1, 0, 0};
        return &later;
    }
    """
    command = ["cc", "-std=c99", "-shared", "-fPIC", "-I", INCLUDE, "-x", "c", "-", "-o", tmp_path / "later.so"]
    subprocess.run(command, input=source, text=True, check=True)
    with pytest.raises(ingot.Error, match="version 2 of the plugin interface.*upgrade"):
        ingot.build(tiny.dense(), device="ref", plugins=tmp_path / "later.so")
