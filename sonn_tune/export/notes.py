"""The notes of a printed formula. They contain no user text, so they need no escaping."""

from sonn_tune.export.rounding import Rounding
from sonn_tune.model.activations import ACTIVATIONS
from sonn_tune.model.formula import WHOLE_POWERS, iterate_factors
from sonn_tune.model.inputs import Curve
from sonn_tune.model.model import Model

FUNCTION_DESCRIPTIONS = {
    "[]": "[column = 'a'] is 1 for that category, and 0 for any other.",
    "clip": "clip(v, low, high) is v, kept between low and high.",
    "curve": "curve joins its points with straight lines, and is flat beyond the first and last.",
    "lookup": "lookup gives each category its number; other is any other, or a missing cell.",
    "days": "days counts from 1970-01-01, with a fraction for the time of day.",
    "month": "month runs from 1 to 12.",
    "weekday": "weekday runs from 0 (Monday) to 6.",
    "hour": "hour runs from 0 to 24, with a fraction for the minutes.",
}


def summarize_model(model: Model) -> str:
    """Describe the size of `model` in one sentence."""
    features = {source.feature for network in model.networks for source in network.inputs}
    columns = _format_count(len({model.schema.features[i].column for i in features}), "column")
    neurons = _format_count(sum(network.neurons for network in model.networks), "neuron")
    network_count = len(model.networks)
    subject = "One network" if network_count == 1 else f"The mean of {network_count} networks"
    parameters = _format_count(model.parameters, "parameter")
    if not any(network.neurons for network in model.networks):
        return f"A model with {parameters}, reading {columns}."
    return f"{subject} with {neurons} and {parameters}, reading {columns}."


def build_notes(model: Model, used_functions: set[str], rounding: Rounding) -> list[str]:
    """Describe the `used_functions` of a formula, its omitted guards and its rounding."""
    guards = _describe_guards(model, used_functions)
    digits = f"{'at most ' * bool(rounding.digits_by_magnitude)}{rounding.digits}"
    return [
        *(
            description
            for name, description in FUNCTION_DESCRIPTIONS.items()
            if name in used_functions
        ),
        *([f"Guards are not shown: {'; '.join(guards)}."] if guards else []),
        f"Numbers are rounded to {digits} digits. The model file and exported code are exact.",
    ]


def _describe_guards(model: Model, used_functions: set[str]) -> list[str]:
    (min_log_argument, _), (_, max_exp_argument) = (
        ACTIVATIONS[name].domain or (0, 0) for name in ("log", "exp")
    )
    networks, floor = model.networks, model.bounds[0]
    curves = [i for network in networks for i in network.inputs if isinstance(i, Curve)]
    factors = [factor for network in networks for factor in iterate_factors(network.formula)]
    has_power_law = any(exponent.value not in WHOLE_POWERS for _, exponent in factors)
    has_exp = any(not isinstance(base, int) and base.activation == "exp" for base, _ in factors)
    has_exp_activation = any(
        n.link == "log" or any(b.activation == "exp" for b in n.blocks) for n in networks
    )
    guards = {
        "a column that divides or has a logarithm counts as missing where it is 0 or less": any(
            curve.positive for curve in curves
        ),
        f"the argument of a logarithm, root or power law is at least {min_log_argument:g}": (
            has_power_law
            or "log" in used_functions
            or any(curve.transform == "log" for curve in curves)
        ),
        f"an exp or a power law is in exp(-{max_exp_argument:g}) to exp({max_exp_argument:g})": (
            has_exp_activation or has_exp or has_power_law
        ),
        "those bounds apply after each column is divided by a power of ten near its median": any(
            any(network.input_decades) for network in networks if has_exp or has_power_law
        ),
        "a column is extrapolated for ten times its training range past either end": any(
            curve.ends == "straight" and curve.knots is not None for curve in curves
        ),
        "no prediction is negative": floor == 0,
    }
    return [guard for guard, is_present in guards.items() if is_present]


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
