"""Formulas from the laboratory, each with true coefficients and a design, for seeded simulation."""

from typing import NamedTuple

import numpy as np

from sonn_tune.model.parser import parse_template
from sonn_tune.trainer.template.problem import TemplateProblem


class Curve(NamedTuple):
    """`values` are in order of first occurrence. `noise` is a fraction of the curve's deviation."""

    text: str
    values: tuple[float, ...]
    x: np.ndarray
    noise: float = 0.02

    def simulate_problem(self, seed=0, unit=1.0):
        """Return a problem with noisy targets, whose `x` and `y` are both multiplied by `unit`."""
        template = parse_template(self.text, ["x"])
        y = TemplateProblem(template, {"x": self.x}, self.x).predict(np.array(self.values, float))
        y = y + np.random.default_rng(seed).normal(0, self.noise * y.std(), len(y))
        return TemplateProblem(template, {"x": self.x * unit}, y * unit)


_PEAK = "A{0}*exp(-((x - m{0})/w{0})^2/2)"
_WAVE = "s{0}*sin(2*pi*x/T{0}) + c{0}*cos(2*pi*x/T{0})"
_DOSES = np.array([0, *np.geomspace(1e-10, 1e-4, 13)] * 2)
CURVES = {
    "saturation": Curve("Vmax*x/(Km + x)", (12, 0.3), np.geomspace(0.02, 4, 8)),
    "inhibition": Curve("V*x/(K + x*(1 + x/Ki))", (9, 2, 30), np.geomspace(0.2, 200, 15)),
    "hill": Curve("low + span*x^n/(K^n + x^n)", (4, 90, 1.4, 3e-7), _DOSES),
    "dose-response": Curve("d + A/(1 + (K/x)^n)", (100, -95, 2e-8, 0.8), _DOSES),
    "log-dose": Curve("d + A/(1 + 10^((m - x)*n))", (3, 80, -7, 1.2), np.linspace(-10, -4, 12)),
    "logistic-years": Curve("L/(1 + exp(a - r*x))", (300, 60, 0.03), np.arange(1900.0, 2100, 10)),
    "gompertz": Curve("A*exp(-b*exp(-c*x))", (40, 6, 0.2), np.linspace(0, 30, 16)),
    "arrhenius": Curve("A*exp(-E/(8.314*x))", (3e13, 1.1e5), np.linspace(300, 360, 9)),
    "denaturation": Curve("A*exp(-E/(8.314*x))", (3e98, 6.3e5), np.linspace(320, 330, 12)),
    "antoine": Curve("10^(A - B/(C + x))", (8.07, 1730, 233), np.linspace(1, 100, 20), 0.002),
    "critical": Curve("A*(Tc - x)^b", (2, 631, 0.36), np.linspace(500, 630, 25), 0.01),
    "weibull": Curve("A*(1 - exp(-(x/s)^k))", (0.9, 1200, 2.5), np.linspace(0, 3000, 25)),
    "planck": Curve("A/x^5/(exp(B/x) - 1)", (1.2e-16, 2.5e-6), np.linspace(2e-7, 3e-6, 40)),
    "resonance": Curve(
        "A/sqrt((f^2 - x^2)^2 + (g*x)^2)", (5e4, 440, 12), np.linspace(300, 600, 80)
    ),
    "phase": Curve(
        "a + b*atan(w/(x - p))", (1, 0.3, 900, -150), -np.geomspace(400, 5000, 25), 0.01
    ),
    "hinge": Curve("a + b*x + c*abs(x - k)", (1, 0.2, 0.7, 63), np.linspace(0, 100, 40)),
    "hyperbola": Curve("a + b/(x - p)", (1, 2, 4.25), np.arange(0.0, 10, 0.5)),
    "rational": Curve(
        "(a + b*x + c*x^2)/(1 + d*x + e*x^2)",
        (2, -0.15, 3e-3, -2e-3, 2e-5),
        np.linspace(10, 370, 100),
        0.005,
    ),
    "quadratic-ratio": Curve(
        "a*(x^2 + b*x)/(x^2 + c*x + d)", (0.2, 0.2, 0.12, 0.14), 1 / np.geomspace(0.25, 16, 11), 0.1
    ),
    "rise-and-fall": Curve(
        "c + A*exp(-a*x) + B*exp(-b*x)",
        (0.4, 2, 0.012, -1.5, 0.022),
        np.arange(0.0, 330, 10),
        0.007,
    ),
    "lifetimes": Curve(
        "A*exp(-x/s) + B*exp(-x/t) + C*exp(-x/u)",
        (1, 3e-8, 3, 4e-9, 8, 5e-10),
        np.linspace(0, 6e-8, 400),
        0.005,
    ),
    "ringing": Curve(
        "A*exp(-g*x)*sin(w*x + p) + c", (3, 0.3, 17, 1, 0.5), np.linspace(0, 10, 200), 0.1
    ),
    "two-cycles": Curve(
        f"c + a*sin(2*pi*x/12) + {_WAVE.format(1)} + {_WAVE.format(2)}",
        (10, 3, 0.5, 45, -1.6, 1.5, 26, 0.2),
        np.arange(1.0, 170),
        0.85,
    ),
    "blended-peaks": Curve(
        f"B*exp(-k*x) + {_PEAK.format(1)} + {_PEAK.format(2)}",
        (100, 0.01, 100, 110, 16, 70, 146, 14),
        np.arange(1.0, 250),
        0.06,
    ),
    "three-peaks": Curve(
        f"c + {_PEAK.format(1)} + {_PEAK.format(2)} + {_PEAK.format(3)}",
        (0.1, 1, 1520, 4, 0.4, 1580, 9, 0.7, 1660, 6),
        np.linspace(1480, 1720, 300),
        0.1,
    ),
    "lorentzian": Curve(
        "c + A/(1 + ((x - m)/w)^2)", (1, -0.4, 2.87e9, 3e6), np.linspace(2.7e9, 3e9, 250), 0.2
    ),
    "cubic-in-years": Curve(
        "a + b*x + c*x^2 + d*x^3", (-8.1206e9, 1.21203e7, -6030, 1), np.arange(2000.0, 2021)
    ),
}
