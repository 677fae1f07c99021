"""Applies the user's choices to a model: which part runs, with which inputs, outputs and fixed values."""

from __future__ import annotations

import shlex
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from trtstudio.core.errors import UserError
from trtstudio.core.findings import Change, Problem, Question
from trtstudio.core.graph import Shape, reach, shape_text
from trtstudio.core.options import InputShape, Options
from trtstudio.readers.base import DROPOUT, answer_to
from trtstudio.readers.inputs import given_shapes, settle
from trtstudio.readers.tensorflow import (
    augmentation,
    crops,
    dequantize,
    interface,
    notes,
    order,
    pruning,
    schema,
    settings,
    state,
    validation,
)
from trtstudio.readers.tensorflow.files import GraphFile
from trtstudio.readers.tensorflow.graph import Graph, Node, Port, ancestors, consumers, root
from trtstudio.readers.tensorflow.input_shapes import BATCH, input_form
from trtstudio.readers.tensorflow.object_detection import ApiDetector, find_detector
from trtstudio.readers.tensorflow.obstacles import find_obstacles
from trtstudio.runtime.spec import Size, TensorSpec

# The operators that take a size, with the inputs that give it.
_SIZE_INPUTS = {
    "LoopCond": (0,), "Fill": (0,), "Range": (0, 1, 2), "Reshape": (1,), "Tile": (1,), "TopKV2": (1,),
    "ResizeBilinear": (1,), "ResizeNearestNeighbor": (1,), "ResizeBicubic": (1,), "ResizeArea": (1,),
}  # fmt: skip


@dataclass(frozen=True)
class Feed:
    node: str  # its placeholder in the plan's graph
    spec: TensorSpec
    declared: Shape | None
    form: Shape | None  # what its consumers demand
    given: bool  # the user chose its shape

    @property
    def has_batch(self) -> bool:
        rank = len(self.spec.shape or ())
        if self.form is not None and len(self.form) == rank:
            return self.form[:1] == (BATCH,)
        return bool(self.declared) and len(self.declared or ()) == rank


@dataclass
class LoweringPlan:
    model: GraphFile
    graph: Graph  # the user's graph at inference settings, less all that the outputs do not need
    outputs: dict[str, Port]
    inputs: list[Feed] = field(default_factory=list)
    dropouts: list[settings.Dropout] = field(default_factory=list)  # those that the engine goes without
    states: list[state.StateVariable] = field(default_factory=list)
    fixed: set[str] = field(default_factory=set)  # the nodes that were given a value
    eight_bit: bool = False  # the file computes in 8 bits, and `graph` in floating point
    steering: list[Feed] = field(default_factory=list)  # parameters for which no made-up value would do
    detector: ApiDetector | None = None
    changes: list[Change] = field(default_factory=list)
    questions: list[Question] = field(default_factory=list)  # about values; the open sizes are in `inputs`
    problems: list[Problem] = field(default_factory=list)

    def note(self, text: str, nodes: Iterable[Node], warning: bool = False) -> None:
        self.changes += notes.change(text, nodes, warning)

    def with_states(self) -> LoweringPlan:
        """The plan whose inputs and outputs go on with those of the states."""
        inputs = [Feed(it.entry, it.state.input, it.state.input.opt_shape, None, False) for it in self.states]
        outputs = {it.state.output: it.result for it in self.states}
        return replace(self, inputs=self.inputs + inputs, outputs=self.outputs | outputs)


def make_plan(model: GraphFile, options: Options) -> LoweringPlan:
    graph = dict(model.graph)
    moved = pruning.separate_results(graph)
    named = {item.name: _locate(model, item.name, moved) for item in options.inputs if item.name}
    plan = LoweringPlan(model, graph, {})
    entries = _open_entries(plan, named, moved)
    plan.outputs = _choose_outputs(plan, options, entries, moved)
    if all(model.graph[port.node].op in interface.PLACEHOLDERS for port in named.values()):
        options, named = _cut_detector(plan, options, named, entries)
    by_user = _fix_values(plan, options, entries, {entries[port].node for port in named.values()})
    settled = pruning.settle_branches(graph)
    replaced = dequantize.to_floating_point(graph)
    plan.note(
        "These 8-bit weights have an empty range, so each is that one value.", dequantize.close_empty_ranges(graph)
    )
    augmented = augmentation.remove(graph)
    outputs = list(plan.outputs.values())
    writes = state.find_writes(model, graph, outputs)
    redrawn = state.draw_afresh(graph, writes)
    plan.states, uncarried = state.carry(graph, writes, outputs)
    plan.graph = pruning.needed_part(graph, [*outputs, *(item.result for item in plan.states)])
    plan.note("The model's state is carried from each run to the next.", (item.variable for item in plan.states))
    dropouts = [dropout for dropout in plan.dropouts if dropout.result in plan.graph]
    _choose_dropouts(plan, dropouts, options, by_user)
    plan.eight_bit = any(node.name in plan.graph for node in replaced)
    plan.note(
        "Kept the batch axis, which this node would drop from a batch of one.", pruning.keep_batch_axes(plan.graph)
    )
    validation.check_wiring(model.source.title, plan.graph)
    plan.problems = find_obstacles(plan.graph, model.source) + uncarried
    _settle_inputs(plan, options, named, entries)
    plan.changes += notes.repairs(model, graph, plan.graph, settled, replaced, plan.dropouts)
    plan.changes += notes.randomness(plan.graph, (port.node for port in outputs), augmented, redrawn, dropouts)
    plan.note(crops.REPAIR, crops.keep_edges_inside(plan.graph))
    plan.steering = _steering_inputs(plan)
    plan.questions += [] if options.samples or options.labelled_data else map(_value_question, plan.steering)
    return plan


@dataclass(frozen=True)
class _EntryPoint:
    name: str
    node: str
    declared: Shape | None


def _locate(model: GraphFile, name: str, moved: dict[Port, Port]) -> Port:
    port = interface.find_port(model, name, model.signature.inputs)
    return moved.get(port, port)


def _open_entries(plan: LoweringPlan, named: dict[str, Port], moved: dict[Port, Port]) -> dict[Port, _EntryPoint]:
    """Turn all that may be an input into a plain placeholder. The keys are the tensors as the file has them."""
    graph, model = plan.graph, plan.model
    titles = {port: port.label for port in _entry_ports(graph)} if not model.signature.inputs else {}
    titles |= {moved.get(port, port): key for key, port in model.signature.inputs.items()}
    titles |= {Port(node.name): node.name for node in graph.values() if node.op in interface.PLACEHOLDERS} | titles
    titles = {port: name.removesuffix(":0") for name, port in named.items()} | titles
    trusts_scalars = _writes_open_shapes(model.graph)
    declared = {port: _declared_shape(graph, port, trusts_scalars) for port in titles}
    inner = [port for port in titles if graph[port.node].op not in interface.PLACEHOLDERS]
    replaced = [graph[port.node] for port in inner if port not in named.values()]
    plan.note("Made this node the model's input, in place of its default or its training data.", replaced)
    placed = pruning.cut(graph, inner)
    return {port: _EntryPoint(title, placed.get(port, port).node, declared[port]) for port, title in titles.items()}


def _entry_ports(graph: Graph) -> list[Port]:
    users, ports = consumers(graph), []
    for node in interface.entry_points(graph):
        for slot in range(len(node.output_types)):
            port = Port(node.name, slot)
            # A queue's output usually gets its name from an Identity.
            while node.op not in interface.PLACEHOLDERS:
                readers = [user for user in users[port.node] if port in user.inputs]
                if [reader.op for reader in readers] != ["Identity"] or not interface.FEEDERS.fullmatch(node.op):
                    break
                port = Port(readers[0].name)
            ports.append(port)
    return ports


def _writes_open_shapes(graph: Graph) -> bool:
    """Before version 1.2, TensorFlow wrote every shape that it did not wholly know as that of a scalar."""
    stated = (node for node in graph.values() if node.op in interface.PLACEHOLDERS and "shape" in node.attributes)
    return any(shape is None or None in shape for shape in (node.stated_shape for node in stated))


def _declared_shape(graph: Graph, port: Port, trusts_scalars: bool) -> Shape | None:
    origin = root(graph, port, frozenset({"Identity"}))
    node = graph[origin.node]
    if interface.FEEDERS.fullmatch(node.op):
        queue = graph[node.inputs[0].node]
        shapes = node.get("output_shapes") or queue.get("shapes") or []
        shape = schema.read_shape(shapes[origin.slot]) if origin.slot < len(shapes) else None
        return (None, *shape) if shape is not None and ("Many" in node.op or "UpTo" in node.op) else shape
    shape = node.stated_shape if node.op.startswith("Placeholder") else None
    shape = shape and tuple(size or None for size in shape)  # some tools write 0 for a size that is free
    if shape == () and not trusts_scalars and input_form(graph, port.node):
        shape = None
    is_one_file = any(user.op.startswith("Decode") for user in graph.values() if port in user.inputs)
    return () if shape is None and is_one_file else shape


def _choose_outputs(
    plan: LoweringPlan, options: Options, entries: dict[Port, _EntryPoint], moved: dict[Port, Port]
) -> dict[str, Port]:
    model = plan.model
    if options.outputs:
        aliases = model.signature.outputs
        chosen = {name.removesuffix(":0"): interface.find_port(model, name, aliases) for name in options.outputs}
    elif model.signature.outputs:
        chosen = model.signature.outputs
        if model.other_signatures:
            others = ", ".join(model.other_signatures)
            plan.changes.append(Change(f"Used the signature '{model.signature.name}'. The model also has: {others}."))
    else:
        found = interface.find_outputs(model, plan.graph, [entry.node for entry in entries.values()])
        labels = {new: old.label for old, new in moved.items()}
        chosen = {labels.get(port, port.label): port for port in found}
        chosen = {name: chosen[name] for name in order.of_graph(list(chosen), model.written)}
    if not chosen:
        raise UserError(
            f"No result in {model.source.title} depends on an input. Say where the model starts "
            "(--input NAME=SHAPE) and where it ends (--output NAME)."
        )
    ports = {name: moved.get(port, port) for name, port in chosen.items()}
    taken = {entry.name for entry in entries.values()}
    return {
        f"{name}_output" if name in taken else name: Port(entries[port].node) if port in entries else port
        for name, port in ports.items()
    }


def _cut_detector(
    plan: LoweringPlan, options: Options, named: dict[str, Port], entries: dict[Port, _EntryPoint]
) -> tuple[Options, dict[str, Port]]:
    """Leave out an SSD's own resizing and suppression. Returns the choices of input that then still apply."""
    plan.detector = found = find_detector(plan.graph, plan.outputs, options)
    if found is None:
        return options, named
    used = ancestors(plan.graph, (port.node for port in found.outputs.values()))
    plan.outputs, sources = found.outputs, [port for port, entry in entries.items() if entry.node in used]
    if not (found.start and found.image and len(sources) == 1):
        return options, named
    source, start = entries.pop(sources[0]), found.start
    name, batch = source.name, (source.declared or (None,))[0]
    image, sizes = replace(found.image, input=name), (found.image.height, found.image.width, 3)
    entries[start] = _EntryPoint(name, pruning.cut(plan.graph, [start])[start].node, (batch, *sizes))
    plan.detector, node = replace(found, image=image), plan.graph[entries[start].node]
    plan.note("Pictures are resized before the engine, as the graph does it, and boxes are suppressed in it.", [node])
    given = [item.shape for item in options.inputs if item.shape]
    if any(shape[1:] != sizes for shape in given):
        text = (
            f"The graph resizes every picture to {image.width} x {image.height}, so the engine takes that size. "
            "For the graph's own input and outputs, give --raw."
        )
        plan.note(text, [node], warning=True)
    return replace(options, inputs=tuple(InputShape(None, (shape[0], *sizes)) for shape in given)), {}


def _fix_values(plan: LoweringPlan, options: Options, entries: dict[Port, _EntryPoint], named: set[str]) -> set[str]:
    """Returns the nodes whose values the user gave."""
    graph, values, by_user = plan.graph, dict(options.values), set()
    used = ancestors(graph, (port.node for port in plan.outputs.values()))
    part = {name: node for name, node in graph.items() if name in used}
    plan.dropouts = settings.find_dropouts(part)
    found = settings.inference_settings(part, plan.model.flow, plan.dropouts)
    fixed = {name: setting for name, setting in found.items() if name not in named}
    is_node = DROPOUT.subject in (*graph, *plan.model.signature.inputs)
    answer = None
    if plan.dropouts and (not is_node or values.get(DROPOUT.subject) in DROPOUT.choices):
        answer = answer_to(DROPOUT, values)
        values.pop(DROPOUT.subject, None)
    if answer != "off":
        switches = settings.frozen_switches(part, plan.model.flow, plan.dropouts)
        fixed = {name: setting for name, setting in fixed.items() if name not in switches}
    for name, text in values.items():
        port = interface.find_port(plan.model, name, plan.model.signature.inputs)
        node = graph[entries[port].node if port in entries else port.node]
        fixed[node.name] = settings.user_setting(node, text)
        by_user.add(node.name)
    for name, setting in fixed.items():
        graph[name] = graph[name].holding(setting.value)
        if setting.question:
            plan.questions.append(setting.question)
        else:
            plan.changes.append(setting.change)
    plan.fixed = set(fixed)
    relays = [node for node in graph.values() if node.op in pruning.PASS_THROUGH]
    defaults = [node for node in relays if node.op == "PlaceholderWithDefault" and node.name in used]
    plan.note("This optional input takes its default value, and is not an input of the engine.", defaults)
    graph.update((node.name, node.relaying(node.inputs[0])) for node in relays)
    return by_user


def _choose_dropouts(plan: LoweringPlan, dropouts: list[settings.Dropout], options: Options, by_user: set[str]) -> None:
    """Dropout that still drops at these settings stays if the user says so, by her answer or by giving its rate."""
    dropping = [it for it in dropouts if settings.is_dropping(plan.graph, it, plan.fixed - by_user)]
    answer = options.values.get(DROPOUT.subject)
    kept = [it for it in dropping if answer == "random" or (answer != "off" and it.rate in by_user)]
    if answer not in DROPOUT.choices and kept != dropping:
        plan.questions.append(DROPOUT)
    plan.dropouts = [it for it in dropouts if it not in kept]
    plan.note("Kept dropout on, so every run gives other answers.", (plan.graph[it.result] for it in kept))


def _settle_inputs(
    plan: LoweringPlan, options: Options, named: dict[str, Port], entries: dict[Port, _EntryPoint]
) -> None:
    for name, port in named.items():
        if entries[port].node not in plan.graph:
            raise UserError(f"The outputs do not depend on '{name}', so it is not an input. Leave it out.")
    places = {name: place for place, name in enumerate(plan.graph)}
    true = {entry.name: entry for entry in entries.values() if entry.node in places and entry.node not in plan.fixed}
    if plan.problems:  # freezing leaves a lookup table as a placeholder, which is reported with what reads it
        true = {name: it for name, it in true.items() if plan.graph[it.node].get("dtype") != schema.RESOURCE}
    if not true and not plan.problems:
        raise UserError("The chosen outputs depend on no input. Say where the model starts (--input NAME=SHAPE).")
    items = [replace(item, name=item.name and entries[named[item.name]].name) for item in options.inputs]
    given = given_shapes(items, list(true))
    names = order.of_graph(sorted(true, key=lambda name: places[true[name].node]), plan.model.written)
    if plan.model.signature.inputs:
        names = [name for name in plan.model.signature.inputs if name in true] + names
    for name in dict.fromkeys([*given, *names] if len(given) > 1 else names):
        plan.inputs.append(_input(plan, true[name], given.get(name), options.first_size))


def _input(plan: LoweringPlan, entry: _EntryPoint, given: tuple[Size, ...] | None, batch: Size) -> Feed:
    node = plan.graph[entry.node]
    dtype = schema.type_name(node.get("dtype", 0))
    if dtype not in schema.TYPE_NUMBERS:
        raise UserError(
            f"'{entry.name}' holds {dtype} values, which cannot be fed in. Start the model at a later node."
        )
    spec = TensorSpec(entry.name, dtype, entry.declared)
    found = Feed(entry.node, spec, entry.declared, input_form(plan.graph, entry.node), given is not None)
    if given is None:
        return replace(found, spec=settle(spec, None, batch)) if found.has_batch else found
    try:
        return replace(found, spec=settle(spec, given, batch))
    except UserError:  # tools that strip a graph write false shapes, so TensorFlow has the last word
        text = f"The file declares '{entry.name}' as {shape_text(entry.declared)}. Used {shape_text(given)}, as asked."
        plan.note(text, [node], warning=True)
        return replace(found, spec=replace(spec, shape=given))


def _steering_inputs(plan: LoweringPlan) -> list[Feed]:
    """The small parameters that decide a loop's turns or a tensor's size."""
    graph = plan.graph
    sizes = [node.inputs[slot].node for node in graph.values() for slot in _SIZE_INPUTS.get(node.op, ())]
    steering = reach(sizes, lambda name: [] if graph[name].op in ("Shape", "Size", "Rank") else graph[name].producers)
    small = [item for item in plan.inputs if _is_parameter(item)]
    return [item for item in small if item.node in steering and len(small) < len(plan.inputs)]


def _value_question(item: Feed) -> Question:
    name = item.spec.name
    text = f"The model needs a value for '{name}', which decides how much work it does."
    return Question("values", name, text, f"--set {shlex.quote(f'{name}=VALUE')}", shape=item.declared)


def _is_parameter(item: Feed) -> bool:
    shape = item.declared
    if item.given or item.spec.dtype == "string" or shape is None or len(shape) > 1:
        return False
    return all(size is not None and size <= 4 for size in shape)
