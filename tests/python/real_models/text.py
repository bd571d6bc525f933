import transformers

from real_models import export
from real_models.export import SEEDED_LAYERS, tokens


def gpt2(folder, trained):
    model = export.load(transformers.GPT2LMHeadModel, "openai-community/gpt2", trained, n_layer=SEEDED_LAYERS)

    def step(input_ids, attention_mask, **past):
        cache = export.cache_of(past)
        positions = (attention_mask.cumsum(1) - 1).clamp(min=0)[:, -input_ids.shape[1] :]
        result = model(input_ids, attention_mask=attention_mask, position_ids=positions, past_key_values=cache)
        return [result.logits, *export.tensors_of(cache)]

    past = export.past_inputs(model.config.n_layer, model.config.n_head, 64)
    inputs = {"input_ids": tokens(2, "length"), "attention_mask": tokens(5, "past + length"), **past}
    export.write(folder / "decoder.onnx", model, step, inputs, export.logits_and_present(past))


def t5(folder, trained):
    model = export.load(
        transformers.T5ForConditionalGeneration, "google-t5/t5-small", trained, num_layers=SEEDED_LAYERS
    )
    source = {"input_ids": tokens(7, "source"), "attention_mask": tokens(7, "source")}
    export.write(folder / "encoder.onnx", model, lambda **inputs: model.encoder(**inputs)[:1], source, ["encoded"])
    past = export.past_inputs(model.config.num_decoder_layers, model.config.num_heads, model.config.d_kv)
    export.write_decoder(folder / "decoder.onnx", model, past, attention_mask=source["attention_mask"])


def flan_t5(folder, trained):
    model = export.load(transformers.T5EncoderModel, "google/flan-t5-small", trained, num_layers=SEEDED_LAYERS)
    source = {"input_ids": tokens(7, "source"), "attention_mask": tokens(7, "source")}
    export.write(folder / "encoder.onnx", model, lambda **inputs: model(**inputs)[:1], source, ["encoded"])
