"""The test cases of the `onnx` package, and those among them that cannot pass."""

import contextlib
import dataclasses
import fcntl
import functools
import pickle
import re
import warnings
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test import loader, runner

# By reason: the names of the cases, and what the refusal must name.
REFUSED = {
    "training": [
        ("test_(adagrad|adam|momentum|nesterov_momentum)(_multiple)?", "Adagrad|Adam|Momentum"),
        ("test_gradient_of_add(_and_mul)?", "Gradient"),
    ],
    "ai.onnx.ml": [("test_ai_onnx_ml_.*", "ArrayFeatureExtractor|Binarizer|LabelEncoder|TreeEnsemble")],
    "image decoding": [("test_image_decoder_.*", "ImageDecoder")],
    "a given random stream": [("test_training_dropout(_default)?(_mask)?", "Dropout")],
}


def is_a_draw(inputs, actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, inputs[0].shape)
    assert np.isin(actual, [0, 1]).all()
    return actual


def exact_inverse_dft(inputs, _, expected):
    spectrum = np.fft.ifft(inputs[0].astype(np.float64) @ [1, 1j], axis=1)
    return np.stack([spectrum.real, spectrum.imag], -1).astype(expected.dtype)


def exact_attention(inputs, _, expected, causal):
    q, k, v = (x.astype(np.float64) for x in inputs)
    weights = np.exp(q @ k.swapaxes(2, 3) / np.sqrt(q.shape[3]))
    weights = np.tril(weights) if causal else weights
    return (weights / weights.sum(3, keepdims=True) @ v).astype(expected.dtype)


# Models that run, but whose expected values are not the only right ones, or not right within the tolerance. They do not
# count as passed. Each has a function of the inputs, the result and the expected value, which gives what to expect.
INCOMPARABLE = {
    "a given random stream": ("test_bernoulli.*", is_a_draw),
    "an expected 2e-7 for an exact 0": ("test_dft_inverse(_opset19)?", exact_inverse_dft),
}
# These expect what rounding to float16 after every step gives, which is itself most of the tolerance from the exact
# result. A GPU rounds less often, and differs from it by two units in the last place.
INCOMPARABLE_ON_GPU = {
    "float16 attention, against the exact result": (
        "test_attention_4d_fp16",
        functools.partial(exact_attention, causal=False),
    ),
    "float16 causal attention, against the exact result": (
        "test_attention_4d_causal_fp16(_expanded)?",
        functools.partial(exact_attention, causal=True),
    ),
}


@dataclasses.dataclass(frozen=True)
class Case:
    name: str
    model: onnx.ModelProto
    data_sets: list  # Of inputs and expected outputs.
    rtol: float
    atol: float

    def refusal(self):
        """The reason and the pattern of the message, if it is listed."""
        for reason, entries in REFUSED.items():
            for names, message in entries:
                if re.fullmatch(names, self.name):
                    return reason, message
        return None


@contextlib.contextmanager
def locked(folder):
    """Keeps pytest's other processes out."""
    with (folder / "lock").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def node_cases(folder):
    """Making them takes a good part of a minute, so they are kept in `folder`."""
    path = folder / f"onnx-{onnx.__version__}-numpy-{np.__version__}.pickle"
    with locked(folder):
        if not path.exists():
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                made = loader.load_model_tests(kind="node")
            path.with_suffix(".part").write_bytes(pickle.dumps(made))
            path.with_suffix(".part").rename(path)
    return [
        Case(case.name, case.model, [tuple(map(arrays, pair)) for pair in case.data_sets], case.rtol, case.atol)
        for case in sorted(pickle.loads(path.read_bytes()), key=lambda case: case.name)
    ]


def arrays(values):
    return [numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value for value in values]


def stored_cases(kind):
    """Those of a folder such as `simple`."""
    cases = []
    for case in sorted(loader.load_model_tests(kind=kind), key=lambda case: case.name):
        folder = Path(case.model_dir)
        model = onnx.load(folder / "model.onnx")
        data_sets = [
            (read_values(data, "input", fed_inputs(model)), read_values(data, "output", model.graph.output))
            for data in sorted(folder.glob("test_data_set_*"))
        ]
        cases.append(Case(case.name, model, data_sets, case.rtol, case.atol))
    return cases


def light_cases():
    """Whole classifiers whose weights are constants, with the input that ONNX's runner makes up."""
    cases = []
    for case in sorted(loader.load_model_tests(kind="real"), key=lambda case: case.name):
        path = Path(onnx.__file__).parents[1] / case.url
        model = onnx.load(path)
        inputs = [runner.Runner.generate_dummy_data(info) for info in fed_inputs(model)]
        expected = read_values(path.parent, f"{path.stem}_output", model.graph.output)
        cases.append(Case(case.name, model, [(inputs, expected)], case.rtol, case.atol))
    return cases


def fed_inputs(model):
    constants = {tensor.name for tensor in model.graph.initializer}
    return [info for info in model.graph.input if info.name not in constants]


def read_values(folder, prefix, infos):
    values = []
    for index, info in enumerate(infos):
        data = (folder / f"{prefix}_{index}.pb").read_bytes()
        if info.type.HasField("sequence_type"):
            values.append(numpy_helper.to_list(onnx.SequenceProto.FromString(data)))
        else:
            values.append(numpy_helper.to_array(onnx.TensorProto.FromString(data)))
    return values
