"""The errors that reach a user as a sentence."""

from __future__ import annotations

from trtstudio.core.findings import Question
from trtstudio.runtime.errors import EngineDoesNotCompile, EngineDoesNotLoad, MachineError, OutOfGpuMemory, UserError

__all__ = ["EngineDoesNotCompile", "EngineDoesNotLoad", "MachineError", "OpenQuestion", "OutOfGpuMemory", "UserError"]


class OpenQuestion(UserError):
    """The job cannot go on without an answer. The window asks; the command line names the flag."""

    def __init__(self, question: Question, *others: Question) -> None:
        super().__init__(question, *others)
        self.question, self.others = question, others

    def __str__(self) -> str:
        return "\n".join(f"{each.text} Answer with {each.flag}" for each in (self.question, *self.others))
