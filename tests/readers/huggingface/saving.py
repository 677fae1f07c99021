"""Saves tiny models, and asks their own libraries for the answers. Each function runs in the PyTorch process."""

import functools
import json
import string
from pathlib import Path

TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.ascii_lowercase, *".,!?"]
WORDS += [f"##{letter}" for letter in string.ascii_lowercase]
_CALL = "__import__('runpy').run_path(file)[name].__wrapped__(*arguments, **named)"  # the child cannot import tests


def in_pytorch(function):
    @functools.wraps(function)
    def call(*arguments, **named):
        from trtstudio.readers.frameworks import pytorch_sidecar

        given = {"file": __file__, "name": function.__name__, "arguments": arguments, "named": named}
        return pytorch_sidecar().call(eval, _CALL, given)

    return call


@in_pytorch
def save_model(folder, architecture, processor=None, saving=None, stored="float32", **settings):
    """`processor` is a class's name and its settings. With none, a text model gets a tokenizer of letters."""
    import torch
    import transformers

    torch.manual_seed(0)
    own = getattr(transformers, architecture)
    if own.main_input_name == "input_ids" and not processor:
        settings = TINY | {"vocab_size": len(WORDS), "max_position_embeddings": 64, "pad_token_id": 0} | settings
        vocabulary = {word: number for number, word in enumerate(WORDS)}
        types = ["token_type_ids"] * architecture.startswith(("Bert", "Albert", "Electra"))
        names = ["input_ids", "attention_mask", *types]
        transformers.BertTokenizer(vocabulary, model_input_names=names).save_pretrained(folder)
    elif processor:
        getattr(transformers, processor[0])(**processor[1]).save_pretrained(folder)
    model = own(own.config_class(**{"initializer_range": 0.4} | settings))
    model.to(getattr(torch, stored)).save_pretrained(folder, **saving or {})
    return Path(folder)


@in_pytorch
def save_timm(folder, architecture, classes=3, config=None, **pretrained_cfg):
    import timm
    import torch

    torch.manual_seed(0)
    model = timm.create_model(architecture, num_classes=classes)
    model.pretrained_cfg |= pretrained_cfg
    timm.models._hub.save_for_hf(model, folder, model_config=config, safe_serialization=True)
    return Path(folder)


@in_pytorch
def resave_as_pickle(folder, planted=None):
    """With `planted`, loading it unsafely would write that file."""
    import safetensors.torch
    import torch

    class Writes:
        def __reduce__(self):
            return open, (str(planted), "w")

    weights = safetensors.torch.load_file(folder / "model.safetensors")
    torch.save(weights | ({"extra": Writes()} if planted else {}), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()


@in_pytorch
def pipeline_answers(task, folder, inputs, **settings):
    import transformers

    pipeline = transformers.pipeline(task, model=str(folder), device="cpu", dtype="float32")
    return json.loads(json.dumps([pipeline(own, **settings) for own in inputs], default=lambda value: value.tolist()))


@in_pytorch
def timm_answers(folder, pictures):
    """Each picture's class and score."""
    import timm
    import torch
    from PIL import Image

    model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.no_grad():
        best = model(torch.stack([transform(Image.open(file).convert("RGB")) for file in pictures])).softmax(1).max(1)
    return list(zip(best.indices.tolist(), best.values.tolist(), strict=True))


@in_pytorch
def model_outputs(folder, auto_class, pictures, output, **settings):
    import torch
    import transformers
    from PIL import Image

    model = getattr(transformers, auto_class).from_pretrained(folder, **settings)
    pixels = transformers.AutoImageProcessor.from_pretrained(folder)([*map(Image.open, pictures)], return_tensors="pt")
    with torch.no_grad():
        return getattr(model(**pixels), output).numpy()


@in_pytorch
def processor_pixels(folder, picture):
    import transformers
    from PIL import Image

    processor = transformers.AutoImageProcessor.from_pretrained(folder)
    return processor(Image.open(picture), return_tensors="pt")["pixel_values"][0].numpy()


@in_pytorch
def sound_states(folder, clips):
    import torch
    import transformers

    model = transformers.AutoModel.from_pretrained(folder)
    model = model.get_encoder() if model.config.is_encoder_decoder else model
    extractor = transformers.AutoFeatureExtractor.from_pretrained(folder)
    with torch.no_grad():
        return [model(**extractor(own, sampling_rate=16000, return_tensors="pt"))[0][0].numpy() for own in clips]


@in_pytorch
def probed_and_wanted(processor, settings, picture):
    import transformers
    from PIL import Image

    from trtstudio.readers.huggingface.probing import probe

    def transform(image):
        return own(image, return_tensors="pt")["pixel_values"][0].numpy()

    own = getattr(transformers, processor)(**settings)
    return probe(transform), transform(Image.open(picture))
