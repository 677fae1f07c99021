"""Attention that sums a sequence: the `attention` package's, and the kinds that authors copy."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

from trtstudio.readers.keras.architecture import COPIED, Layer, Origin, Wiring
from trtstudio.readers.keras.failures import Unreadable
from trtstudio.readers.keras.hdf5 import Weight
from trtstudio.readers.keras.layers.table import Use
from trtstudio.readers.keras.questions import ATTENTION, ATTENTION_PADDING, ATTENTION_RESULT, OWN
from trtstudio.readers.keras.serial import Link, leaves
from trtstudio.readers.keras.shared.table import Arrange, have_shapes, kind_of, own_name, shaped, shared
from trtstudio.readers.keras.tensors.reductions import matmul, project, reduce, softmax
from trtstudio.readers.keras.tensors.shaping import concatenate, expand_dims, squeeze, subscript
from trtstudio.readers.keras.tensors.tensor import Tensor, lift, unary

_CLASSES = r"(?i)(custom|simple|temporal)?_?att(ention|n)?_?(layer|withcontext)?"
_EPSILON = 1e-7
_KEEP_SHAPE = re.compile(r".*(Dropout|Normalization|Activation|ReLU|Noise)")
_TAKE_SEQUENCES = re.compile(r".*(LSTM|GRU|RNN|Bidirectional|TimeDistributed|1D|TCN)")


def summed(x: Tensor, weights: Tensor) -> Tensor:
    return reduce("Sum", x * expand_dims(weights, -1), 1)


def _shares(scores: Tensor, mask: Tensor | None, shifted: bool = False) -> Tensor:
    """exp(scores) over their sum and an epsilon. Unless the layer took the largest off first, that is undone there."""
    largest = reduce("Max", scores, 1, True)
    raised = unary("Exp", scores - largest)
    raised = raised if mask is None else raised * mask.to("float32")
    return raised / (reduce("Sum", raised, 1, True) + (_EPSILON if shifted else unary("Exp", -largest) * _EPSILON))


def _heeded_mask(use: Use, x: Tensor) -> Tensor | None:
    """The first copies leave padding out, and put the layer's name on its weights. Later ones differ."""
    named = all(re.fullmatch(r".+_[Wbu]", own_name(weight)) for weight in use.layer.weights)
    known = named or use.layer.saved_as.endswith("AttentionWithContext")
    return x.mask if x.mask is None or known or use.context.answer(ATTENTION_PADDING) == "skipped" else None


def _confirm(use: Use) -> None:
    """A common name and the sizes of unnamed weights are too little to go by: authors' own layers have those too."""
    layer = use.layer
    is_vague = re.fullmatch(r"(?i).*attention_?(layer)?", layer.saved_as) and "step_dim" not in layer.config
    is_unnamed = all(re.fullmatch(r"([Vv]ariable.*)?", own_name(weight)) for weight in layer.weights)
    if is_vague and is_unnamed and use.context.answer(ATTENTION) == OWN:
        raise Unreadable(
            f"{layer.saved_as} is a layer from its author's own Python code, which the file does not hold."
        )


def _one_result(*patterns: str, names: str) -> Arrange:
    """Copies differ in the shape of the weights that they also give back."""
    arrange = shaped(*patterns, names=names)
    return lambda layer: None if any(layer.config[it] for it in layer.config if "return_" in it) else arrange(layer)


@shared(
    COPIED,
    "Attention",
    _one_result("d", "d t", names=r"(.*_)?[Wb]|[Vv]ariable.*"),
    classes=_CLASSES,
    idle="step_dim features_dim bias supports_masking return_attention",
)
def _feed_forward_attention(use: Use, x: Tensor) -> Tensor:
    """After Raffel and Ellis: a bias for each step."""
    _confirm(use)
    scores = squeeze(project(x, use.weights[0][:, None]), -1)
    scores = scores + lift(use.weights[1]) if len(use.weights) > 1 else scores
    return summed(x, _shares(unary("Tanh", scores), _heeded_mask(use, x)))


_WITH_CONTEXT = _one_result("du u u", "du u u1", names=r"(.*_)?[Wbu]|[Vv]ariable.*|att\w*_(weights?|bias)|context\w*")
_WITHOUT_BIAS = _one_result("du u", names=r"(.*_)?[Wu]")


@shared(
    COPIED,
    "AttentionWithContext",
    lambda layer: _WITH_CONTEXT(layer) or (_WITHOUT_BIAS(layer) if layer.weights[0].name else None),
    classes=_CLASSES,
    idle="attention_dim units bias supports_masking return_attention return_coefficients",
)
def _attention_with_context(use: Use, x: Tensor) -> Tensor:
    """After Yang and others. AttLayer is the same."""
    _confirm(use)
    kernel, *bias, context = use.weights
    scores = squeeze(project(unary("Tanh", project(x, kernel, *bias)), context.reshape(-1, 1)), -1)
    return summed(x, _shares(scores, _heeded_mask(use, x)))


@shared(COPIED, "AttentionLayer", shaped("d1 t1", names=r"(.*_)?([Wwb]|weights?|bias)|[Vv]ariable.*"), classes=_CLASSES)
def _weighted_steps(use: Use, x: Tensor, *, return_sequences: bool | None = None) -> Tensor:
    _confirm(use)
    kernel, bias = use.weights
    y = x * softmax(unary("Tanh", project(x, kernel) + lift(bias)), 1)
    if return_sequences is None:
        return_sequences = use.context.answer(ATTENTION_RESULT) == "sequence"
    return y if return_sequences else reduce("Sum", y, 1)


def settle_results(wiring: Wiring) -> None:
    """Some copies give the weighted steps in place of their sum, and do not save which. The next layers may tell."""
    for layer in wiring.layers.values():
        if layer.kind == kind_of(COPIED, "AttentionLayer") and "return_sequences" not in layer.config:
            wanted = set(_wants_sequence(wiring, layer.name, layer.weights[0].shape[0], set()))
            layer.config |= {"return_sequences": wanted.pop()} if len(wanted) == 1 else {}


def _wants_sequence(wiring: Wiring, name: str, width: int, seen: set[str], flat: bool = False) -> Iterator[bool]:
    for reader, calls in wiring.calls.items():
        if reader in seen or all(link.layer != name for link in leaves([call.args for call in calls], Link)):
            continue
        layer = wiring.layers[reader]
        seen.add(reader)
        if layer.kind == "Dense" and layer.weights:
            yield flat and layer.weights[0].shape[:1] != (width,)
        elif _KEEP_SHAPE.fullmatch(layer.kind) or layer.kind == "Flatten":
            yield from _wants_sequence(wiring, reader, width, seen, flat or layer.kind == "Flatten")
        elif _TAKE_SEQUENCES.fullmatch(layer.kind):
            yield True


@shared(COPIED, "AttentionWeightedAverage", shaped("d1"))
def _weighted_average(use: Use, x: Tensor, *, return_attention: bool = False) -> Any:
    """DeepMoji's."""
    weights = _shares(squeeze(project(x, use.weights[0]), -1), x.mask, shifted=True)
    return [summed(x, weights), weights] if return_attention else summed(x, weights)


def _of_the_package(layer: Layer) -> Sequence[Weight] | None:
    places = ("luong_w", "attention_score_vec", "bahdanau_v", "bahdanau_w1", "bahdanau_w2", "w_c", "attention_vector")
    weights = [it for place in places for it in layer.weights if re.search(f"(^|/){place}/", it.name + it.part)]
    fits = len(weights) == len(layer.weights) and (have_shapes(weights, "dd eu") or have_shapes(weights, "d1 dd dd eu"))
    return weights if fits else None


@shared(Origin("attention", "the attention package"), "Attention", _of_the_package, idle="units score")
def _attention_to_the_last_step(use: Use, x: Tensor) -> Tensor:
    *scoring, mixing = use.weights
    last = subscript(x, (slice(None), -1))
    if len(scoring) == 1:  # Luong's
        scores = reduce("Sum", project(x, scoring[0]) * expand_dims(last, 1), -1)
    else:
        vector, for_last, for_all = scoring
        scores = squeeze(
            project(unary("Tanh", expand_dims(project(last, for_last), 1) + project(x, for_all)), vector), -1
        )
    return unary("Tanh", project(concatenate([summed(x, softmax(scores)), last], -1), mixing))


@shared(COPIED, "BahdanauAttention", shaped("ee de e1", names="[WUV]_a"), classes="AttentionLayer")
def _attention_over_an_encoder(use: Use, x: list[Tensor]) -> list[Tensor]:
    """Of sequence-to-sequence models: a context and the weights for each of the decoder's steps."""
    _confirm(use)
    (encoded, decoded), (for_encoded, for_decoded, vector) = x, use.weights
    pairs = expand_dims(project(encoded, for_encoded), 1) + expand_dims(project(decoded, for_decoded), 2)
    weights = softmax(squeeze(project(unary("Tanh", pairs), vector), -1))
    return [matmul(weights, encoded), weights]
