"""Models that take text."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import tokenizers
import torch
from torch.nn import functional

from trtstudio.core.errors import UserError
from trtstudio.core.findings import Change
from trtstudio.ir.lowered import InputHint
from trtstudio.readers import hub_config
from trtstudio.readers.hub_config import IDS, MASK, TOKENIZER, TYPE_IDS
from trtstudio.readers.huggingface.block_sparse import BlockSparse
from trtstudio.readers.huggingface.pooling import SentenceSteps, pooled
from trtstudio.readers.huggingface.pretrained import Adapter, Pretrained, scores_of
from trtstudio.readers.pytorch.loader import LoadedModel, ModelFacts
from trtstudio.runtime.spec import Size, TensorSpec, TextPreprocessing

_TRIALS = ("a", "A short sentence, to see what padding does.")  # a convolution reaches only so far from the padding
_UNPADDED = Change(
    "Padding would change this model's answers, so each text runs at its own length, which is slower on a GPU. "
    "Keep the input's length a range that starts at 2."
)
# Their own code picks each text's end by a list whose length varies, which no engine can do.
_ANSWER_AT_THE_END = ("bart", "bigbird_pegasus", "mbart", "mt5", "mvp", "plbart", "t5", "umt5")
_START_WITH_THE_LANGUAGE = ("mbart", "plbart")  # which is a text's last token
_SETFIT = "Its classifier, in model_head.pkl, is scikit-learn's and is left out. The engine gives the embeddings."

Call = Callable[[Any, dict[str, Any]], Any]  # from the model and its inputs by name


def classifier(found: Pretrained) -> LoadedModel:
    name, task, to_scores = scores_of(found.model.config)
    takes_pairs = hub_config.takes_pairs(found.folder.config, found.labels, found.folder.title)
    facts = ModelFacts(found.description, (), (name,), labels=found.labels, task=task)
    text = TextPreprocessing(TOKENIZER, IDS, takes_pairs=takes_pairs)
    return _adapted(found, lambda model, inputs: to_scores(_logits(model, inputs)), facts, text)


def _logits(model: Any, inputs: dict[str, Any]) -> Any:
    config, ids = model.config, inputs[IDS]
    if config.model_type not in _ANSWER_AT_THE_END:
        return model(**inputs).logits
    if config.model_type in _START_WITH_THE_LANGUAGE:
        places = torch.arange(ids.shape[1], device=ids.device) * inputs[MASK]
        start = ids.gather(1, places.amax(1, keepdim=True))
    else:
        start = torch.full_like(ids[:, :1], config.decoder_start_token_id)
    states = model.base_model(**inputs, decoder_input_ids=torch.cat([start, ids[:, :-1]], 1), use_cache=False)[0]
    ends = inputs[MASK] * (ids == config.eos_token_id)
    return model.classification_head(pooled("lasttoken", states, ends.unsqueeze(2).to(states.dtype)))


def word_classifier(found: Pretrained) -> LoadedModel:
    facts = ModelFacts(found.description, (), ("logits",), labels=found.labels, task="classify")
    text = TextPreprocessing(TOKENIZER, IDS, by_word=True)
    return _adapted(found, lambda model, inputs: model(**inputs).logits, facts, text)


def embedder(found: Pretrained) -> LoadedModel:
    steps = SentenceSteps(found.folder)
    found = replace(found, model=found.model.get_encoder()) if found.model.config.is_encoder_decoder else found
    facts = ModelFacts(found.description, (), ("embedding",), changes=(steps.change,), task="embed")
    if (found.folder.path / "model_head.pkl").exists():
        facts = replace(facts, changes=(*facts.changes, Change(_SETFIT, warning=True)))
    text = TextPreprocessing(TOKENIZER, IDS, limit=steps.limit, prompt=steps.prompt)
    return _adapted(found, lambda model, inputs: steps(model(**inputs)[0], inputs[MASK]), facts, text, steps)


def _adapted(
    found: Pretrained, call: Call, facts: ModelFacts, text: TextPreprocessing, steps: SentenceSteps | None = None
) -> LoadedModel:
    model, tokenizer = found.model, _tokenizer(found)
    config, taken = model.config, inspect.signature(model.forward).parameters
    names = (IDS, MASK, *[TYPE_IDS] * (TYPE_IDS in tokenizer.model_input_names and TYPE_IDS in taken))
    config.use_cache = False
    if getattr(config, "pad_token_id", None) is None or config.pad_token_id < 0:  # a decoder finds a text's end by it
        config.pad_token_id = tokenizer.pad_token_id or tokenizer.eos_token_id or 0
    sparse = BlockSparse(model)

    def answer(own: Any, *given: Any) -> Any:
        inputs = {name: it.long() for name, it in zip(names, given, strict=True)}
        sparse.expect(inputs[MASK])
        return call(own, inputs)

    module = Adapter(model, answer, *filter(None, [steps]))
    text = replace(text, mask=MASK, type_ids=TYPE_IDS * (TYPE_IDS in names), pad_id=config.pad_token_id)
    side = _harmless_side(module, tokenizer, names, text)
    limit = _limit(model, text.limit or tokenizer.model_max_length)
    highest = {IDS: min(len(tokenizer), model.get_input_embeddings().num_embeddings) - 1, MASK: 1, TYPE_IDS: 0}
    facts = replace(
        facts,
        inputs=tuple(TensorSpec(name, "int32", (None, None)) for name in names),
        usual_shapes=dict.fromkeys(names, (1, _usual_length(config, limit))),
        changes=(*found.changes, *facts.changes, *[_UNPADDED] * (side is None)),
        text=replace(text, limit=limit, pads=bool(side), pads_left=(side or tokenizer.padding_side) == "left"),
        files={TOKENIZER: _saved(tokenizer, bool(steps and steps.lowers_case))},
        hints={name: InputHint(int(name == MASK), highest[name], whole_numbers=True) for name in names},
    )
    return LoadedModel(module, facts, named_after=model)


def _tokenizer(found: Pretrained) -> Any:
    title = found.folder.title
    if not (home := found.folder.tokenizer_home):
        raise UserError(
            f"{title} has no tokenizer, without which text cannot be read. Copy tokenizer.json and "
            "tokenizer_config.json into its folder, from the model that it was trained from."
        )
    tokenizer = found.companion("AutoTokenizer", home)
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise UserError(
            f"The tokenizer of {title} ({type(tokenizer).__name__}) runs only inside transformers, so an export cannot "
            "carry it. Choose a model that has a tokenizer.json."
        )
    known, ordinary = (
        found.model.get_input_embeddings().num_embeddings,
        len(tokenizer) - len(tokenizer.added_tokens_decoder),
    )
    if not known // 2 <= len(tokenizer) or ordinary > known:
        raise UserError(
            f"The tokenizer of {title} has {len(tokenizer):,} tokens, and the model has {known:,}, so they do not "
            "belong together. Put the tokenizer that it was trained with in its folder."
        )
    return tokenizer


def _saved(tokenizer: Any, lowers_case: bool) -> bytes:
    """It keeps the side on which it cuts."""
    own = tokenizers.Tokenizer.from_str(tokenizer.backend_tokenizer.to_str())
    own.no_padding()
    own.enable_truncation(min(tokenizer.model_max_length, hub_config.NO_LIMIT), direction=tokenizer.truncation_side)
    if lowers_case:
        own.normalizer = tokenizers.normalizers.Sequence(
            [tokenizers.normalizers.Lowercase(), *filter(None, [own.normalizer])]
        )
    return str(own.to_str()).encode()


def _limit(model: Any, stated: int) -> int:
    """RoBERTa and its kin count their positions from after the padding's."""
    positions = getattr(model.config, "max_position_embeddings", None) or 0
    for name, module in model.named_modules():
        if name.endswith("position_embeddings") and getattr(module, "padding_idx", None) is not None:
            positions -= module.padding_idx + 1
            break
    return hub_config.token_limit(positions, stated)


def _usual_length(config: Any, limit: int) -> Size:
    """Longformer cuts a text into windows, and a trace fixes their number."""
    usual, windows = hub_config.usual_length(limit), getattr(config, "attention_window", None)
    if not windows:
        return usual
    window = windows if isinstance(windows, int) else max(windows)
    return usual.max // window * window or usual.max


def _harmless_side(module: Any, tokenizer: Any, names: tuple[str, ...], text: TextPreprocessing) -> str | None:
    """On which padding leaves the answer as it is for the text alone."""

    def is_harmless(trial: str, margins: tuple[int, int]) -> bool:
        encoded = tokenizer(trial, return_token_type_ids=True, return_attention_mask=True, return_tensors="pt")
        alone = module(*(encoded[name] for name in names))
        padded = module(*(functional.pad(encoded[name], margins, value=text.pad_id * (name == IDS)) for name in names))
        padded = padded[:, margins[0] :][:, : alone.shape[1]] if text.by_word else padded
        return bool((padded - alone).abs().max() <= 1e-4 * alone.abs().max() + 1e-6)

    with torch.no_grad():
        sides = {"right": (0, 5), "left": (5, 0)}
        return next((side for side in sides if all(is_harmless(trial, sides[side]) for trial in _TRIALS)), None)
