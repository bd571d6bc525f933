"""Prints the Markdown table of the GPU's workloads from the JSON of `python -m bench`, and draws their speed-ups."""

import argparse
import json
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bench.workloads import EXPORTERS, UNTUNED_MODELS, WORKLOADS, Workload

Rows = dict[Workload, dict[str, Any]]

# What an H100 80GB HBM3 was measured to reach.
OPERATIONS_PER_SECOND = 798e12
BYTES_PER_SECOND = 3.0e12
BYTES_PER_WEIGHT = 2

TITLES = {
    "resnet50": "ResNet-50",
    "efficientnet_b0": "EfficientNet-B0",
    "vit_b16": "ViT-B/16",
    "bert_base": "BERT-base",
    "minilm": "MiniLM-L6",
    "convnext_t": "ConvNeXt-T",
    "mobilenet_v3": "MobileNetV3-Large",
    "swin_t": "Swin-T",
}
# Middle tones on no background, so that one picture serves light and dark pages.
INK = "#7d8590"
COLOURS = {"Batch 1": "#2f81f7", "Batch 32": "#d9822b", "Not tuned on": "#2ea043"}


def read_rows(files: Sequence[Path], exporter: str) -> Rows:
    """A later file's row replaces an earlier one's. The cold build is whichever exporter's came first."""
    found = [row for file in files for row in json.loads(file.read_text())["results"]]
    rows = {row["workload"]: row for row in found if row["exporter"] == exporter}
    cold = {row["workload"]: row["build_seconds"] for row in found if row.get("cold")}
    return {each: rows[name] | {"cold_seconds": cold.get(name)} for name, each in WORKLOADS.items() if name in rows}


def title_of(workload: Workload) -> str:
    shape = f"{workload.batch} x {workload.length}" if workload.length else f"batch {workload.batch}"
    return f"{TITLES[workload.model]}, {shape}"


def group_of(workload: Workload) -> str:
    return "Not tuned on" if workload.model in UNTUNED_MODELS else f"Batch {workload.batch}"


def floor_milliseconds(operations: int, weights: int) -> float:
    return 1e3 * max(operations / OPERATIONS_PER_SECOND, weights * BYTES_PER_WEIGHT / BYTES_PER_SECOND)


def cells_of(row: dict[str, Any]) -> dict[str, str]:
    def text(value: float | None, layout: str) -> str:
        return "-" if value is None else format(value, layout)

    if row["fault"]:
        return {"Ingot, ms": "failed"}
    peer = row["peer"] or {}
    return {
        "Floor, ms": text(floor_milliseconds(row["operations"], row["weights"]), ".3f"),
        "Ingot, ms": text(row["ingot"]["milliseconds"], ".3f"),
        "Peer, ms": text(peer.get("milliseconds"), ".3f"),
        "Speed-up": text(row["speedup"], ".2f"),
        "Error": text(row["ingot"]["error"], ".1e"),
        "Peer's error": text(peer.get("error"), ".1e"),
        "Launches": text(row["launches"], "d"),
        "Cold build, s": text(row["cold_seconds"], ".1f"),
        "GPU, MiB": text(row["gpu_bytes"] and row["gpu_bytes"] / 2**20, ".0f"),
    }


def table(rows: Rows) -> str:
    cells = {title_of(workload): cells_of(row) for workload, row in rows.items()}
    columns = list(dict.fromkeys(column for found in cells.values() for column in found))
    lines = [["Workload", *columns], ["---"] * (1 + len(columns))]
    lines += [[title, *(found.get(column, "-") for column in columns)] for title, found in cells.items()]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def group_means(rows: Rows) -> dict[str, float]:
    """Only of the groups that have every one of their speed-ups."""
    groups: dict[str, list[Any]] = {}
    for workload in WORKLOADS.values():
        groups.setdefault(group_of(workload), []).append(rows.get(workload, {}).get("speedup"))
    return {name: statistics.geometric_mean(values) for name, values in groups.items() if all(values)}


def draw(rows: Rows, path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    style = dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"), INK)
    matplotlib.rcParams.update({**style, "font.size": 11, "svg.hashsalt": "ingot"})
    figure = Figure(figsize=(8, 1.2 + 0.32 * len(rows)), layout="constrained")
    axes = figure.subplots()
    means, places, titles = group_means(rows), list[float](), list[str]()
    for gaps, (group, colour) in enumerate(COLOURS.items()):
        speedups = {each: row["speedup"] for each, row in rows.items() if group_of(each) == group and row["speedup"]}
        if not speedups:
            continue
        own = [len(places) + index + gaps / 2 for index in range(len(speedups))]
        label = f"{group} (mean {means[group]:.2f})" if group in means else group
        axes.bar_label(axes.barh(own, list(speedups.values()), 0.72, color=colour, label=label), fmt="%.2f", padding=4)
        places += own
        titles += map(title_of, speedups)
    axes.axvline(1, color=INK, linestyle="--", linewidth=1)
    axes.set_yticks(places, titles)
    axes.tick_params(axis="y", length=0)
    axes.invert_yaxis()
    axes.margins(x=0.08, y=0.02)
    axes.set_xlabel("Times as fast as torch.compile in a CUDA graph, in FP16")
    axes.spines[["top", "right", "left"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=len(COLOURS), frameon=False)
    figure.savefig(path, transparent=True, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.report", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="JSON", help="a later file's rows replace an earlier's")
    parser.add_argument("--exporter", choices=EXPORTERS, default="dynamo", help="default: %(default)s")
    parser.add_argument("--chart", type=Path, metavar="FILE.svg", help="draw the speed-ups there; needs Matplotlib")
    arguments = parser.parse_args()
    rows = read_rows(arguments.files, arguments.exporter)
    if not rows:
        parser.error(f"the files have no workload from the {arguments.exporter} exporter; try another --exporter")
    print(table(rows))
    for group, mean in group_means(rows).items():
        print(f"\n{group}: geometric mean {mean:.2f}", end="")
    print()
    if arguments.chart:
        draw(rows, arguments.chart)


if __name__ == "__main__":
    main()
