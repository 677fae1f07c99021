"""Says when a model is frozen as a whole, so that it is split as the same frozen graph would be."""

from __future__ import annotations

from trtstudio.readers.keras.operations.borrowed import NeedsWholeGraph
from trtstudio.readers.keras.original import original_of
from trtstudio.readers.keras.reading import Reading


def is_needed(reading: Reading) -> bool:
    """Only where nothing else is in the way, and Keras can open the file with no code from it."""
    trace = reading.traces[0]
    steps = [step for name, step in trace.steps.items() if name in reading.interface.needed]
    failures = [step.failure for step in steps if step.failure]
    is_stateful = any(layer.config.get("stateful") for step in steps for layer in step.layer.walk())
    if not failures or is_stateful or not all(isinstance(failure, NeedsWholeGraph) for failure in failures):
        return False
    return original_of(reading, trace)[0] is not None
