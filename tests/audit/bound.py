"""A statistical lower bound on μ, from answers on two neighbouring datasets."""

import numpy as np
from scipy import stats

DOUBT = 2e-11  # so that a few dozen bounds all hold but for 1e-9


def _rate_at_most(hits, trials):
    """Clopper and Pearson's exact bound."""
    return 1.0 if hits == trials else stats.beta.isf(DOUBT, hits + 1, trials - hits)


def least_mu(without, with_unit, delta):
    """Each answer is a dict of numbers. A missing entry counts as zero.

    A linear test is fitted on a fifth of the answers, and its rate of error is bounded on the rest.
    Under μ-GDP except with probability δ, the mean of any test's two rates of error is at least
    Φ(−μ/2) − δ. A sum of two binomials has thinner tails than one at their mean (Hoeffding 1956).
    """
    fitted = len(without) // 5
    names = sorted({name for side in (without, with_unit) for a in side[:fitted] for name in a})
    absent, present = (
        np.array([[answer.get(name, 0.0) for name in names] for answer in side]).reshape(
            len(side), -1
        )
        for side in (without, with_unit)
    )
    centres = absent[:fitted].mean(axis=0), present[:fitted].mean(axis=0)
    scale = np.vstack([absent[:fitted], present[:fitted]]).std(axis=0) + 1e-300
    residuals = np.vstack([absent[:fitted] - centres[0], present[:fitted] - centres[1]]) / scale
    covariance = residuals.T @ residuals / len(residuals) + 0.01 * np.eye(len(names))
    direction = np.linalg.solve(covariance, (centres[1] - centres[0]) / scale) / scale
    cut = (centres[0] + centres[1]) / 2 @ direction

    errors = np.sum(absent[fitted:] @ direction > cut) + np.sum(present[fitted:] @ direction <= cut)
    rate = _rate_at_most(errors, 2 * (len(without) - fitted))
    return max(0.0, 2 * stats.norm.isf(min(rate + delta, 1)))
