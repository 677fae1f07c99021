"""Writes small Lite files by hand, and holds a lowered one to LiteRT's own interpreter."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from flatbuffers import flexbuffers

from trtstudio.core.options import Options
from trtstudio.measure.bare_graph import BareGraphRunner
from trtstudio.readers import open_model

ANCHORS = [(row / 6, column / 6, 0.5, 0.6) for row, column in np.ndindex(6, 6)]


def record(name, /, **fields):
    made = getattr(schema, f"{name}T")()
    for key, value in fields.items():
        assert hasattr(made, key), key
        setattr(made, key, value)
    return made


class Lite:
    def __init__(self):
        self.graph = record("SubGraph", tensors=[], inputs=[], outputs=[], operators=[])
        self.model = record("Model", version=3, operatorCodes=[], subgraphs=[self.graph], buffers=[record("Buffer")])

    def tensor(self, shape, dtype="float32", name=None, scale=None, zero=0, axis=0, **fields):
        made = record("Tensor", shape=list(shape), type=getattr(schema.TensorType, dtype.upper()), **fields)
        made.name = name or f"t{len(self.graph.tensors)}"
        if scale is not None:
            scales = np.ravel(scale).tolist()
            made.quantization = record(
                "QuantizationParameters", scale=scales, zeroPoint=[zero] * len(scales), quantizedDimension=axis
            )
        self.graph.tensors.append(made)
        return len(self.graph.tensors) - 1

    def buffer(self, content):
        self.model.buffers.append(record("Buffer", data=np.frombuffer(content, np.uint8)))
        return len(self.model.buffers) - 1

    def input(self, shape, dtype="float32", name="x", **fields):
        self.graph.inputs.append(self.tensor(shape, dtype, name, **fields))
        return self.graph.inputs[-1]

    def constant(self, values, dtype="float32", **fields):
        values = np.asarray(values, dtype)
        return self.tensor(values.shape, dtype, buffer=self.buffer(values.tobytes()), **fields)

    def op(self, name, inputs, *outputs, options=None, custom=None, **settings):
        code = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        kind = record("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127))
        kind.customCode = None if hasattr(schema.BuiltinOperator, name) else name
        self.model.operatorCodes.append(kind)
        made = record("Operator", opcodeIndex=len(self.model.operatorCodes) - 1, inputs=inputs, outputs=list(outputs))
        made.customOptions = custom and list(custom)
        if options:
            made.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            made.builtinOptions = record(f"{options}Options", **settings)
        self.graph.operators.append(made)
        return outputs[0] if outputs else None

    def save(self, path, *outputs):
        self.graph.outputs = list(outputs)
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        path.write_bytes(builder.Output())
        return path


def packed(fields):
    """A flatbuffer. A dict by field number is a table, and a list is a vector of tables."""
    builder = flatbuffers.Builder()

    def write(value):
        if isinstance(value, str | bytes):
            return builder.CreateString(value)
        if isinstance(value, np.ndarray):
            return builder.CreateNumpyVector(value)
        if isinstance(value, list):
            tables = list(map(write, value))
            builder.StartVector(4, len(tables), 4)
            for table in tables[::-1]:
                builder.PrependUOffsetTRelative(table)
            return builder.EndVector()
        offsets = {field: write(it) for field, it in value.items() if not isinstance(it, np.generic)}
        builder.StartObject(12)
        for field, it in value.items():
            kind = "UOffsetTRelative" if field in offsets else it.dtype.name.capitalize()
            getattr(builder, f"Prepend{kind}Slot")(field, offsets[field] if field in offsets else it.item(), 0)
        return builder.EndObject()

    builder.Finish(write(fields))
    return bytes(builder.Output())


def interpreted(path, *inputs):
    """The file's own stored numbers, in and out, with none of our code."""
    interpreter = Interpreter(str(path))
    for detail, value in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.resize_tensor_input(detail["index"], value.shape)
    interpreter.allocate_tensors()
    for detail, value in zip(interpreter.get_input_details(), inputs, strict=True):
        interpreter.set_tensor(detail["index"], value)
    interpreter.invoke()
    return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]


def lowered(path, **options):
    return open_model([path]).lower(Options(**options))


def scanned(*paths, **options):
    return open_model(paths).scan(Options(**options))


def computed(found, *inputs):
    feeds = {spec.name: value for spec, value in zip(found.inputs, inputs, strict=True)}
    return list(BareGraphRunner(found.model.SerializeToString()).run_from_start([feeds])[0].values())


def classifier(dtype="int8", seed=0, input_scale=1 / 255):
    """A convolution, a pool, a dense layer and a softmax. In uint8 it is as the first converter wrote it."""
    lite, rng, shift = Lite(), np.random.default_rng(seed), 128 * (dtype == "uint8")

    def steps(shape, name, scale, zero):
        return lite.tensor(shape, dtype, name, scale=scale, zero=zero + shift)

    def weights(shape, scale, before):
        values = lite.constant(rng.integers(-127, 128, shape) + shift, dtype, scale=scale, zero=shift)
        return [values, lite.constant(rng.integers(-900, 900, shape[0]), "int32", scale=np.float32(before) * scale)]

    x = lite.input([1, 8, 8, 3], dtype, "image", scale=input_scale, zero=shift - 128)
    scales = np.float32(0.004) if shift else rng.uniform(0.002, 0.006, 6).astype(np.float32)
    operands = [x, *weights((6, 3, 3, 3), scales, input_scale)]
    x = lite.op(
        "CONV_2D", operands, steps([1, 4, 4, 6], "conv/Relu6;conv/Conv2D", 0.02, -128),
        options="Conv2D", strideW=2, strideH=2, fusedActivationFunction=3,
    )  # fmt: skip
    x = lite.op(
        "AVERAGE_POOL_2D", [x], steps([1, 2, 2, 6], "pool", 0.02, -128),
        options="Pool2D", padding=1, strideW=2, strideH=2, filterWidth=2, filterHeight=2,
    )  # fmt: skip
    dense = weights((4, 24), np.float32(0.008), 0.02)
    x = lite.op("FULLY_CONNECTED", [x, *dense], steps([1, 4], "logits", 0.06, 3), options="FullyConnected")
    return lite, lite.op("SOFTMAX", [x], steps([1, 4], "scores", 1 / 256, -128), options="Softmax", beta=1.0)


def detector():
    """Its outputs are each anchor's encoded box and three logits."""
    lite, rng = Lite(), np.random.default_rng(1)
    x, ends = lite.input([1, 6, 6, 3]), []
    for width in (4, 3):
        weights = [lite.constant(rng.normal(0, 1, shape)) for shape in ((width, 1, 1, 3), (width,))]
        y = lite.op("CONV_2D", [x, *weights], lite.tensor([1, 6, 6, width]), options="Conv2D", strideW=1, strideH=1)
        ends.append(lite.op("RESHAPE", [y, lite.constant([1, 36, width], "int32")], lite.tensor([1, 36, width])))
    return lite, *ends


def suppressing(**chosen):
    """The detector, with a column for the background, and the Object Detection API's last operator."""
    lite, boxes, logits = detector()
    logits = lite.op("PAD", [logits, lite.constant([[0, 0], [0, 0], [1, 0]], "int32")], lite.tensor([1, 36, 4]))
    scores = lite.op("LOGISTIC", [logits], lite.tensor([1, 36, 4]))
    settings = {"max_detections": 9, "max_classes_per_detection": 1, "num_classes": 3, "nms_score_threshold": 0.3}
    settings |= {"nms_iou_threshold": 0.4, "y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    inputs, outputs = [boxes, scores, lite.constant(ANCHORS)], [lite.tensor([]) for _ in range(4)]
    lite.op("TFLite_Detection_PostProcess", inputs, *outputs, custom=flexbuffers.Dumps(settings | chosen))
    return lite, *outputs
