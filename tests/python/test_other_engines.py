"""A BERT that was written for another engine costs what the plain one does."""

import json
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

from bench import bert_forms

SIZES = bert_forms.Sizes(layers=2, hidden=128, heads=2, inner=256, words=50, positions=64)


def launches_of(cli, form, shapes, folder):
    """Each product and attention with its settings and all but its views, and the tactic of any other launch."""
    onnx.save(bert_forms.FORMS[form](SIZES, bert_forms.seeded_weights(SIZES)), folder / form)
    sizes = [word for shape in shapes for word in ("--shape", shape)]
    plan = cli.json("inspect", folder / form, "--precision", "fp16", "--target", "sm_90a", *sizes)
    assert (plan["stages"], plan["fallbacks"]) == (1, [])
    return sorted(
        (each["recipe"], [op for op in each["ops"] if op not in ("Reshape", "Slice")])
        if each["tactic"] != "generated"
        else ("generated", [])
        for each in plan["launches"]
    )


@pytest.mark.parametrize(
    "shapes", [("batch=4", "length=32"), ("batch=1..4..8", "length=1..32..64")], ids=["fixed", "dynamic"]
)
def test_every_form_plans_the_same_launches(cli, shapes, tmp_path):
    plain = launches_of(cli, "plain", shapes, tmp_path)
    assert sum(recipe.startswith("attention wgmma") for recipe, _ in plain) == SIZES.layers
    assert launches_of(cli, "tensorrt", shapes, tmp_path) == plain
    assert launches_of(cli, "onnxruntime", shapes, tmp_path) == plain


@pytest.mark.large
def test_the_benchmark(tmp_path):
    options = "--device", "cpu", "--layers", "1", "--json", tmp_path / "out.json"
    subprocess.run([sys.executable, "-m", "bench.other_engines", *options], cwd=Path(__file__).parents[2], check=True)
    found = json.loads((tmp_path / "out.json").read_text())["results"]
    assert list(found) == list(bert_forms.FORMS)
    assert all(0 < each["error"] < 1e-4 and each["milliseconds"] > 0 for each in found.values())
