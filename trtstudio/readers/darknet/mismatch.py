"""Works out why a cfg and a weights file are not of one size."""

from __future__ import annotations

from dataclasses import replace

from trtstudio.core.findings import Question
from trtstudio.readers.darknet import heads
from trtstudio.readers.darknet.cfg import CfgError, Option, Section
from trtstudio.readers.darknet.network import INPUT, DarknetLayer, Network
from trtstudio.readers.darknet.weights import WeightsFile

_WIDTH_KEYS = {"convolutional": "filters", "connected": "output", "implicit": "filters"}
_RIGHT_CFG = "Use the cfg that these weights were trained with."


def class_count(network: Network) -> int | None:
    """For a detector or a classifier, and None for any other network."""
    try:
        if network.heads:
            return heads.classes_of(network.heads[-1].section)
    except CfgError:
        return None
    shape = network.shapes.get(network.last.index)
    return shape.channels if shape and (network.last.op == "softmax" or shape[1:] == (1, 1)) else None


def with_classes(network: Network, classes: int) -> Network:
    """The network as its author would have edited it: the heads' classes, and the filters that feed them."""
    sections = list(network.sections)
    for layer in network.heads or [network.last]:
        try:
            width = heads.channels_needed(layer.section, classes) if layer.is_head else classes
        except CfgError:
            continue
        if layer.is_head:
            sections[layer.index + 1] = _edited(layer.section, "classes", classes)
        for feeder in _feeders(network, layer):
            sections[feeder.index + 1] = _edited(feeder.section, _WIDTH_KEYS[feeder.op], width)
    return Network(sections, network.given, network.tree)


def fitting_classes(network: Network, weights: WeightsFile) -> int | None:
    """The class count at which the file's size is exactly right. Each class adds the same number of weights."""
    if not network.heads and class_count(network) is None:
        return None
    one, two = (with_classes(network, classes).stored for classes in (1, 2))
    if one is None or two is None or one == two:
        return None
    classes = 1 + (weights.data_bytes // 4 - one) // (two - one)
    edited = with_classes(network, max(classes, 1))
    return classes if weights.holds(edited.stored) and not any(head.fault for head in edited.heads) else None


def classes_question(network: Network, classes: int, asked: int | None) -> Question:
    stated = class_count(network)
    if asked is not None:
        against = f"{asked} were asked for"
    elif stated == classes:
        against = "the cfg says so too, but the filters before its heads do not match"
    else:
        against = f"the cfg says {stated}"
    text = f"These weights are for {classes} {'class' if classes == 1 else 'classes'}; {against}. "
    text += f"The conversion can go on with {classes}."
    if network.heads:
        text += (
            " Anchors cannot be recovered from a weights file, so the cfg's are used: if training used others, "
            "boxes will have the wrong size, and you need the cfg from that training."
        )
    return Question("classes", "", text, f"--classes {classes}", str(classes))


def size_fault(network: Network, weights: WeightsFile) -> tuple[DarknetLayer, CfgError] | None:
    """The layer in which the file ends or, if it is too long, the last one. None where nothing is known to be wrong."""
    name, needed = weights.path.name, 0
    implicit = [layer for layer in network.layers if layer.op == "implicit"]
    if implicit and network.stored and weights.holds(network.stored - sum(layer.stored or 0 for layer in implicit)):
        return implicit[0], CfgError(
            f"{name} lacks the values of the implicit layers, which YOLOR leaves out when it writes such a file.",
            "Export the trained .pt file to ONNX with YOLOR's own code.",
        )
    for layer in network.layers:
        if layer.stored is None:
            return None
        if 4 * (needed + layer.stored) > weights.data_bytes:
            return layer, _too_short(network, weights, layer, at_boundary=needed > 0 and weights.holds(needed))
        needed += layer.stored
    if weights.holds(needed):
        return None
    return network.last, CfgError(
        f"{name} is too long for this cfg: {weights.data_bytes - 4 * needed:,} bytes are left over after the last "
        "layer, and no other class count explains that.",
        f"The weights belong to another network, or the cfg is cut off. {_RIGHT_CFG}",
    )


def _too_short(network: Network, weights: WeightsFile, layer: DarknetLayer, at_boundary: bool) -> CfgError:
    size = weights.header_bytes + weights.data_bytes
    sizes = f"it has {size:,} bytes"
    if network.stored is not None:
        sizes += f", and the cfg needs {weights.header_bytes + 4 * network.stored:,}"
    where = f"layer {layer.index} of {len(network.layers)}"
    if at_boundary:
        return CfgError(
            f"{weights.path.name} is too short: it ends exactly before {where} ({sizes}).",
            "Such a file, like yolov4.conv.137, is a starting point for training. Use the weights that training saved.",
        )
    return CfgError(
        f"{weights.path.name} is too short: it ends inside {where} ({sizes}).",
        f"It is cut off, or belongs to another network. Get the file again. {_RIGHT_CFG}",
    )


def _feeders(network: Network, end: DarknetLayer) -> list[DarknetLayer]:
    """The nearest weighted layers whose channels reach `end` as they are."""
    found, reached = [], {end.index}
    for layer in reversed(network.layers[: end.index + 1]):
        if layer.index not in reached:
            continue
        if layer.op in _WIDTH_KEYS:
            found.append(layer)
        elif layer.op != "route" or len(layer.inputs) == 1:
            reached.update(index for index in layer.inputs if index != INPUT)
    return found


def _edited(section: Section, key: str, value: int) -> Section:
    option = Option(str(value), section.line_of(key), str(value))
    return replace(section, options=section.options | {key: option}, notes=dict(section.notes))
