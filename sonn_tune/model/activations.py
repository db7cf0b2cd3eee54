"""The activation functions of neurons, inputs and formulas, for fitting and for exports."""

from collections.abc import Callable
from dataclasses import dataclass
from math import log, pi
from typing import Any, Literal

from sonn_tune.model.families import Functions

ActivationName = Literal["tanh", "exp", "log", "sin"]
# Formulas also have these functions. "reciprocal" is a divisor of either sign.
FunctionName = Literal[
    ActivationName, "cos", "tan", "atan", "abs", "log10", "sinh", "cosh", "reciprocal"
]
# The functions that every export format implements. The others are written in terms of these.
PRIMITIVES = ("tanh", "exp", "log", "sin", "atan", "abs")

_EXP_DOMAIN, _LOG_DOMAIN = (-120.0, 120.0), (1e-30, 1e300)


@dataclass(frozen=True)
class Activation:
    """`slope` is the derivative, given the argument and the value.

    Calling the activation clips its argument to `domain`, or adds `offset` to it to avoid a pole
    at 0. Either keeps the value finite.
    """

    value: Callable[[Any, Functions], Any]
    slope: Callable[[Any, Any, Functions], Any]
    domain: tuple[float, float] | None = None
    offset: float = 0.0

    def __call__(self, z: Any, fn: Functions) -> Any:
        if self.offset:  # The power is parentheses: a constant in `z` would absorb the offset.
            z = fn.power(z, 1) + self.offset
        return self.value(z if self.domain is None else fn.clip(z, *self.domain), fn)


def _compute_cos(z: Any, fn: Functions) -> Any:
    return fn.sin(z + pi / 2)


def _compute_tan(z: Any, fn: Functions) -> Any:
    return fn.sin(z) * ACTIVATIONS["reciprocal"](_compute_cos(z, fn), fn)


def _compute_sinh(z: Any, fn: Functions) -> Any:
    return fn.tanh(z) * _compute_cosh(z, fn)  # A difference of exponentials would cancel near 0.


def _compute_cosh(z: Any, fn: Functions) -> Any:
    return 0.5 * (fn.exp(z) + fn.exp(-z))


ACTIVATIONS: dict[FunctionName, Activation] = {
    "tanh": Activation(lambda z, fn: fn.tanh(z), lambda z, v, fn: 1 - v * v),
    "exp": Activation(lambda z, fn: fn.exp(z), lambda z, v, fn: v, _EXP_DOMAIN),
    "log": Activation(lambda z, fn: fn.log(z), lambda z, v, fn: fn.exp(-v), _LOG_DOMAIN),
    "sin": Activation(lambda z, fn: fn.sin(z), lambda z, v, fn: fn.cos(z)),
    "cos": Activation(_compute_cos, lambda z, v, fn: -fn.sin(z)),
    "tan": Activation(_compute_tan, lambda z, v, fn: 1 + v * v),
    "atan": Activation(lambda z, fn: fn.atan(z), lambda z, v, fn: 1 / (1 + z * z)),
    "abs": Activation(lambda z, fn: fn.abs(z), lambda z, v, fn: fn.sign(z)),
    "log10": Activation(
        lambda z, fn: fn.log(z) * (1 / log(10)), lambda z, v, fn: 1 / (z * log(10)), _LOG_DOMAIN
    ),
    "sinh": Activation(_compute_sinh, lambda z, v, fn: _compute_cosh(z, fn), _EXP_DOMAIN),
    "cosh": Activation(_compute_cosh, lambda z, v, fn: _compute_sinh(z, fn), _EXP_DOMAIN),
    "reciprocal": Activation(lambda z, fn: fn.power(z, -1.0), lambda z, v, fn: -v * v, None, 1e-60),
}
