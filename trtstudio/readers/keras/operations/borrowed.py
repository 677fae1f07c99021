"""Every other operation, as the reader of frozen graphs converts it. So the two readers take the same ones."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from trtstudio.readers.keras.context import Context
from trtstudio.readers.keras.failures import DoesNotFit, Unreadable
from trtstudio.readers.keras.operations import asking
from trtstudio.readers.keras.operations.static_values import from_numpy
from trtstudio.readers.keras.tensors.dims import Span, points_of, vary
from trtstudio.readers.keras.tensors.nodes import COMPLEX, PendingNode, PendingValue, apply
from trtstudio.readers.keras.tensors.shaping import count_to
from trtstudio.readers.keras.tensors.tensor import Tensor
from trtstudio.readers.tensorflow.calls import LibraryCall, Operand, Translation
from trtstudio.sidecar import has_tensorflow


class NeedsWholeGraph(Unreadable):
    """A frozen graph with this operation is split around it, which a model that is read layer by layer cannot be."""


def look_up(path: str, context: Context) -> BorrowedFunction | None:
    """Theano's functions had meanings of their own."""
    if not path.startswith(("tf.", "K.", "ops.")) or context.dialect.theano or not has_tensorflow():
        return None
    if not (paths := asking.meanings(path)):
        return None
    return BorrowedFunction(LibraryCall(paths[len(paths) > 1 and context.in_tensorflow_1()]))


@dataclass(frozen=True)
class BorrowedFunction:
    call: LibraryCall

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if isinstance(window := kwargs.get("window_fn"), str):  # Keras saves its name
            if not window.endswith("_window"):
                raise Unreadable(f"Its window is made by {window}, a function that the file does not hold.")
            kwargs["window_fn"] = LibraryCall(f"tf.signal.{window}")
        if ".image." in self.call.path and args and isinstance(args[0], Tensor) and args[0].dtype.startswith("int"):
            raise NeedsWholeGraph("Its answer depends on how many bits its whole numbers have, which is not followed.")
        given: dict[str, PendingValue] = {}
        kwargs = {name: _sent(value, given) for name, value in kwargs.items() if name != "name"}
        call = replace(self.call, args=tuple(_sent(args, given)), kwargs=kwargs)
        answer = asking.translate(call)
        if answer.misfit:
            raise DoesNotFit(f"TensorFlow says “{answer.misfit.rstrip('.')}”")
        if answer.refusal:
            raise (NeedsWholeGraph if answer.splits else Unreadable)(answer.refusal)
        if answer.is_function:
            return BorrowedFunction(call)
        results = _received(answer, given)
        return results if answer.several else results[0]


def _sent(item: Any, given: dict[str, PendingValue]) -> Any:
    """An argument as it goes to TensorFlow. The tensors in it are added to `given`."""
    if isinstance(item, np.ndarray) and item.dtype == object:
        item = item.tolist()
    if isinstance(item, list | tuple):
        return [_sent(part, given) for part in item]
    if isinstance(item, BorrowedFunction):
        return item.call
    if callable(item):
        raise Unreadable("It hands one function to another, which is not supported.")
    if not isinstance(item, Tensor | Span):
        return item
    x, name = count_to(item) if isinstance(item, Span) else item, f"given{len(given)}"
    value = x.laid()
    if x.dtype == "complex64":
        given.update((f"{name}.{side}", part) for side, part in enumerate(value.node.inputs) if part)
    else:
        given[name] = value
    points = zip(*map(points_of, x.shape), strict=True) if x.rank else [()] * 3
    shapes = tuple(shape for shape in points if None not in shape)
    return Operand(name, x.dtype, shapes, isinstance(item, Span))


def _received(answer: Translation, given: dict[str, PendingValue]) -> list[Any]:
    node = PendingNode("Graph", tuple(given.values()), {"graph": answer.graph, "names": tuple(given)}, outputs=0)
    results = []
    for result in answer.results:
        if not isinstance(result, Operand):
            results.append(from_numpy(result))
            continue
        parts = [PendingValue(node, node.outputs + side) for side in range(1 + (result.dtype == "complex64"))]
        node.outputs += len(parts)
        shape = tuple(vary(int, Span(sizes)) for sizes in zip(*result.shapes, strict=True))
        results.append(Tensor(apply(COMPLEX, *parts) if len(parts) == 2 else parts[0], shape, result.dtype))
    return results


def holds_complex(item: Any) -> bool:
    """Whether there is a complex number or tensor in an argument, or the name of such a type."""
    if isinstance(item, list | tuple):
        return any(map(holds_complex, item))
    if isinstance(item, Tensor | np.ndarray):
        return "complex" in str(item.dtype)
    return isinstance(item, complex) or (isinstance(item, str | dict) and "complex" in str(item))
