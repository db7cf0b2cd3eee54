"""The standard curves of one variable `x`, as they are usually written."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

# In free parameters: the cost of naming a curve, and the further cost of one that fits any shape.
_NAME_COST, _GENERIC_COST = 0.5, 0.5


class StandardCurve(NamedTuple):
    """A curve's `name` and `text`.

    Attributes:
        domain: `shift` if moving the origin of `x` gives the same family of curves. `nonnegative`
            or `positive` if `x` must be.
        direction: 1 or -1 if the names of the coefficients suit only rising or falling data.
        extra_cost: The description cost besides that of the coefficients.
        term: The term that a sum gains next, with `#` for its number.
        term_count: The number of such terms that `text` has.
    """

    name: str
    text: str
    domain: Literal["any", "shift", "nonnegative", "positive"] = "any"
    direction: int = 0
    extra_cost: float = _NAME_COST
    term: str = ""
    term_count: int = 0

    def add_term(self) -> StandardCurve:
        """Return this sum with one more term."""
        term = self.term.replace("#", str(self.term_count + 1))
        text = f"{self.text} + {term}" if self.text else term
        return self._replace(text=text, term_count=self.term_count + 1)

    def list_simpler_sums(self) -> Iterator[tuple[StandardCurve, int | None]]:
        """Yield this sum without one of its terms, and the number of that term.

        The number is None if the term is part of the baseline.
        """
        terms = self.text.split(" + ")
        for name in ("c", "b*x") if self.term else ():
            if name in terms and (name != "c" or "b*x" not in terms):
                yield self._replace(text=" + ".join(term for term in terms if term != name)), None
        last_term = " + " + self.term.replace("#", str(self.term_count))
        for number in range(1, self.term_count + 1) if self.term_count > 1 else ():
            text = self.text.removesuffix(last_term)
            yield self._replace(text=text, term_count=self.term_count - 1), number

    @property
    def description(self) -> str:
        """The name, such as `a Gaussian peak` or `a sum of 2 Gaussian peaks`."""
        if self.term_count < 2:
            return self.name
        return f"a sum of {self.term_count} {self.name.split(' ', 1)[1]}s"

    @property
    def functions(self) -> set[str]:
        return set(re.findall(r"(exp|log|sin)\(", self.text))


# These stems, with any number after them, name coefficients that are positive.
POSITIVE_STEMS = {"k", "K", "Km", "Ki", "EC", "IC", "h"}


def _make_polynomial(prefix: str, first: int, last: int) -> str:
    powers = ("", "*x", *(f"*x^{power}" for power in range(2, last + 1)))
    return " + ".join(f"{prefix}{power}{powers[power]}" for power in range(first, last + 1))


def _make_rational(first: int, numerator_degree: int, denominator_degree: int) -> StandardCurve:
    """Return the ratio whose numerator has the powers from `first` to `numerator_degree`."""
    numerator = _make_polynomial("a", first, numerator_degree)
    numerator = f"({numerator})" if first < numerator_degree else numerator
    text = f"{numerator}/(1 + {_make_polynomial('b', 1, denominator_degree)})"
    domain: Literal["any", "shift"] = "any" if first else "shift"
    return StandardCurve(RATIONAL_NAME, text, domain, extra_cost=_NAME_COST + _GENERIC_COST)


def _list_rate_laws(order: str, exponent: str) -> list[StandardCurve]:
    """Return the reactant and the product of a reaction of the given `order`."""
    name, fraction = f"a reaction of order {order}", f"(1 + k*x)^{exponent}"
    return [
        StandardCurve(name, f"A/{fraction}", "nonnegative", -1),
        StandardCurve(name, f"A*(1 - 1/{fraction})", "nonnegative", 1),
    ]


def _list_sums(name: str, term: str, baselines: list[str], shift: bool) -> list[StandardCurve]:
    domain: Literal["any", "shift"] = "shift" if shift else "any"
    return [StandardCurve(name, baseline, domain, term=term).add_term() for baseline in baselines]


RATIONAL_NAME = "a rational function"
_LOGISTIC = "L/(1 + exp(-r*(x - x0)))"
_DAMPED_WAVE = "A*exp(-k*x)*sin(2*pi*x/P + phi)"
_BASELINES = ["", "c", "c + b*x", "B*exp(-k*x)"]

CURVES = (
    StandardCurve("a straight line", "a + b*x", "shift"),
    StandardCurve("a power law", "A*x^n", "nonnegative"),
    StandardCurve("a logarithmic curve", "a + b*log(x)", "positive"),
    StandardCurve("exponential growth", "A*exp(k*x)", "shift"),
    StandardCurve("an exponential approach", "A*(1 - exp(-k*x))", "nonnegative"),
    StandardCurve("a Michaelis-Menten curve", "Vmax*x/(Km + x)", "nonnegative"),
    StandardCurve("an Arrhenius law", "A*exp(-B/x)", "positive"),
    StandardCurve("a hyperbola", "A/(K + x)", "nonnegative"),
    *_list_rate_laws("1.5", "2"),
    *_list_rate_laws("3", "0.5"),
    StandardCurve("a pulse", "A*x*exp(-k*x)", "nonnegative"),
    *_list_sums("an exponential decay", "A#*exp(-k#*x)", ["", "c"], shift=True),
    StandardCurve("a power law", "c + A*x^n", "nonnegative"),
    StandardCurve("a shifted power law", "A*(x + K)^n", "nonnegative"),
    StandardCurve("exponential growth", "c + A*exp(k*x)", "shift"),
    StandardCurve("a stretched exponential", "A*exp(-(x/K)^h)", "nonnegative"),
    StandardCurve("a Weibull curve", "A*(1 - exp(-(x/K)^h))", "nonnegative"),
    StandardCurve("a power law with a cutoff", "A*x^n*exp(-k*x)", "nonnegative"),
    StandardCurve("a rise and a decay", "A*(exp(-k1*x) - exp(-k2*x))", "nonnegative"),
    StandardCurve("a Vogel-Fulcher-Tammann law", "A*exp(B/(x - T0))", "positive"),
    StandardCurve("a saturation curve", "c + Vmax*x/(Km + x)", "nonnegative"),
    StandardCurve("substrate inhibition", "Vmax*x/(Km + x + x^2/Ki)", "nonnegative"),
    StandardCurve("a Hill curve", "Vmax*x^h/(K^h + x^h)", "nonnegative", 1),
    StandardCurve("a Hill curve", "top/(1 + (x/IC50)^h)", "nonnegative", -1),
    StandardCurve("a logistic curve", _LOGISTIC),
    StandardCurve("a Gompertz curve", "L*exp(-exp(-r*(x - x0)))"),
    StandardCurve("a log-normal peak", "A*exp(-(log(x/K)/h)^2/2)", "positive"),
    *_list_sums("a Gaussian peak", "A#*exp(-((x - m#)/w#)^2/2)", _BASELINES, shift=False),
    *_list_sums("a Lorentzian peak", "A#/(1 + ((x - m#)/w#)^2)", _BASELINES[:3], shift=False),
    StandardCurve("a Pearson VII peak", "A/(1 + ((x - m)/K)^2)^h"),
    StandardCurve("a Hill curve", "bottom + (top - bottom)/(1 + (EC50/x)^h)", "nonnegative", 1),
    StandardCurve("a Hill curve", "bottom + (top - bottom)/(1 + (x/IC50)^h)", "nonnegative", -1),
    StandardCurve("a logistic curve", f"c + {_LOGISTIC}"),
    StandardCurve("a Richards curve", f"{_LOGISTIC}^h"),
    *_list_sums("a wave", "A#*sin(2*pi*x/P# + phi#)", _BASELINES[:3], shift=True),
    *_list_sums("a seasonal wave", "A#*sin(#*2*pi*x/P + phi#)", _BASELINES[1:3], shift=True),
    StandardCurve("a damped wave", _DAMPED_WAVE, "shift"),
    StandardCurve("a damped wave", f"c + {_DAMPED_WAVE}", "shift"),
    *(StandardCurve("a polynomial", _make_polynomial("a", 0, d), "shift") for d in range(2, 6)),
    *(_make_rational(0, *degrees) for degrees in [(1, 1), (0, 2), (1, 2), (2, 1), (2, 2), (3, 3)]),
    _make_rational(1, 2, 2),
)
