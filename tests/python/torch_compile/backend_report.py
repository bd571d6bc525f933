"""What `ingot.torch.report` says. The module needs PyTorch, so it is imported late."""

import importlib


def report():
    return importlib.import_module("ingot.torch").report()


def total(field):
    return sum(graph[field] for graph in report())


def left():
    return {entry["operator"]: entry["reason"] for graph in report() for entry in graph["in_pytorch"]}
