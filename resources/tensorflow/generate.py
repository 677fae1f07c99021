"""Writes the two schema files beside it from the installed TensorFlow: `python resources/tensorflow/generate.py`."""

import lzma
from pathlib import Path

import tensorflow as tf
from google.protobuf import descriptor_pb2
from tensorflow.core.framework import op_def_pb2
from tensorflow.core.protobuf import saved_model_pb2
from tensorflow.python.client import pywrap_tf_session

HERE = Path(__file__).parent


def messages() -> bytes:
    """The descriptors of SavedModel and all that it holds, each file after those that it imports."""
    files = {}

    def add(file) -> None:
        for dependency in file.dependencies:
            add(dependency)
        files.setdefault(file.name, descriptor_pb2.FileDescriptorProto.FromString(file.serialized_pb))

    add(saved_model_pb2.DESCRIPTOR)
    return descriptor_pb2.FileDescriptorSet(file=files.values()).SerializeToString(deterministic=True)


def operators() -> bytes:
    """Every operator's arguments and attribute defaults, without the prose."""
    registered = pywrap_tf_session.TF_GetBuffer(pywrap_tf_session.TF_GetAllOpList())
    listed = op_def_pb2.OpList.FromString(registered)
    for operator in listed.op:
        operator.ClearField("summary")
        operator.ClearField("description")
        operator.ClearField("deprecation")
        for part in (*operator.input_arg, *operator.output_arg, *operator.attr):
            part.ClearField("description")
        for attribute in operator.attr:
            attribute.ClearField("allowed_values")
    return listed.SerializeToString(deterministic=True)


if __name__ == "__main__":
    (HERE / "messages.binpb.xz").write_bytes(lzma.compress(messages()))
    (HERE / "operators.binpb.xz").write_bytes(lzma.compress(operators()))
    print(f"Wrote the schemas of TensorFlow {tf.__version__}")
