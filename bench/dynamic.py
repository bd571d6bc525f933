"""An engine with a dynamic batch and length against a fixed one, at its usual shape. It runs in a worker process."""

from pathlib import Path

from bench import machine, models, results
from bench.results import Finding, Settings
from bench.rigs import alternate, make_rig
from bench.trial import bind_ingot, build, error_on, make_case, release_spare_memory
from bench.workloads import Workload

MOST_BATCH, MOST_LENGTH = 64, 512
OTHER_BATCH, OTHER_LENGTH = 3, 77


class Trial:
    def __init__(self, workload: Workload, settings: Settings) -> None:
        self.settings = settings
        self.rig = make_rig(settings.device, settings.threads)
        self.ranges = {"batch": f"1..{workload.batch}..{MOST_BATCH}"}
        if workload.length:
            self.ranges["length"] = f"1..{workload.length}..{MOST_LENGTH}"
        model, inputs = models.load(workload)
        model.to(settings.device)
        other = Workload(workload.model, OTHER_BATCH, workload.length and OTHER_LENGTH)
        self.usual = make_case(model, inputs, settings.device)
        self.other = make_case(model, models.random_inputs(other, padded=True), settings.device)
        release_spare_memory(settings.device)

    def measure(self, fixed_path: Path, dynamic_path: Path) -> Finding:
        device = self.settings.device
        engines = [build(fixed_path, device), build(dynamic_path, device, shapes=self.ranges)]
        contexts = [engine.context() for engine in engines]
        runners = [bind_ingot(context, self.usual, self.rig.stream) for context in contexts]
        fixed, dynamic = (times.median for times in alternate(self.rig, runners, self.settings.runs))
        contexts[0].wait()
        errors = {
            "fixed": models.relative_l2(runners[0].output, self.usual.expected),
            "dynamic": models.relative_l2(runners[1].output, self.usual.expected),
            "dynamic at another shape": error_on(contexts[1], self.other, self.rig.stream),
        }
        launches = [len(engine.inspect()["launches"]) for engine in engines]
        lines = [
            f"{fixed:.3f} ms fixed, {dynamic:.3f} ms for {results.listed(self.ranges, '')}: {dynamic / fixed - 1:+.1%}",
            f"{launches[0]} and {launches[1]} launches; relative L2: {results.listed(errors, '.1e')}",
        ]
        figures = {"fixed_ms": fixed, "dynamic_ms": dynamic, "ratio": dynamic / fixed, "ranges": self.ranges}
        fault = "; ".join(results.over_limit(errors, machine.TOLERANCES[device]))
        return Finding(lines, {**figures, "launches": launches, "errors": errors}, fault or None)
