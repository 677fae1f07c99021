"""A text model that was exported from transformers, with its tokenizer beside it."""

from __future__ import annotations

from dataclasses import replace

import onnx

from trtstudio.core.errors import UserError
from trtstudio.core.findings import Change
from trtstudio.core.options import Options
from trtstudio.ir.builder import tensor_spec
from trtstudio.ir.lowered import Lowered
from trtstudio.readers import hub_config
from trtstudio.readers.hub_config import IDS, MASK, TOKENIZER, TYPE_IDS
from trtstudio.readers.onnx.hub_files import CONFIG, ExportedFolder
from trtstudio.readers.onnx.hub_outputs import add_pooling, add_scores, outputs_of
from trtstudio.runtime.spec import Size, TextPreprocessing

_FROM_THE_PADDING_ON = ("roberta", "xlm-roberta", "camembert", "mpnet", "longformer")  # they count their positions so


def takes_text(graph: onnx.GraphProto, folder: ExportedFolder) -> bool:
    """With no mask, padding would change the answers."""
    ranks = {value.name: len(value.type.tensor_type.shape.dim) for value in graph.input}
    is_known = {IDS, MASK} <= ranks.keys() <= {IDS, MASK, TYPE_IDS} and set(ranks.values()) == {2}
    return is_known and (folder.path / TOKENIZER).is_file()


def text_shapes(graph: onnx.GraphProto, folder: ExportedFolder, batch: Size) -> dict[str, tuple[Size, ...]]:
    usual = batch, hub_config.usual_length(_limit(folder))
    return {
        spec.name: tuple(own or size for own, size in zip(spec.shape or (), usual, strict=True))
        for spec in map(tensor_spec, graph.input)
    }


def add_text(lowered: Lowered, folder: ExportedFolder, options: Options) -> None:
    config, names = folder.settings(CONFIG), [spec.name for spec in lowered.inputs]
    lowered.files = {TOKENIZER: _saved_tokenizer(folder, lowered)}
    lowered.text = text = TextPreprocessing(
        TOKENIZER,
        IDS,
        MASK,
        TYPE_IDS * (TYPE_IDS in names),
        _limit(folder),
        pad_id if isinstance(pad_id := config.get("pad_token_id"), int) and pad_id > 0 else 0,
        prompt=hub_config.default_prompt(folder.settings("config_sentence_transformers.json")),
    )
    lowered.changes.append(Change("Texts are read with the tokenizer beside the file."))
    if options.raw or options.outputs or options.task == "raw":
        return
    if not (logits := outputs_of(lowered).get("logits")):
        add_pooling(lowered, folder)
    elif len(logits.opt_shape) == 2:
        add_scores(lowered, logits, folder)
        lowered.text = replace(text, takes_pairs=hub_config.takes_pairs(config, lowered.labels, folder.title))
    elif "ForTokenClassification" in str(config.get("architectures")):
        lowered.labels, lowered.declared_task = folder.labels(logits.opt_shape[-1]), "classify"
        lowered.text = replace(text, by_word=True)


def _limit(folder: ExportedFolder) -> int:
    config = folder.settings(CONFIG)
    positions = hub_config.token_limit(config.get("max_position_embeddings"))
    return hub_config.token_limit(
        positions - 2 * (config.get("model_type") in _FROM_THE_PADDING_ON),
        folder.settings("sentence_bert_config.json").get("max_seq_length")
        or folder.settings("tokenizer_config.json").get("model_max_length"),
    )


def _saved_tokenizer(folder: ExportedFolder, lowered: Lowered) -> bytes:
    import tokenizers

    try:
        tokenizer = tokenizers.Tokenizer.from_file(str(folder.path / TOKENIZER))
    except Exception as error:  # the library raises plain ones
        raise UserError(f"{TOKENIZER}, beside the model, is damaged. Download it again, or take it away.") from error
    hint, count = lowered.hints.get(IDS), tokenizer.get_vocab_size(with_added_tokens=False)
    if hint and hint.high and not hint.high // 2 <= count <= hint.high + 1:
        raise UserError(
            f"{TOKENIZER}, beside the model, has {count:,} tokens, and the model has {hint.high + 1:,}, so they do "
            "not belong together. Put the tokenizer that it was trained with there."
        )
    tokenizer.no_padding()
    return str(tokenizer.to_str()).encode()
