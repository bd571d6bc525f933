"""The option that does no work on padding, from Python and from the command line."""

import networks
import numpy as np
import pytest
import tiny_models as tiny

import ingot


def encoder():
    return networks.encoder("batch", "length", width=64, heads=2, layers=1)


def test_real_tokens_keep_their_values_and_padding_is_zero(device, tmp_path):
    model = encoder()
    built = ingot.build(model, device=device, skip_padding=True)
    built.save(tmp_path / "encoder.ingot")
    for engine in (built, ingot.load(tmp_path / "encoder.ingot", device=device)):
        for lengths in ([1], [3, 17, 9]):
            inputs = networks.padded_tokens(lengths, 0, 100)
            states, is_real = engine.run(inputs)["states"], inputs["attention_mask"] == 1
            assert tiny.relative_l2(states[is_real], networks.onnx_runtime_answer(model, inputs)[is_real]) <= 1e-4
            assert not states[~is_real].any()


def test_a_model_with_no_mask_is_refused():
    with pytest.raises(ingot.Error, match="mask"):
        ingot.build(tiny.dense(), device="ref", skip_padding=True)


def test_verify_expects_the_zeros(cli, device, tmp_path):
    model, engine = tiny.save(encoder(), tmp_path / "encoder.onnx"), tmp_path / "encoder.ingot"
    np.savez(tmp_path / "inputs.npz", **networks.padded_tokens([3, 17, 9], 0, 100))
    flags = ["--device", device, "--input", tmp_path / "inputs.npz"]
    assert "skipping padding too" in cli("verify", model, "--skip-padding", "--precision", "fp16", *flags).stdout
    cli("build", model, "-o", engine, "--skip-padding", "--device", device)
    assert cli.json("verify", engine, *flags)["passed"]
    assert cli.json("run", engine, *flags)["outputs"][0]["values"][-64:] == [0] * 64
    assert "leave --skip-padding out" in cli("run", engine, "--skip-padding", *flags, status=2).stderr
