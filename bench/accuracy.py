"""Quantises trained models, and compares them with FP32 on inputs that were not used to calibrate."""

import argparse
import dataclasses
import json
import logging
import re
import tempfile
from collections.abc import Callable, Iterator
from importlib import resources
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnxruntime import quantization

import ingot
from bench import machine
from bench.options import make_parser, positive

Array = NDArray[np.float32]
Inputs = dict[str, NDArray[np.float32] | NDArray[np.int64]]
Run = Callable[[Inputs], Array]

CLASSIFIERS = {"resnet18": "resnet18.a1_in1k", "resnet50": "resnet50.a1_in1k"}
MODELS = (*CLASSIFIERS, "minilm")
TARGETS = {"agreement": 0.9, "centred cosine": 0.97, "cosine": 0.99}
# Every second one is never calibrated on.
PHOTOGRAPHS = (
    *("motorcycle_left.png", "astronaut.png", "coffee.png", "chelsea.png", "ihc.png", "rocket.jpg"),
    *("camera.png", "coins.png", "hubble_deep_field.jpg", "retina.jpg"),
)
MEAN, DEVIATION = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)
BATCH = 4


@dataclasses.dataclass(frozen=True)
class Case:
    path: Path
    calibration: list[Inputs]
    held_out: list[Inputs]
    precisions: tuple[str, ...]
    compare: Callable[[list[Array], list[Array]], dict[str, float]]


def crops(names: tuple[str, ...], count: int, seed: int) -> list[Inputs]:
    """Squares of 40% to 100% of the shorter side, from each photograph in turn."""
    from PIL import Image

    photographs = [Image.open(str(resources.files("skimage") / "data" / name)).convert("RGB") for name in names]
    random = np.random.default_rng(seed)
    pixels = []
    for index in range(count):
        photograph = photographs[index % len(names)]
        side = int(min(photograph.size) * random.uniform(0.4, 1))
        left, top = (int(random.integers(0, size - side + 1)) for size in photograph.size)
        pixels.append(np.asarray(photograph.crop((left, top, left + side, top + side)).resize((224, 224))))
    images = ((np.array(pixels, np.float32) / 255 - MEAN) / DEVIATION).transpose(0, 3, 1, 2)
    return [{"images": np.ascontiguousarray(images[start : start + BATCH])} for start in range(0, count, BATCH)]


def cosines(first: Array, second: Array) -> Array:
    return np.asarray((first * second).sum(1) / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1))


def compare_logits(actual: list[Array], expected: list[Array]) -> dict[str, float]:
    first, second = (logits - logits.mean(1, keepdims=True) for logits in map(np.concatenate, (actual, expected)))
    agrees = first.argmax(1) == second.argmax(1)
    return {
        "agreement": float(agrees.mean()),
        "on other photographs": float(agrees[1::2].mean()),
        "centred cosine": float(cosines(first, second).mean()),
        "least": float(cosines(first, second).min()),
    }


def classifier(name: str, folder: Path, samples: int, tests: int) -> Case:
    path = folder / f"{CLASSIFIERS[name]}.onnx"
    if not path.exists():
        import timm
        import torch

        from bench import models

        module = timm.create_model(CLASSIFIERS[name], pretrained=True).eval()
        partial = path.with_suffix(".partial")
        models.export(module, {"images": torch.zeros(2, 3, 224, 224)}, partial, "script", dynamic=True)
        partial.rename(path)
    return Case(path, crops(PHOTOGRAPHS[::2], samples, 0), crops(PHOTOGRAPHS, tests, 1), ("int8",), compare_logits)


def sentences() -> list[str]:
    """Those of Python's language reference, which comes with Python, in a seeded order."""
    from pydoc_data.topics import topics

    text = " ".join(" ".join(topics.values()).split())
    found = sorted(set(re.findall(r"(?<=\. )[A-Z][a-z][^.=|_]{30,250}\.(?= )", text)))
    return [found[index] for index in np.random.default_rng(0).permutation(len(found))]


def minilm(samples: int, tests: int) -> Case:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    repository = "Xenova/all-MiniLM-L6-v2"
    tokenizer = Tokenizer.from_file(hf_hub_download(repository, "tokenizer.json"))
    tokenizer.enable_padding()

    def batches(texts: list[str]) -> Iterator[Inputs]:
        for start in range(0, len(texts), BATCH):
            rows = tokenizer.encode_batch(texts[start : start + BATCH])
            fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
            yield {name: np.array([getattr(row, field) for row in rows], np.int64) for name, field in fields.items()}

    texts = sentences()
    if samples + tests > len(texts):
        raise SystemExit(f"there are only {len(texts)} sentences; ask for fewer with --samples and --tests")
    held_out = list(batches(texts[samples : samples + tests]))

    def embeddings(states: list[Array]) -> Array:
        pairs = zip(states, held_out, strict=True)
        return np.concatenate([(state * inputs["attention_mask"][..., None]).sum(1) for state, inputs in pairs])

    def compare(actual: list[Array], expected: list[Array]) -> dict[str, float]:
        found = cosines(embeddings(actual), embeddings(expected))
        return {"cosine": float(found.mean()), "least": float(found.min())}

    path = Path(hf_hub_download(repository, "onnx/model.onnx"))
    return Case(path, list(batches(texts[:samples])), held_out, ("int8", "fp8"), compare)


def in_onnx_runtime(path: Path) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = machine.cores()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    # Without VNNI, its integer sums would saturate.
    options.add_session_config_entry("session.x64quantprecision", "1")
    session = onnxruntime.InferenceSession(str(path), options)
    return lambda inputs: session.run(None, inputs)[0]


def in_ingot(case: Case, device: str, precision: str, calibrator: str) -> Run:
    engine = ingot.build(
        case.path, device=device, precision=precision, calibrate=case.calibration, calibrator=calibrator
    )
    return lambda inputs: next(iter(engine.run(inputs).values()))


class Reader:
    def __init__(self, samples: list[Inputs]) -> None:
        self.samples = iter(samples)

    def get_next(self) -> Inputs | None:
        return next(self.samples, None)


def peers(case: Case, folder: Path) -> Iterator[tuple[str, Run]]:
    """With weights per channel. Its guide advises static quantisation for a CNN, and dynamic for a transformer."""
    path = folder / "peer.onnx"
    is_text = "input_ids" in case.calibration[0]
    # A scale for each channel needs opset 13.
    source, model = folder / "source.onnx", onnx.load(case.path)
    is_old = any(not opset.domain and opset.version < 13 for opset in model.opset_import)
    onnx.save(onnx.version_converter.convert_version(model, 13) if is_old else model, source)
    # Its histograms need samples of one shape.
    for method in ("MinMax",) if is_text else ("MinMax", "Percentile"):
        quantization.quantize_static(
            source,
            path,
            Reader(case.calibration),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            op_types_to_quantize=["MatMul"] if is_text else None,
            calibrate_method=quantization.CalibrationMethod[method],
        )
        yield f"ONNX Runtime int8, {method}", in_onnx_runtime(path)
    if is_text:
        quantization.quantize_dynamic(source, path, per_channel=True, op_types_to_quantize=["MatMul"])
        yield "ONNX Runtime int8, dynamic", in_onnx_runtime(path)


def measure(case: Case, options: argparse.Namespace, folder: Path) -> Iterator[tuple[str, dict[str, float]]]:
    expected = list(map(in_onnx_runtime(case.path), case.held_out))
    for precision in case.precisions:
        for calibrator in options.calibrator or ["auto"]:
            run = in_ingot(case, options.device, precision, calibrator)
            yield f"Ingot {precision}, {calibrator}", case.compare(list(map(run, case.held_out)), expected)
    for label, run in () if options.no_peer else peers(case, folder):
        yield label, case.compare(list(map(run, case.held_out)), expected)


def misses(name: str, found: dict[str, dict[str, float]]) -> Iterator[str]:
    """A classifier that misses a target may instead be no worse than the best of ONNX Runtime's quantisers."""
    others = [figures for label, figures in found.items() if name in CLASSIFIERS and not label.startswith("Ingot")]
    for label, figures in found.items():
        for key in sorted(TARGETS.keys() & figures.keys()) if label.endswith("auto") else ():
            best = max((other[key] for other in others), default=TARGETS[key])
            if not figures[key] >= min(TARGETS[key], best):
                yield f"{name}: {key}"


def main() -> int:
    parser = make_parser("python -m bench.accuracy", __doc__, "bench-accuracy.json")
    add = parser.add_argument
    add("names", nargs="*", default=MODELS, metavar="MODEL", help=f"of {', '.join(MODELS)}; default: all")
    add("--samples", type=positive, default=40, help="how many inputs to calibrate on; default: %(default)s")
    add("--tests", type=positive, default=400, help="how many to compare on; default: %(default)s")
    add("--calibrator", action="append", help="Ingot's; repeatable; default: auto")
    add("--no-peer", action="store_true", help="leave ONNX Runtime's quantiser out")
    options = parser.parse_args()
    if unknown := set(options.names) - set(MODELS):
        parser.error(f"there is no model {', '.join(unknown)}; choose from {', '.join(MODELS)}")
    logging.disable(logging.WARNING)

    rows = []
    missed: list[str] = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.models or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for name in options.names:
            sizes = options.samples, options.tests
            case = classifier(name, folder, *sizes) if name in CLASSIFIERS else minilm(*sizes)
            found = {}
            for label, figures in measure(case, options, Path(scratch)):
                found[label] = figures
                print(
                    f"{name:9}{label:31}", "  ".join(f"{key} {value:.4f}" for key, value in figures.items()), flush=True
                )
                rows.append({"model": name, "quantiser": label, **figures})
            missed += misses(name, found)
    options.json.parent.mkdir(parents=True, exist_ok=True)
    options.json.write_text(json.dumps({**machine.describe(), "device": options.device, "rows": rows}, indent=1))
    if missed:
        print("below the target:", "; ".join(missed))
    return 1 if missed else 0


if __name__ == "__main__":
    raise SystemExit(main())
