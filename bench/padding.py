"""What `skip_padding` gains on a batch of unequal lengths. It runs in a worker process."""

from pathlib import Path

import torch

from bench import machine, models, results
from bench.results import Finding, Settings
from bench.rigs import alternate, make_rig
from bench.trial import Case, bind_ingot, build, make_case, release_spare_memory
from bench.workloads import Workload

LONGEST_OVER_SHORTEST = 12


def unequal_inputs(workload: Workload) -> models.Inputs:
    ids = models.random_inputs(workload)["input_ids"]
    batch, longest = ids.shape
    lengths = torch.randint(longest // LONGEST_OVER_SHORTEST, longest + 1, (batch, 1))
    mask = (torch.arange(longest) < lengths).long()
    return {"input_ids": ids * mask, "attention_mask": mask}


def compare(whole: torch.Tensor, skipped: torch.Tensor, case: Case) -> tuple[dict[str, float], int]:
    """The errors at real tokens, and how many of `skipped`'s values at padding are not zero."""
    real = case.inputs["attention_mask"].bool()
    errors = {
        "without": models.relative_l2(whole[real], case.expected[real]),
        "with": models.relative_l2(skipped[real], case.expected[real]),
        "with against without": models.relative_l2(skipped[real], whole[real]),
    }
    return errors, int((skipped[~real] != 0).sum())


class Trial:
    def __init__(self, workload: Workload, settings: Settings) -> None:
        self.settings = settings
        self.rig = make_rig(settings.device, settings.threads)
        model = models.load(workload)[0].to(settings.device)
        torch.manual_seed(0)
        self.timed, self.fresh = (make_case(model, unequal_inputs(workload), settings.device) for _ in range(2))
        release_spare_memory(settings.device)

    def measure(self, path: Path) -> Finding:
        device = self.settings.device
        engines = [build(path, device), build(path, device, skip_padding=True)]
        contexts = [engine.context() for engine in engines]
        timed, fresh = (
            [bind_ingot(context, case, self.rig.stream) for context in contexts] for case in (self.timed, self.fresh)
        )
        whole, skipped = (times.median for times in alternate(self.rig, timed, self.settings.runs))
        for runner, context in zip(fresh, contexts, strict=True):
            runner.launch()
            context.wait()

        errors, not_zero = compare(timed[0].output, timed[1].output, self.timed)
        fresh_errors, fresh_not_zero = compare(fresh[0].output, fresh[1].output, self.fresh)
        errors |= {f"fresh {name}": error for name, error in fresh_errors.items()}
        faults = results.over_limit(errors, machine.TOLERANCES[device])
        if not_zero + fresh_not_zero:
            faults.append(f"{not_zero + fresh_not_zero} values at padding are not zero")

        real = float(self.timed.inputs["attention_mask"].float().mean())
        launches = [len(engine.inspect()["launches"]) for engine in engines]
        lines = [
            f"{whole:.3f} ms without skip_padding, {skipped:.3f} ms with it: {whole / skipped:.2f} times as fast",
            f"{real:.1%} of the tokens are real; {launches[0]} and {launches[1]} launches",
            f"relative L2 at real tokens: {results.listed(errors, '.1e')}",
        ]
        figures = {"without_ms": whole, "with_ms": skipped, "speedup": whole / skipped, "real_share": real}
        return Finding(lines, {**figures, "launches": launches, "errors": errors}, "; ".join(faults) or None)
