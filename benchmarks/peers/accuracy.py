"""Answers one job a line with OpenDP or PyDP, in an environment that has them."""

import json
import sys
from typing import Any

import numpy as np
import opendp.prelude as dp
from pydp.algorithms.laplacian import BoundedSum, Median

_CANDIDATES = 1001
_CLIP_PART, _CLIP_QUANTILE = 0.2, 0.99  # of μ², as the service spends on its own search


def _opendp_quantile(candidates: Any, fraction: float, rows: int, epsilon: float) -> Any:
    space = dp.vector_domain(dp.atom_domain(T=float, nan=False)), dp.symmetric_distance()

    def make(scale: float) -> Any:
        measure = dp.max_divergence()
        return dp.m.make_private_quantile(*space, measure, candidates.tolist(), fraction, scale)

    return make(make(1.0).map(rows) / epsilon)


def opendp_median(values: Any, most: float, rows: int, epsilon: float, times: int) -> list[Any]:
    median = _opendp_quantile(np.linspace(0, most, _CANDIDATES), 0.5, rows, epsilon)
    return [median(values) for _ in range(times)]


def opendp_sum(values: Any, most: float, mu: float, epsilon: float, times: int) -> list[Any]:
    """OpenDP has no automatic bounds, so this clamps at its private 99th percentile."""
    candidates = most * 2.0 ** np.linspace(-20, 0, 81)
    clip = _opendp_quantile(candidates, _CLIP_QUANTILE, 1, epsilon * _CLIP_PART**0.5)
    space = dp.atom_domain(T=float, nan=False), dp.absolute_distance(T=float)
    deviation = 1 / (mu * (1 - _CLIP_PART) ** 0.5)
    return [
        dp.m.make_gaussian(*space, bound * deviation)(float(np.minimum(values, bound).sum()))
        for bound in (clip(values) for _ in range(times))
    ]


def pydp_median(values: Any, most: float, rows: int, epsilon: float, times: int) -> list[Any]:
    settings = {"lower_bound": 0.0, "upper_bound": float(most), "linf_sensitivity": rows}
    listed = values.tolist()
    return [Median(epsilon, dtype="float", **settings).quick_result(listed) for _ in range(times)]


def pydp_sum(values: Any, epsilon: float, times: int) -> list[Any]:
    """None where it finds no bounds."""
    found, listed = list[Any](), values.tolist()
    for _ in range(times):
        try:
            found.append(BoundedSum(epsilon, dtype="float").quick_result(listed))
        except RuntimeError:
            found.append(None)
    return found


if __name__ == "__main__":
    dp.enable_features("contrib")
    for line in sys.stdin:
        name, values, *settings = json.loads(line)
        print(json.dumps(globals()[name](np.array(values, float), *settings)), flush=True)
