"""The parts of the text and vision transformers of keras.io's examples, which many authors copy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from trtstudio.readers.keras.architecture import COPIED, Layer
from trtstudio.readers.keras.hdf5 import Weight
from trtstudio.readers.keras.layers.stochastic import dropped
from trtstudio.readers.keras.layers.table import Use
from trtstudio.readers.keras.questions import TRANSFORMER_BLOCK
from trtstudio.readers.keras.shared.table import have_shapes, shaped, shared
from trtstudio.readers.keras.tensors.shaping import cut, reshape, subscript, transpose
from trtstudio.readers.keras.tensors.tensor import Tensor, lift


def _tokens_first(layer: Layer) -> Sequence[Weight] | None:
    """The settings tell the two tables apart, or else the names of the parts, or else their order."""
    tokens = layer.config.get("vocab_size")
    weights = sorted(layer.weights, key=lambda it: (it.shape[0] != tokens, "pos" in it.part))
    return weights if have_shapes(weights, "vd td") else None


@shared(COPIED, "TokenAndPositionEmbedding", _tokens_first, idle="maxlen max_len vocab_size embed_dim")
def _token_and_position_embedding(use: Use, x: Tensor) -> Tensor:
    tokens, positions = use.weights
    return use.standard("Embedding", [tokens], x) + subscript(lift(positions), slice(None, x.shape[1]))


@shared(COPIED, "MultiHeadSelfAttention", shaped("dd d dd d dd d dd d"), idle="embed_dim projection_dim")
def _self_attention(use: Use, x: Tensor, *, num_heads: int) -> Tensor:
    """The example had this layer of its own before Keras had one. It takes no notice of a mask."""
    heads, x = (num_heads, len(use.weights[0]) // num_heads), x.masked(None)
    arrays = [array.reshape(*array.shape[:-1], *heads) for array in use.weights[:6]]
    arrays += [use.weights[6].reshape(*heads, -1), use.weights[7]]
    return use.standard("MultiHeadAttention", arrays, x, x, use_bias=True, dropout=0.0)


@shared(
    COPIED,
    "TransformerBlock",
    shaped("dhk hk dhk hk dhk hk hkd d df f fd d d d d d", "dd d dd d dd d dd d df f fd d d d d d"),
    idle="embed_dim ff_dim dropout_rate",
)
def _transformer_block(
    use: Use, x: Tensor, training: Any = False, *, num_heads: int | None = None, rate: float = 0.0
) -> Tensor:
    arrays, (activation, _, place) = list(use.weights), use.context.answer(TRANSFORMER_BLOCK).partition("-")

    def attended(y: Tensor) -> Tensor:
        if arrays[0].ndim == 2:
            return _self_attention(use, y, num_heads=num_heads or 0)
        return use.standard("MultiHeadAttention", arrays[:8], y, y, use_bias=True, dropout=0.0)

    def fed_forward(y: Tensor) -> Tensor:
        return use.standard("Dense", arrays[10:12], use.standard("Dense", arrays[8:10], y, activation=activation))

    for branch, norm in ((attended, arrays[12:14]), (fed_forward, arrays[14:])):
        y = branch(use.standard("LayerNormalization", norm, x, epsilon=1e-6) if place == "before" else x)
        x = x + dropped(use, y, training, rate=rate)
        x = x if place == "before" else use.standard("LayerNormalization", norm, x, epsilon=1e-6)
    return x


@shared(COPIED, "Patches")
def _patches(_: Use, x: Tensor, *, patch_size: int) -> Tensor:
    rows, columns, channels = x.fixed(1) // patch_size, x.fixed(2) // patch_size, x.fixed(3)
    whole = cut(x, {1: slice(rows * patch_size), 2: slice(columns * patch_size)})
    grid = reshape(whole, [x.shape[0], rows, patch_size, columns, patch_size * channels])
    return reshape(transpose(grid, [0, 1, 3, 2, 4]), [x.shape[0], rows * columns, -1])


def _projection_first(layer: Layer) -> Sequence[Weight] | None:
    weights = sorted(layer.weights, key=lambda it: "embedding" in it.name + it.part)
    return weights if have_shapes(weights, "pd d td") else None


@shared(COPIED, "PatchEncoder", _projection_first, idle="num_patches projection_dim")
def _patch_encoder(use: Use, x: Tensor) -> Tensor:
    return use.standard("Dense", use.weights[:2], x) + lift(use.weights[2])
