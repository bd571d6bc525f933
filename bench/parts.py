"""The parts of a run, which are picked by name. Nothing here imports PyTorch."""

import dataclasses
from collections.abc import Mapping, Sequence

from bench.workloads import WORKLOADS, Export, Workload

LATENCY = "bench.trial"
DETECTOR_FORMS = ("per_class", "best_class")


@dataclasses.dataclass(frozen=True)
class Part:
    """One process. It prepares `module.Trial(workload, settings, *options)`, which then gives each result in turn."""

    name: str
    module: str
    workload: Workload
    results: Mapping[str, Sequence[Export | str]]
    """Each result's name, and the arguments of `Trial.measure`, in which an export stands for its file."""
    options: tuple[str, ...] = ()

    def exports_of(self, name: str) -> list[Export]:
        return [each for each in self.results[name] if isinstance(each, Export)]


def latency(workload: Workload, exporters: Sequence[str]) -> Part:
    exports = [Export(workload, exporter) for exporter in exporters]
    return Part(workload.name, LATENCY, workload, {export.name: [export] for export in exports})


def single(name: str, module: str, workload: Workload, *exports: Export, options: tuple[str, ...] = ()) -> Part:
    return Part(name, module, workload, {name: exports}, options)


def features(exporter: str, small: bool) -> list[Part]:
    """With `small`, sizes that only show whether the parts work."""
    if small:
        padded, decoder = Workload("minilm", 4, 24), Workload("gpt2_tiny", 1, 24)
        dynamic, detectors = [padded], [Workload("yolo_n", 1, 160)]
        quantised = [("int8", Workload("resnet50", 2)), ("fp8", padded)]
    else:
        padded, decoder = WORKLOADS["bert_base-32x384"], Workload("gpt2", 1, 512)
        dynamic = [WORKLOADS["bert_base-1x128"], padded, WORKLOADS["resnet50-32"]]
        detectors = [Workload("yolo_n", 1, 640), Workload("yolo_s", 1, 640)]
        quantised = [("int8", WORKLOADS["resnet50-32"]), ("fp8", WORKLOADS["vit_b16-32"]), ("fp8", padded)]

    decoders = {f"gpt2-{form}": (Export(decoder, "script", form=form), form) for form in ("plain", "masked")}
    parts = [
        single("padding", "bench.padding", padded, Export(padded, exporter)),
        single("calls", "bench.calls", Workload("tiny", 1)),
        Part("gpt2", "bench.generation", decoder, decoders),
    ]
    for each in dynamic:
        files = Export(each, exporter), Export(each, exporter, dynamic=True)
        parts.append(single(f"dynamic-{each.name}", "bench.dynamic", each, *files))
    for precision, each in quantised:
        parts.append(single(f"{precision}-{each.name}", "bench.low_precision", each, options=(precision,)))
    for each in detectors:
        parts += [single(f"{each.model}-{form}", "bench.detection", each, options=(form,)) for form in DETECTOR_FORMS]
        parts.append(single(f"{each.model}-fp32", "bench.exact_detection", each))
    return parts


def all_parts(exporters: Sequence[str], small: bool = False) -> dict[str, Part]:
    """The workloads come first, because a feature builds in its workload's cache."""
    parts = [latency(workload, exporters) for workload in WORKLOADS.values()] + features(exporters[-1], small)
    return {part.name: part for part in parts}
