"""A cfg and its weights as one model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from trtstudio.core.errors import UserError
from trtstudio.core.findings import Change, Inspection, Question
from trtstudio.core.formats import FileKind
from trtstudio.core.options import Options
from trtstudio.ir.lowered import Lowered
from trtstudio.readers.base import Scanner, require_weights_within_limit
from trtstudio.readers.darknet import describe, heads, mismatch
from trtstudio.readers.darknet.cfg import CfgError, read_cfg
from trtstudio.readers.darknet.companions import Trees, find
from trtstudio.readers.darknet.labels import Labels, find_labels
from trtstudio.readers.darknet.lower import to_onnx
from trtstudio.readers.darknet.network import INPUT, INPUT_NAME, DarknetLayer, Network, declared_shape
from trtstudio.readers.darknet.plan import FeatureMap
from trtstudio.readers.darknet.selection import Selection, select, sized_network
from trtstudio.readers.darknet.weights import WeightsFile
from trtstudio.readers.inputs import shape_question
from trtstudio.rewrite.heads.base import with_thresholds
from trtstudio.runtime.spec import Detector, Fit, ImagePreprocessing, TaskSpec


def open_model(files: Mapping[Path, FileKind]) -> Scanner:
    return partial(DarknetScan, *find(files))


class DarknetScan:
    def __init__(self, cfg: Path, weights_path: Path, texts: Sequence[Path], options: Options) -> None:
        self._cfg, self._texts = cfg, texts
        self._weights = weights = WeightsFile.open(weights_path)
        require_weights_within_limit(weights_path.name, weights.data_bytes)
        trees = Trees(self._cfg, self._texts)
        try:
            network, questions = self._network(options, weights, trees)
        except CfgError as fault:
            raise UserError(f"Line {fault.line} of {self._cfg.name}: {fault.reason} Correct it.") from None
        selection = select(network, options)
        network = selection.network
        faults = [] if questions else list(_faults(selection, weights, options))
        detector = None if faults or options.raw else _detector(selection, options)
        image = _image(selection, options)
        labels = Labels() if questions or faults or options.names else self._labels(selection, trees)
        if not (questions or faults):
            questions = _open_choices(selection, options)
        self._selection, self._names = selection, labels.names
        self.inspection = Inspection(
            (cfg, weights_path, *labels.files, *trees.used),
            describe.source_graph(selection, _description(network)),
            tuple(selection.inputs.values()),
            tuple(map(selection.output, selection.ends)),
            tuple(end.name for end in selection.ends),
            tuple(questions),
            tuple(describe.problem(layer, fault, self._cfg.name) for layer, fault in faults),
            (*describe.warnings(network, self._cfg.name), *_cautions(network, options, bool(faults)), *labels.warnings),
            image,
            TaskSpec("detect", labels.names, detector=detector) if detector else None,
        )

    def lower(self) -> Lowered:
        found, selection = self.inspection, self._selection
        used = selection.needed | {end.index for end in selection.ends}
        return Lowered(
            to_onnx(selection, self._weights, "darknet", decodes=found.task is not None),
            found.inputs,
            batched=True,
            unneeded={
                layer.name
                for layer in selection.network.layers
                if layer.index not in used or (layer.kind and layer.kind.passes_on)
            },
            image=found.image,
            detector=found.task.detector if found.task else None,
            heads=tuple(end.plan.head for end in selection.ends if found.task and end.plan and end.plan.head),
            labels=self._names,
        )

    def _labels(self, selection: Selection, trees: Trees) -> Labels:
        classes = mismatch.class_count(selection.network)
        if not classes or not all(end.is_head or end is selection.network.last for end in selection.ends):
            return Labels()
        given = [path for path in self._texts if path not in trees.used]
        return find_labels(given, self._cfg, self._weights.path, classes)

    def _network(self, options: Options, weights: WeightsFile, trees: Trees) -> tuple[Network, list[Question]]:
        sections = read_cfg(self._cfg, options.values)
        written = sized_network(sections, options, trees)
        if INPUT not in written.shapes:
            declared = declared_shape(sections[0])
            proposal = [size or usual for size, usual in zip(declared, (3, 416, 416), strict=True)]
            why = f"{self._cfg.name} does not give all of width, height and channels in its [net] section."
            size_lines = {item.line for key, item in sections[0].options.items() if key.lower() in FeatureMap._fields}
            why += "".join(f" Line {line}: {text}" for line, text in sections[0].notes if line in size_lines)
            return written, [shape_question(INPUT_NAME, (None, *declared), (options.first_size, *proposal), why)]
        network = written
        if options.classes is not None:
            if options.classes < 1 or not (written.heads or mismatch.class_count(written)):
                raise UserError("A class count must be above 0, and needs a detector or a classifier. Leave it out.")
            network = mismatch.with_classes(written, options.classes)
        if weights.holds(network.stored) and not any(head.fault for head in network.heads):
            return network, []
        if options.inputs and network.stored is not None and not weights.holds(network.stored):
            own = sized_network(sections, Options(), trees)
            if own.stored != written.stored and weights.holds(own.stored):
                raise UserError(
                    f"This model has a [connected] or [local] layer, whose weights fit only the cfg's own input size, "
                    f"{own.shapes[INPUT]}. Keep that size."
                )
        classes = mismatch.fitting_classes(written, weights)
        if classes is None or classes == options.classes:
            return network, []
        return written, [mismatch.classes_question(written, classes, options.classes)]


def _open_choices(selection: Selection, options: Options) -> list[Question]:
    layers = selection.network.layers
    for name in sorted(options.values.keys() - {subject for layer in layers for subject in layer.section.choices}):
        raise UserError(f"--set {name} does not apply to this Darknet model, which has no such choice. Leave it out.")
    used = (selection.needed - set(selection.cuts)) | {end.index for end in selection.ends}
    asked = {key: it for layer in layers if layer.index in used for key, it in layer.section.choices.items()}
    return [question for subject, question in asked.items() if subject not in options.values]


def _faults(selection: Selection, weights: WeightsFile, options: Options) -> Iterator[tuple[DarknetLayer, CfgError]]:
    """With chosen outputs, a fault counts only where they need the layer, or need to know its size."""
    network = selection.network
    used = (selection.needed - set(selection.cuts)) | {end.index for end in selection.ends}
    last = max(used)
    whole = not options.outputs and not set(selection.cuts) - {INPUT}
    unsized = [layer.index for layer in network.layers[:last] if layer.stored is None]
    relevant = used | network.ancestors(unsized, selection.cuts)
    faults = [(layer, layer.fault) for layer in network.layers if layer.fault and (whole or layer.index in relevant)]
    yield from faults
    if not faults and (wrong_size := mismatch.size_fault(network, weights)):
        yield wrong_size
    if not options.raw and _detects(selection):
        decoded = [(end, end.plan) for end in selection.ends if end.plan]
        yield from ((end, plan.undecodable) for end, plan in decoded if plan.undecodable)
        if len({plan.head.classes for _, plan in decoded if plan.head}) > 1:
            yield selection.ends[-1], CfgError("The heads have different numbers of classes.", heads.RAW_ADVICE)


def _takes_image(selection: Selection) -> bool:
    shape = selection.network.shapes.get(INPUT)
    return list(selection.inputs) == [INPUT] and shape is not None and shape.channels in (1, 3) and shape[1:] != (1, 1)


def _detects(selection: Selection) -> bool:
    return _takes_image(selection) and all(end.is_head for end in selection.ends)


def _detector(selection: Selection, options: Options) -> Detector | None:
    last = max(selection.ends, key=lambda end: end.index)
    if not (_detects(selection) and last.plan and last.plan.head):
        return None
    exponent = heads.distance_exponent(last.section)
    return with_thresholds(Detector(last.plan.head.classes, distance_exponent=exponent), options)


def _image(selection: Selection, options: Options) -> ImagePreprocessing | None:
    if not _takes_image(selection):
        return None
    network = selection.network
    channels, height, width = network.shapes[INPUT]
    fit: Fit = "letterbox" if network.sections[0].flag("letter_box") else "stretch"
    if not network.heads and mismatch.class_count(network):
        fit = "crop"
    return ImagePreprocessing(
        INPUT_NAME, height, width, channels, True, 1 / 255, fit=options.fit or fit, resize="darknet"
    )


def _cautions(network: Network, options: Options, refused: bool) -> Iterator[Change]:
    if refused or INPUT not in network.shapes:
        return
    if options.classes is not None:
        anchors = " The anchors are the cfg's, which may not be those of the training." if network.heads else ""
        nodes = tuple(layer.name for layer in network.heads)
        yield Change(f"The cfg is read with {options.classes} classes.{anchors}", nodes, warning=bool(anchors))
    if network.stored is None:
        text = "Layers after the cut cannot be read, so nothing shows that the weights belong to this cfg."
        yield Change(text, warning=True)


def _description(network: Network) -> str:
    classes = mismatch.class_count(network)
    kind = "detector" if network.heads else "classifier" if classes else "network"
    return f"Darknet {kind}" + (f", {classes} {'class' if classes == 1 else 'classes'}" if classes else "")
