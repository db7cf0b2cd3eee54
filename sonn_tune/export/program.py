"""A model as a list of named assignments, which each export format translates."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from math import frexp, inf, ldexp
from types import SimpleNamespace

from sonn_tune.export.expression import FUNCTIONS, Atom, Sum, make_call, make_variable
from sonn_tune.model.activations import ACTIVATIONS, PRIMITIVES
from sonn_tune.model.blocks import Block
from sonn_tune.model.formula import evaluate_expression
from sonn_tune.model.inputs import Curve, Input, Lookup
from sonn_tune.model.model import Model
from sonn_tune.model.network import Network
from sonn_tune.model.schema import Schema

Lines = dict[str, Sum]

_STEP_WIDTH = 2.0**-100  # Relative to `fill`. Every format can write a step as a short ramp.


@dataclass(frozen=True)
class Stage:
    """Inputs, followed by lines that read only earlier names."""

    title: str
    inputs: dict[str, Input]
    lines: Lines


@dataclass(frozen=True)
class Program:
    """`scores` names the lines that hold the model's outputs. All names are distinct."""

    stages: list[Stage]
    scores: list[str]

    @property
    def inputs(self) -> dict[str, Input]:
        return {name: source for stage in self.stages for name, source in stage.inputs.items()}

    @property
    def lines(self) -> Lines:
        return {name: line for stage in self.stages for name, line in stage.lines.items()}


def build_program(
    model: Model,
    max_terms: int | None = None,
    repeating_functions: Sequence[str] = (),
    guarded: bool = True,
) -> Program:
    """Lower `model` to a program.

    A sum of more than `max_terms` terms is split over several lines. The first argument of each of
    `repeating_functions`, which the format writes several times, gets its own line. Unless
    `guarded`, a network's formula is one line in the table's units, with real exponents.
    """
    output_count = len(model.networks[0].head.bias)
    scores = ["s"] if output_count == 1 else [f"s{k + 1}" for k in range(output_count)]
    if len(model.networks) == 1:
        stages = list(_build_stages(model.schema, model.networks[0], scores, "", guarded))
    else:
        stages = list(_build_ensemble_stages(model, scores, guarded))
    last_stage = stages[-1]
    if model.schema.exposure is not None:
        last_stage.inputs["exposure"] = Curve(model.schema.exposure, fill=1.0)
        last_stage.lines["s"] = last_stage.lines["s"] ** 1 * make_variable("exposure")
    if model.limits is not None:
        last_stage.lines["s"] = FUNCTIONS.clip(last_stage.lines["s"], *model.bounds)
    if not guarded and any(network.formula for network in model.networks):
        return Program(stages, scores)
    return Program(
        [
            Stage(
                s.title, s.inputs, _extract_subexpressions(s.lines, max_terms, repeating_functions)
            )
            for s in stages
        ],
        scores,
    )


def lower_curve_argument(curve: Curve, cell: str) -> Sum:
    """Return the value that `curve` interpolates at, given the variable name `cell`."""
    value = make_variable(cell)
    if curve.positive:
        width = ldexp(
            _STEP_WIDTH, frexp(curve.fill or 0.0)[1]
        )  # A power of two, so the step is exact.
        step = 1 - FUNCTIONS.clip(value, 0.0, width) * (1 / width)
        value = (FUNCTIONS.clip(value, 0.0, inf) + step**1 * (curve.fill or 0.0)) ** 1
    return value if curve.transform is None else ACTIVATIONS[curve.transform](value, FUNCTIONS)


def list_node_names(schema: Schema, network: Network) -> list[str]:
    """Name the nodes: `x_cement` for an input of the column "Cement", `h1`, `h2` for neurons."""
    names: dict[str, None] = {}
    repeat_counts: Counter[str] = Counter()
    for source in network.inputs:
        name = base_name = _make_input_name(schema, source)
        while name in names:
            repeat_counts[base_name] += 1
            name = f"{base_name}_{repeat_counts[base_name] + 1}"
        names[name] = None
    return [*names, *(f"h{i + 1}" for i in range(network.neurons))]


def _make_input_name(schema: Schema, source: Input) -> str:
    feature = schema.features[source.feature]
    column = re.sub(r"^x_?(?=\d)", "", _make_slug(feature.name)) or str(source.feature + 1)
    if isinstance(source, Lookup):
        suffix = _make_slug(feature.levels[source.levels[0]]) if len(source.levels) == 1 else ""
    else:
        suffix = "missing" if source.knots is not None and len(source.knots) == 1 else ""
    return f"x_{column}_{suffix}".rstrip("_")


def _make_slug(text: str) -> str:
    letters = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text))  # No accents.
    words = re.findall("[a-z0-9]+", letters.casefold())
    while len(words) > 1 and len("_".join(words)) > 20:
        words.pop()
    return "_".join(words)[:20]


def _build_ensemble_stages(model: Model, scores: list[str], guarded: bool) -> Iterator[Stage]:
    network_count = len(model.networks)
    for ordinal, network in enumerate(model.networks, 1):
        for stage in _build_stages(model.schema, network, scores, f"n{ordinal}_", guarded):
            yield Stage(f"Network {ordinal}: {stage.title.lower()}", stage.inputs, stage.lines)
    totals = {
        s: Sum((((Atom(f"n{n + 1}_{s}"), 1),), 1.0) for n in range(network_count)) for s in scores
    }
    yield Stage(
        "Mean of the networks",
        {},
        {s: t**1 / Sum.from_value(network_count) for s, t in totals.items()},
    )


def _build_stages(
    schema: Schema, network: Network, scores: list[str], prefix: str, guarded: bool
) -> Iterator[Stage]:
    network = network.remove_unused_nodes()
    names = [prefix + name for name in list_node_names(schema, network)]
    atoms = [Atom(name) for name in names]
    if network.inputs:
        yield Stage("Inputs", dict(zip(names, network.inputs, strict=False)), {})
    layers: dict[int, Lines] = {}
    neuron_names = iter(names[len(network.inputs) :])
    for block in network.blocks:
        # Lines keep the order of the blocks, even if `block.layer` decreases.
        lines = layers.setdefault(max([block.layer, *layers]), {})
        for i, reads in enumerate(block.reads.tolist()):
            value = _lower_neuron(block, i, [atoms[node] for node in reads])
            lines[next(neuron_names)] = block.apply_activation(value, FUNCTIONS)
    for layer, lines in layers.items():
        yield Stage(f"Layer {layer + 1}", {}, lines)
    head = network.head
    head_atoms = [atoms[node] for node in head.reads.tolist()]
    columns = zip(scores, head.bias.tolist(), head.weights.T.tolist(), strict=True)
    sums = {prefix + s: _make_linear_sum([bias, *w], head_atoms) for s, bias, w in columns}
    if network.formula:
        lines, outputs = _lower_formula(network, atoms, prefix, guarded)
        sums = dict(zip(sums, outputs, strict=True))
        yield from [Stage("Subexpressions", {}, lines)] if lines else []
    if network.link == "log":
        sums = {name: ACTIVATIONS["exp"](line, FUNCTIONS) for name, line in sums.items()}
    yield Stage("Output", {}, sums)


def _lower_formula(
    network: Network, atoms: list[Atom], prefix: str, guarded: bool
) -> tuple[Lines, list[Sum]]:
    """Return the lines that the outputs of `network.formula` read, and those outputs.

    If `guarded`, each scaled input and each function call gets a line, which keeps lines short.
    """
    inputs, names = list(map(Sum.from_value, atoms)), dict[Sum, str]()
    if not guarded:
        return {}, [
            Sum.from_value(evaluate_expression(e, inputs, FUNCTIONS, False))
            for e in network.formula
        ]

    def assign_line(value: Sum) -> Sum:
        return make_variable(names.setdefault(value, f"{prefix}h{len(names) + 1}"))

    def assign_call(name: str, argument: Sum) -> Sum:
        return assign_line(make_call(name, argument))

    pairs = zip(inputs, network.input_decades, strict=True)
    inputs = [assign_line(value * 10.0**-decade) if decade else value for value, decade in pairs]
    calls = {name: partial(assign_call, name) for name in PRIMITIVES}
    functions = SimpleNamespace(**vars(FUNCTIONS) | calls)
    outputs = [
        Sum.from_value(evaluate_expression(e, inputs, functions)) for e in network.scaled_formula
    ]
    return {name: value for value, name in names.items()}, outputs


def _lower_neuron(block: Block, i: int, reads: list[Atom]) -> Sum:
    weights = block.weights[i].tolist()
    if block.family.name == "linear":  # Adding term by term would take seconds for a wide neuron.
        return _make_linear_sum(weights, reads)
    fixed = [] if block.fixed is None else block.fixed[i].tolist()
    terms = block.family.evaluate_neuron(
        list(map(Sum.from_value, reads)), weights, fixed, FUNCTIONS
    ).terms
    return Sum(sorted(terms, key=lambda term: sum(abs(power) for _, power in term[0])))


def _make_linear_sum(weights: list[float], atoms: list[Atom]) -> Sum:
    return Sum(zip([(), *(((atom, 1),) for atom in atoms)], weights, strict=True))


def _extract_subexpressions(
    lines: Lines, max_terms: int | None, repeating_functions: Sequence[str]
) -> Lines:
    new_lines: Lines = {}
    for name, line in lines.items():
        extractor = _SubexpressionExtractor(name, line, max_terms, repeating_functions)
        rewritten_line = (
            extractor.rewrite_line(line)
            if max_terms or max(extractor.use_counts.values(), default=1) > 1
            else line
        )
        new_lines |= extractor.lines | {name: rewritten_line}
    return new_lines


class _SubexpressionExtractor:
    """Moves repeated subexpressions and excess terms of one line to lines of their own."""

    def __init__(
        self, name: str, line: Sum, max_terms: int | None, repeating_functions: Sequence[str]
    ) -> None:
        self.name, self.max_terms, self.repeating_functions = name, max_terms, repeating_functions
        self.lines: Lines = {}
        self.use_counts: Counter[Atom] = Counter()
        self.rewritten: dict[Atom, Atom] = {}
        self._count_uses(line)

    def rewrite_line(self, line: Sum) -> Sum:
        terms = [(tuple((self._rewrite_atom(a), n) for a, n in p), c) for p, c in line.terms]
        while self.max_terms and len(terms) > self.max_terms:
            chunks = (terms[i : i + self.max_terms] for i in range(0, len(terms), self.max_terms))
            terms = [(((self._assign_line(Sum(chunk)), 1),), 1.0) for chunk in chunks]
        return Sum(terms)

    def _count_uses(self, line: Sum) -> None:
        for atom in (atom for product, _ in line.terms for atom, _ in product if atom.arguments):
            self.use_counts[atom] += 1
            for argument in atom.arguments if self.use_counts[atom] == 1 else ():
                self._count_uses(argument)

    def _rewrite_atom(self, atom: Atom) -> Atom:
        if atom.arguments and atom not in self.rewritten:
            first, *rest = map(self.rewrite_line, atom.arguments)
            first = (
                Sum.from_value(self._assign_line(first))
                if atom.name in self.repeating_functions
                else first
            )
            new = Atom(atom.name, (first, *rest))
            if self.use_counts[atom] > 1:
                new = self._assign_line(Sum.from_value(new) if new.name else new.arguments[0])
            self.rewritten[atom] = new
        return self.rewritten.get(atom, atom)

    def _assign_line(self, chunk: Sum) -> Atom:
        name = f"{self.name}_{len(self.lines) + 1}"
        self.lines[name] = chunk
        return Atom(name)
