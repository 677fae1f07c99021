"""BigBird's sparse attention, written as full attention with a bias, so that one engine takes texts of any length."""

from __future__ import annotations

import functools
import math
from typing import Any

import torch

_UNSEEN = -10_000.0  # the library's own, which FP16 can hold


class BlockSparse:
    """The library chooses its attention by the padded length, and keeps to the full one once it has met a short text.

    Here each text gets what it would get alone, from a model just loaded.
    """

    def __init__(self, model: Any) -> None:
        self._config, self._bias = model.config, torch.zeros(())
        self._parts = [own for own in model.modules() if getattr(own, "attention_type", None) == "block_sparse"]
        for part in self._parts:
            part.set_attention_type("original_full")
            if hasattr(part, "self"):
                part.self.forward = functools.partial(self._attend, part.self.forward)

    def expect(self, mask: Any) -> None:
        """Before each call of the model, with texts that are padded on the right."""
        if not self._parts:
            return
        size, drawn = self._config.block_size, self._config.num_random_blocks
        lengths = mask.sum(1).view(-1, 1, 1)
        blocks = torch.arange(mask.shape[1], device=mask.device) // size
        queries, keys, last = blocks.view(1, -1, 1), blocks.view(1, 1, -1), (lengths - 1) // size
        sees_all = (lengths <= (5 + 2 * drawn) * size) | (queries == 0) | (queries >= last)
        seen = (sees_all | (keys == 0) | (keys == last) | ((queries - keys).abs() <= 1)) & (mask.unsqueeze(1) > 0)
        # Outside training, the library draws the first block for every random one, so that block counts again.
        again = (~sees_all & (keys == 0)).float() * math.log(1 + drawn)
        self._bias = torch.where(seen, again, _UNSEEN).unsqueeze(1)

    def _attend(self, own: Any, states: Any, attention_mask: Any = None, **named: Any) -> Any:
        return own(states, self._bias.to(states.dtype), **named)
