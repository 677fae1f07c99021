"""Writes a model one weight at a time, since onnx.save takes twice the model's size in memory."""

from __future__ import annotations

from pathlib import Path

import onnx


def save_model(model: onnx.ModelProto, file: Path) -> None:
    weights = model.graph.initializer
    structure = _without(model.graph, "initializer")
    sizes = [weight.ByteSize() for weight in weights]
    headers = [_header(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, size) for size in sizes]
    with file.open("wb") as stream:
        stream.write(_without(model, "graph"))
        stream.write(_header(onnx.ModelProto.GRAPH_FIELD_NUMBER, len(structure) + sum(sizes) + sum(map(len, headers))))
        stream.write(structure)
        for header, weight in zip(headers, weights, strict=True):
            stream.writelines((header, weight.SerializeToString()))


def _without(message: onnx.ModelProto | onnx.GraphProto, name: str) -> bytes:
    rest = type(message)(**{field.name: value for field, value in message.ListFields() if field.name != name})
    return bytes(rest.SerializeToString())


def _header(field_number: int, length: int) -> bytes:
    """What protobuf writes before a nested message: its field, then its length, seven bits to a byte."""
    header = bytearray([field_number << 3 | 2])
    while length > 127:
        header.append(length & 127 | 128)
        length >>= 7
    return bytes([*header, length])
