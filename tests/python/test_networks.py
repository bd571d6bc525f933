"""Whole networks with seeded weights: right on every device, and planned for GPUs that need not be here."""

import json
import os
import pty
import subprocess

import networks
import pytest
from tiny_models import normal, relative_l2, save

import ingot


def small_resnet(batch):
    return networks.resnet(batch, 64, widths=(32, 64), blocks=2, classes=16)


def small_encoder(batch, length):
    return networks.encoder(batch, length, width=128, heads=2, layers=2)


MODELS = {
    "resnet": lambda: small_resnet(2),
    "resnet-dynamic": lambda: small_resnet("batch"),
    "encoder": lambda: small_encoder(2, 48),
    "encoder-dynamic": lambda: small_encoder("batch", "length"),
}
INPUTS = {
    "resnet": lambda: [{"images": normal(2, 3, 64, 64)}],
    "resnet-dynamic": lambda: [{"images": normal(batch, 3, 64, 64)} for batch in (1, 3)],
    "encoder": lambda: [networks.padded_tokens([48, 20], 0, 100)],
    "encoder-dynamic": lambda: [networks.padded_tokens(lengths, 0, 100) for lengths in ([1], [3, 70, 33])],
}


@pytest.mark.parametrize(("precision", "limit"), [("fp32", 1e-4), ("fp16", 1e-2)])
@pytest.mark.parametrize("name", MODELS)
def test_agrees_with_onnx_runtime(name, device, precision, limit):
    model = MODELS[name]()
    engine = ingot.build(model, device=device, precision=precision)
    for inputs in INPUTS[name]():
        assert relative_l2(*engine.run(inputs).values(), networks.onnx_runtime_answer(model, inputs)) <= limit


LAUNCHES = {
    ("resnet", "sm_90a"): 13,
    ("resnet", "sm_86"): 15,
    ("encoder-dynamic", "sm_90a"): 16,
    ("encoder-dynamic", "sm_86"): 18,  # cuBLASLt cannot fuse the two GELUs.
}


@pytest.mark.parametrize(("name", "target"), LAUNCHES)
def test_plans_for_an_absent_gpu(name, target, cli, tmp_path):
    """A terminal is shown the build's progress, which tells of a kernel that spills registers."""
    path = save(MODELS[name](), tmp_path / "model.onnx")
    report = tmp_path / "report.json"
    terminal, errors = pty.openpty()
    with report.open("w") as output:
        command = [cli.program, "inspect", path, "--precision", "fp16", "--target", target, "--json"]
        subprocess.run(
            command, stdout=output, stderr=errors, check=True, env=os.environ | {"INGOT_CACHE_DIR": str(tmp_path)}
        )
    progress = os.read(terminal, 1 << 16).decode()
    os.close(terminal)
    os.close(errors)
    assert "planning for" in progress
    assert "spills" not in progress
    plan = json.loads(report.read_text())
    assert (len(plan["launches"]), plan["fallbacks"]) == (LAUNCHES[name, target], [])
