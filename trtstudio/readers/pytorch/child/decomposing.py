"""While a model is exported, puts our decompositions in the place of the calls that they stand for."""

from __future__ import annotations

import inspect
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

from torch.overrides import TorchFunctionMode

from trtstudio.readers.pytorch.child import complex_numbers, decompositions, pooling
from trtstudio.runtime.spec import SizeRange, TensorSpec, has_ranges


class Decomposer(TorchFunctionMode):
    def __init__(self, inputs: Sequence[TensorSpec]) -> None:
        super().__init__()
        growth = max(
            math.prod(-(-size.max // size.opt) for size in spec.shape or () if isinstance(size, SizeRange))
            for spec in inputs
        )
        self._table = decompositions.DECOMPOSITIONS | decompositions.scans(growth) | complex_numbers.DECOMPOSITIONS
        self._table |= pooling.decompositions(has_ranges(inputs))

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, (name, overload, _) = kwargs or {}, getattr(function, "__name__", "").partition(".")
        ours = self._table.get(re.sub(r"^_+(\w+?)(__)?$", r"\1", name))  # one underscore at the end means in place
        if not (ours and _takes(ours, args, kwargs)) or (result := ours(*args, **kwargs)) is None:
            return function(*args, **kwargs)
        # In a program, these give their places too.
        return (result, None) if overload and name.startswith("adaptive_max") else result


def _takes(function: Callable[..., Any], args: Any, kwargs: Any) -> bool:
    try:
        inspect.signature(function).bind(*args, **kwargs)
    except TypeError:  # such as `out=`
        return False
    return True
