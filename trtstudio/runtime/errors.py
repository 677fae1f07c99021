"""Failures that a user can act on. Any other exception is a bug."""


class UserError(Exception):
    """The message is one or two plain sentences: the cause, then the next step."""


class MachineError(UserError):
    """The machine is the cause (driver, GPU, libraries), so the doctor can say more."""


class OutOfGpuMemory(MachineError):
    """The card, or the limit that the user set, has no room for the model."""


class EngineDoesNotLoad(MachineError):
    """TensorRT refuses this engine here; its ONNX graph can be built again."""


class EngineDoesNotCompile(EngineDoesNotLoad):
    """TensorRT takes the GPU and the file, but finds no kernel for a layer. Another precision may still run."""
