"""Models in ONNX's text syntax, and their comparison with ONNX Runtime."""

import dataclasses

import numpy as np
import onnx
import onnxruntime
import pytest

import ingot


def parse(text, opset=18):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]>\n{text}')


def real(*shape):
    return np.random.default_rng([len(shape), *shape]).uniform(-1, 1, shape).astype(np.float32)


def whole(values):
    return np.array(values, np.int64)


def strings(values):
    return np.array(values, object)


YES, NO = np.array(True), np.array(False)


def assert_same(actual, expected, tolerance=1e-5):
    if expected is None:
        assert actual is None
    elif isinstance(expected, list):
        assert isinstance(actual, list)
        for one, other in zip(actual, expected, strict=True):
            assert_same(one, other, tolerance)
    elif expected.dtype == object:
        assert (actual.shape, actual.tolist()) == (expected.shape, expected.tolist())
    else:
        np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, strict=True)


@dataclasses.dataclass
class Example:
    text: str
    runs: list  # Each has the inputs in order.
    opset: int = 18
    expected: object = None  # A function of the inputs that gives the outputs, where ONNX Runtime cannot.

    @property
    def model(self):
        return parse(self.text, self.opset)

    def oracle(self):
        if self.expected:
            return lambda inputs: self.expected(*inputs.values())
        model = self.model
        # ONNX Runtime holds outputs to their declared shapes, which these models state loosely.
        for output in model.graph.output:
            if output.type.HasField("tensor_type"):
                output.type.tensor_type.ClearField("shape")
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level = 3
        options.intra_op_num_threads = 1
        session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
        return lambda inputs: session.run(None, {name: value for name, value in inputs.items() if value is not None})

    def check(self, engine, tolerance=1e-5):
        model, oracle = self.model, self.oracle()
        for values in self.runs:
            inputs = {info.name: value for info, value in zip(model.graph.input, values, strict=True)}
            outputs = engine.run(inputs)
            assert_same([outputs[info.name] for info in model.graph.output], oracle(inputs), tolerance)

    def check_built_and_loaded(self, device, folder):
        engine = ingot.build(self.model, device=device)
        self.check(engine)
        engine.save(folder / "model.ingot")
        self.check(ingot.load(folder / "model.ingot", device=device))


def each(examples):
    return pytest.mark.parametrize("example", examples.values(), ids=examples)
