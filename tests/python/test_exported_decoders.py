"""Small decoders with a key-value cache as their state, as each of PyTorch's exporters writes them."""

import warnings

import pytest
from tiny_models import relative_l2

import ingot

pytestmark = pytest.mark.peers

LAYERS, SIZE, WORDS = 2, 64, 512
STATE = {"present_*": "past_*"}


def load(name):
    """The model, and how many heads its cache has."""
    import transformers

    shared = {"vocab_size": WORDS, "num_hidden_layers": LAYERS, "num_attention_heads": 4, "hidden_size": 4 * SIZE}
    shared |= {"bos_token_id": 0, "eos_token_id": 0, "initializer_range": 0.06}
    if name == "gpt2":
        return transformers.GPT2LMHeadModel(transformers.GPT2Config(**shared)), 4
    config = transformers.LlamaConfig(num_key_value_heads=2, intermediate_size=256, **shared)
    return transformers.LlamaForCausalLM(config), 2


def positions_in(mask):
    return (mask.cumsum(1) - 1).clamp(min=0)


@pytest.fixture(scope="module", params=["gpt2", "llama"])
def name(request):
    return request.param


@pytest.fixture(scope="module", params=["script", "dynamo"])
def exported(request, name, tmp_path_factory):
    torch = pytest.importorskip("torch")
    from real_models import export

    torch.manual_seed(0)
    model, heads = load(name)
    model.eval().requires_grad_(False)

    def step(input_ids, attention_mask, **past):
        cache, positions = export.cache_of(past), positions_in(attention_mask)[:, -input_ids.shape[1] :]
        result = model(input_ids, attention_mask=attention_mask, position_ids=positions, past_key_values=cache)
        return [result.logits, *export.tensors_of(cache)]

    path, past = tmp_path_factory.mktemp("decoder") / "model.onnx", export.past_inputs(LAYERS, heads, SIZE)
    inputs = {"input_ids": export.tokens(2, "length"), "attention_mask": export.tokens(5, "total"), **past}
    if request.param == "script":
        export.write(path, model, step, inputs, export.logits_and_present(past))
    else:
        pytest.importorskip("onnxscript")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            torch.onnx.export(
                export.Traced(model, step, list(inputs)).eval(),
                tuple(example for example, _ in inputs.values()),
                str(path),
                input_names=list(inputs),
                output_names=export.logits_and_present(past),
                dynamic_shapes=(tuple(dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for _, axes in inputs.values()),),
                dynamo=True,
                verbose=False,
            )

    # The second row is padded on the left.
    ids, mask = torch.randint(WORDS, (2, 40)), (torch.arange(40) >= torch.tensor([[0], [2]])).long()
    logits = model(ids, attention_mask=mask, position_ids=positions_in(mask), use_cache=False).logits
    return path, ids.numpy(), mask.numpy(), logits.numpy()


@pytest.mark.parametrize(("precision", "limit"), [("fp32", 1e-4), ("fp16", 1e-2)])
def test_steps_agree_with_one_pass_of_pytorch(exported, device, precision, limit):
    path, ids, mask, expected = exported
    context = ingot.build(path, device=device, precision=precision, state=STATE, fallback=False).context()
    start = 0
    for end in [5, 6, 7, 30, *range(31, 41)]:
        inputs = {"input_ids": ids[:, start:end], "attention_mask": mask[:, :end]}
        is_real = mask[:, start:end] == 1
        assert relative_l2(context.run(inputs)["logits"][is_real], expected[:, start:end][is_real]) <= limit, end
        start = end


def test_on_a_gpu_only_attention_reads_the_whole_cache(exported, cli):
    flags = ["--state", "present_*=past_*", "--precision", "fp16", "--target", "sm_90a"]
    report = cli.json("inspect", exported[0], *flags)
    assert {(state["dtype"], state["grows_in_place"]) for state in report["state"]} == {("float16", True)}
    assert (report["stages"], report["fallbacks"]) == (1, [])
    assert [launch["tactic"] for launch in report["launches"]].count("attention") == LAYERS
    lengths = {state["shape"][2] for state in report["state"]}
    as_large = [
        launch["tactic"]
        for launch in report["launches"]
        for result in launch["results"]
        if result.endswith(f", {SIZE}]") and any(length in result for length in lengths)
    ]
    assert as_large == ["append"] * 2 * LAYERS
