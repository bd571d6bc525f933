"""ONNX's own test suite through `ingot.backend`, at its tolerances. `--onnx-cases REGEX` picks cases by name."""

import collections
import json
import os
import re
from pathlib import Path

import numpy as np
import onnx
import onnx_cases
import ort_sessions as ort
import pytest
from onnx.backend.test.runner import Runner

import ingot
from ingot import backend

# The node cases are not known until they have been made, so each test takes a fixed share of them.
SHARES = 48
ON_GPU = "wholly on the GPU"


@pytest.fixture(scope="session")
def session_folder(tmp_path_factory):
    """The same for all of pytest's processes."""
    own = tmp_path_factory.getbasetemp()
    return own.parent if "PYTEST_XDIST_WORKER" in os.environ else own


@pytest.fixture(scope="session")
def node_cases(pytestconfig, session_folder):
    cache = getattr(pytestconfig, "cache", None)
    return onnx_cases.node_cases(cache.mkdir("onnx") if cache else session_folder)


@pytest.fixture
def chosen(pytestconfig):
    return lambda cases: [case for case in cases if re.search(pytestconfig.getoption("onnx_cases"), case.name)]


def assert_similar(actual, expected, case):
    """As ONNX's runner, which overlooks a sequence that is too short and cannot compare an absent value."""
    if expected is None:
        assert actual is None, "a value that should be absent is there"
    elif isinstance(expected, list):
        assert isinstance(actual, list | tuple), "a tensor stands in place of a sequence"
        assert len(actual) == len(expected), f"there are {len(actual)} values in place of {len(expected)}"
        for one, other in zip(actual, expected, strict=True):
            assert_similar(one, other, case)
    else:
        assert isinstance(actual, np.ndarray), f"{type(actual).__name__} stands in place of a tensor"
        Runner.assert_similar_outputs([np.asarray(expected)], [actual], case.rtol, case.atol)


def run(case, device, **options):
    assert case.data_sets, "the case has no data"
    prepared = backend.prepare(case.model, device.upper(), **options)
    for inputs, expected in case.data_sets:
        assert_similar(prepared.run(inputs), list(expected), case)


def outcomes(case, device):
    if refusal := case.refusal():
        reason, names = refusal
        with pytest.raises(ingot.Error, match=names):
            run(case, device)
        return [f"refused ({reason})"]
    incomparable = onnx_cases.INCOMPARABLE | (onnx_cases.INCOMPARABLE_ON_GPU if device == "cuda" else {})
    for reason, (names, expectation) in incomparable.items():
        if re.fullmatch(names, case.name):
            ((inputs, (expected,)),) = case.data_sets
            (actual,) = backend.run_model(case.model, inputs, device.upper())
            assert_similar(actual, expectation(inputs, actual, expected), case)
            return [f"checked otherwise ({reason})"]
    if device == "cuda":
        try:
            run(case, device, fallback=False)
        except ingot.Error as error:
            if "--no-fallback" not in str(error):
                raise
        else:
            return ["passed", ON_GPU]
    run(case, device)
    return ["passed"]


def run_all(cases, device):
    """Returns how many had each outcome, and a line for each that failed."""
    tally = collections.Counter(cases=len(cases))
    failures = []
    for case in cases:
        try:
            tally.update(outcomes(case, device))
        except (AssertionError, ingot.Error, pytest.fail.Exception) as error:
            failures.append(f"{case.name}: {type(error).__name__}: {' '.join(str(error).split())[:400]}")
    return tally, failures


def report(kind, device, tally):
    counts = [f"{tally['passed']} of {tally['cases']} passed"]
    if device == "cuda":
        counts.append(f"{tally[ON_GPU]} {ON_GPU}")
    counts += [f"{count} {outcome}" for outcome, count in sorted(tally.items()) if outcome.endswith(")")]
    print(f"measured: ONNX's {kind} tests on {device}: {', '.join(counts)}")


def assert_none(failures):
    if failures:
        pytest.fail("\n".join([f"{len(failures)} failed:", *failures]), pytrace=False)


@pytest.mark.parametrize("share", range(SHARES))
def test_nodes(device, share, node_cases, chosen, session_folder):
    tally, failures = run_all(chosen(node_cases)[share::SHARES], device)
    with onnx_cases.locked(session_folder):
        (session_folder / f"nodes-{device}-{share}.json").write_text(json.dumps(tally))
        done = [json.loads(path.read_text()) for path in session_folder.glob(f"nodes-{device}-*.json")]
    if len(done) == SHARES:
        report("node", device, sum(map(collections.Counter, done), collections.Counter()))
    assert_none(failures)


@pytest.mark.parametrize("kind", ["simple", "pytorch-converted", "pytorch-operator"])
def test_stored_models(device, kind, chosen):
    tally, failures = run_all(chosen(onnx_cases.stored_cases(kind)), device)
    report(kind, device, tally)
    assert_none(failures)


def test_light_models(device, chosen):
    tally, failures = run_all(chosen(onnx_cases.light_cases()), device)
    report("light", device, tally)
    assert_none(failures)


def passes(case, made):
    for inputs, expected in case.data_sets:
        names = [info.name for info in onnx_cases.fed_inputs(case.model)]
        given = {name: np.asarray(x) if isinstance(x, np.generic) else x for name, x in zip(names, inputs, strict=True)}
        assert_similar(made.run(None, given), list(expected), case)


def outcome_in_onnx_runtime(case):
    try:
        passes(case, ort.plain(case.model, ort.FATAL))
    except Exception:  # ONNX Runtime's errors have no common class.
        return "fail without Ingot"
    made = ort.session(case.model, "cpu", ort.settings(ort.FATAL))
    passes(case, made)
    return (
        "left to ONNX Runtime" if not ort.subgraphs(made) else "partly Ingot's" if ort.left(made) else "wholly Ingot's"
    )


@ort.needs_provider
def test_nodes_pass_through_the_provider_wherever_they_pass_without_it(node_cases, chosen):
    tally, failures = collections.Counter(), []
    for case in chosen(node_cases):
        try:
            tally[outcome_in_onnx_runtime(case)] += 1
        except Exception as error:
            failures.append(f"{case.name}: {type(error).__name__}: {' '.join(str(error).split())[:400]}")
    print(f"measured: ONNX's node tests in ONNX Runtime: {', '.join(f'{n} {kind}' for kind, n in tally.most_common())}")
    assert_none(failures)
    assert tally["wholly Ingot's"] >= 0.9 * (tally.total() - tally["fail without Ingot"])


def test_few_are_refused_and_every_entry_is_needed(node_cases):
    assert sum(case.refusal() is not None for case in node_cases) <= 0.05 * len(node_cases)
    names = [case.name for case in node_cases + onnx_cases.stored_cases("simple")]
    for entries in (*onnx_cases.REFUSED.values(), onnx_cases.INCOMPARABLE.values()):
        for pattern, _ in entries:
            assert any(re.fullmatch(pattern, name) for name in names), pattern


def test_the_operators_page_covers_the_standard_from_opset_7():
    page = (Path(__file__).parents[2] / "docs" / "operators.md").read_text()
    since = {name: int(opset) for name, opset in re.findall(r"^\| (\w+) \| (\d+) \|$", page, re.MULTILINE)}
    schemas = [schema for schema in onnx.defs.get_all_schemas_with_history() if not schema.domain]
    lacking = {schema.name for schema in schemas if since.get(schema.name, np.inf) > max(schema.since_version, 7)}
    assert lacking == {"ImageDecoder"}
