"""Published architectures against ONNX Runtime. `make test-models` prints the table."""

import time

import numpy as np
import onnxruntime
import pytest
import real_models
from real_models import uses
from tiny_models import relative_l2

import ingot

pytestmark = pytest.mark.peers

LIMIT = 1e-4


def variants():
    for name in real_models.MODULES:
        if name not in real_models.ONLY_SEEDED:
            yield pytest.param(name, "trained", "cpu", marks=pytest.mark.download)
        yield pytest.param(name, "seeded", "cpu")
        yield pytest.param(name, "seeded", "cuda", marks=pytest.mark.gpu)


def exported(name, weights, scratch):
    from huggingface_hub.errors import LocalEntryNotFoundError

    try:
        return real_models.exported(name, weights, scratch)
    except OSError as error:
        if not any(isinstance(each, LocalEntryNotFoundError) for each in (error, error.__cause__)):
            raise
        pytest.skip(f"{name} cannot be downloaded")


class Oracle:
    def __init__(self, path):
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        options.intra_op_num_threads = 2
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        self.session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        self.shapes = {given.name: given.shape for given in self.session.get_inputs()}

    def __call__(self, inputs):
        names = [output.name for output in self.session.get_outputs()]
        return dict(zip(names, self.session.run(names, inputs), strict=True))


class Subject:
    def __init__(self, path, device):
        start = time.perf_counter()
        self.engine = ingot.build(path, device=device)
        self.build_seconds = time.perf_counter() - start
        self.shapes = {given.name: given.shape for given in self.engine.inputs}

    def __call__(self, inputs):
        return self.engine.run(inputs)


def errors_between(actual_runs, expected_runs):
    """Of each output of floats. All else must be equal."""
    for run, (actual, expected) in enumerate(zip(actual_runs, expected_runs, strict=True)):
        for name, wanted in expected.items():
            where = f"{name} of run {run}"
            assert (actual[name].dtype, actual[name].shape) == (wanted.dtype, wanted.shape), where
            if np.issubdtype(wanted.dtype, np.floating):
                yield relative_l2(actual[name], wanted)
            else:
                np.testing.assert_array_equal(actual[name], wanted, err_msg=where)


@pytest.mark.parametrize(("name", "weights", "device"), list(variants()))
def test_agrees_with_onnx_runtime(name, weights, device, tmp_path):
    folder = exported(name, weights, tmp_path)
    use, subjects = getattr(uses, name), []

    def load(file):
        subjects.append(Subject(folder / f"{file}.onnx", device))
        return subjects[-1]

    expected = list(use(lambda file: Oracle(folder / f"{file}.onnx")))
    error = np.max(list(errors_between(use(load), expected)))
    seconds = sum(subject.build_seconds for subject in subjects)
    fallbacks = [fallback for subject in subjects for fallback in subject.engine.inspect()["fallbacks"]]
    print(
        f"measured: {name:10} {weights:7} on {device:4}: worst relative L2 {error:.1e}, built in {seconds:4.1f} s,",
        f"{len(fallbacks)} nodes on another back end",
    )
    assert error <= LIMIT
    assert device == "cpu" or fallbacks == []


@pytest.mark.download
def test_flan_t5s_encoder_passes_the_range_of_half_and_is_right_in_fp16(device, tmp_path):
    import transformers

    path = exported("flan_t5", "trained", tmp_path) / "encoder.onnx"
    texts = ["Translate to German: The garden behind the house is full of roses.", "At what heat does water boil?"]
    inputs = dict(
        transformers.AutoTokenizer.from_pretrained("google/flan-t5-small")(texts, padding=True, return_tensors="np")
    )
    engine = ingot.build(path, device=device, precision="fp16")
    error = relative_l2(engine.run(inputs)["encoded"], Oracle(path)(inputs)["encoded"])
    wide = [remark for remark in engine.inspect()["remarks"] if "(MatMul) stays in float32" in remark]
    print(f"measured: flan_t5 on {device} in fp16: relative L2 {error:.1e}, {len(wide)} products in fp32")
    assert error <= 1e-2
    assert 0 < len(wide) <= 8
    assert all("DenseReluDense/wo" in remark for remark in wide)
