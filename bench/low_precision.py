"""What INT8 or FP8 gains over Ingot's own FP16, and whether each layer is right. It runs in a worker process."""

import dataclasses
import tempfile
from pathlib import Path

import ingot
from bench import exports, layers, machine, models, results
from bench.results import Finding, Settings
from bench.rigs import alternate, make_rig
from bench.trial import Case, bind_ingot, build, error_on, make_case, release_spare_memory
from bench.workloads import OUTPUT, Export, Workload

SAMPLES = 4
ITEMS_ON_CPU = 2
# Two right devices round a few ties apart, and a deep model makes of that another draw of the same noise.
ERROR_OVER_CPUS = 1.25
LAYER_LIMITS = {"steps": 1, "relative L2": 1e-2}
LENGTH_ON_REF = 24


class Trial:
    def __init__(self, workload: Workload, settings: Settings, precision: str) -> None:
        self.settings, self.precision = settings, precision
        self.rig = make_rig(settings.device, settings.threads)
        self.shapes = {"batch": workload.batch} | ({"length": workload.length} if workload.length else {})
        self.folder = tempfile.TemporaryDirectory(prefix="ingot-bench-")
        self.source, self.quantised = (Path(self.folder.name, name) for name in ("model.onnx", "quantised.onnx"))
        exports.export_to(Export(workload, "script", dynamic=True), self.source)

        model, inputs = models.load(workload)
        few = dataclasses.replace(workload, batch=ITEMS_ON_CPU)
        samples = [models.random_inputs(few, padded=index % 2 == 1) for index in range(SAMPLES)]
        ingot.quantize(self.source, self.quantised, precision=precision, calibrate=samples, device="cpu")
        short = models.random_inputs(Workload(workload.model, 1, workload.length and LENGTH_ON_REF))
        self.layers = layers.cut(self.quantised, precision, short, Path(self.folder.name, "layers.onnx"))

        model.to(settings.device)
        self.cases = [
            make_case(model, each, settings.device) for each in (inputs, models.random_inputs(workload, True))
        ]
        on_cpu = ingot.build(self.quantised, device="cpu")
        self.cpu_errors = [error_of_first_items(on_cpu, case) for case in self.cases]
        release_spare_memory(settings.device)

    def measure(self) -> Finding:
        device, stream = self.settings.device, self.rig.stream
        engines = [
            build(self.source, device, shapes=self.shapes),
            ingot.build(self.quantised, device=device, precision=self.precision, shapes=self.shapes, fallback=False),
        ]
        contexts = [engine.context() for engine in engines]
        timed, fresh = self.cases
        runners = [bind_ingot(context, timed, stream) for context in contexts]
        wide, narrow = (times.median for times in alternate(self.rig, runners, self.settings.runs))
        wide_error, error = (models.relative_l2(runner.output, timed.expected) for runner in runners)
        errors = {"timed": error, "fresh": error_on(contexts[1], fresh, stream)}
        differences = self.layers.differences(device, self.shapes)

        baseline = machine.PRECISIONS[device]
        faults = results.over_limit({baseline: wide_error}, machine.TOLERANCES[device])
        on_cpu = dict(zip(errors, self.cpu_errors, strict=True))
        for name, error in errors.items():
            faults += results.over_limit({f"the {name} inputs": error}, ERROR_OVER_CPUS * on_cpu[name])
        for name, limit in LAYER_LIMITS.items():
            faults += results.over_limit({f"a layer's {name}": differences[name]}, limit)

        launches = [len(engine.inspect()["launches"]) for engine in engines]
        lines = [
            f"{wide:.3f} ms in {baseline}, {narrow:.3f} ms in {self.precision}: {wide / narrow:.2f} times as fast",
            f"{launches[0]} and {launches[1]} launches",
            f"relative L2: {results.listed(errors, '.1e')}; on the CPU {results.listed(on_cpu, '.1e')}",
            f"given the inputs of ref, at most: {results.listed(differences, '.2g')}",
        ]
        figures = {"wide_ms": wide, "narrow_ms": narrow, "speedup": wide / narrow, "launches": launches}
        return Finding(lines, {**figures, "errors": errors, "layers": differences}, "; ".join(faults) or None)


def error_of_first_items(engine: ingot.Engine, case: Case) -> float:
    inputs = {name: tensor[:ITEMS_ON_CPU].cpu() for name, tensor in case.inputs.items()}
    return models.relative_l2(layers.run(engine, inputs)[OUTPUT], case.expected[:ITEMS_ON_CPU].cpu())
