"""Models and programs that were made for ONNX Runtime, with Ingot as its provider."""

import importlib
from pathlib import Path

import numpy as np
import ort_sessions as ort
import pytest

import ingot

pytestmark = [ort.needs_provider, pytest.mark.applications]

ROOT = Path(__file__).parents[2]


def package(name):
    pytest.importorskip(name.split(".")[0], reason="`make test-applications` installs it")
    return importlib.import_module(name)


@pytest.mark.filterwarnings("ignore:Stochastic Optimizer")
def test_a_scikit_learn_pipeline_is_split_around_its_network(device):
    images, labels = package("sklearn.datasets").load_digits(return_X_y=True)
    images = images.astype(np.float32)
    images[::7, 20] = np.nan
    pipeline = package("sklearn.pipeline").make_pipeline(
        package("sklearn.impute").SimpleImputer(),
        package("sklearn.preprocessing").StandardScaler(),
        package("sklearn.neural_network").MLPClassifier((32, 16), max_iter=40, random_state=0),
    )
    pipeline.fit(images, [f"digit {label}" for label in labels])

    made = ort.session(package("skl2onnx").to_onnx(pipeline, images[:1], target_opset=18), device)
    (network,) = [operators for operators in ort.subgraphs(made) if "Softmax" in operators]
    assert network.count("Relu") == 2 and network.count("Gemm") + network.count("MatMul") == 3
    assert {"Imputer", "Scaler", "ArrayFeatureExtractor", "ZipMap"} <= set(ort.left(made))
    names, chances = made.run(None, {"X": images})
    assert names.tolist() == pipeline.predict(images).tolist()
    table = [[row[name] for name in pipeline.classes_] for row in chances]
    np.testing.assert_allclose(table, pipeline.predict_proba(images), atol=1e-5)


def test_magika_says_the_same_of_the_projects_files(device, tmp_path):
    magika = package("magika")
    patterns = ("docs/*", "examples/**/*.*", "scripts/*", "cmake/*", "*.toml", "*.json")
    paths = [path for pattern in patterns for path in sorted(ROOT.glob(pattern)) if path.is_file()]
    expected = magika.Magika().identify_paths(paths)
    with ingot.ort.intercept(device=device, dump_subgraphs=tmp_path):
        actual = magika.Magika().identify_paths(paths)

    assert len(list(tmp_path.iterdir())) == 1
    assert len({result.output.label for result in expected}) > 5
    assert [result.output.label for result in actual] == [result.output.label for result in expected]
    difference = max(abs(one.score - other.score) for one, other in zip(actual, expected, strict=True))
    print(f"measured: Magika on {device} names {len(paths)} files alike; its scores differ by {difference:.1e}")
    # Its norms cancel digits: without Ingot, its logits are already 1e-4 from those in float64.
    assert difference < 1e-3
