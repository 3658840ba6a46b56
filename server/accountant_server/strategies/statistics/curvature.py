"""A noisy curvature: its damped inverse, the error that it leaves, and the basis that it gives."""

import numpy as np

from accountant_server.kernel.noise.sampler import Floats
from accountant_server.strategies.statistics.rounds import Measured

_FLAT = 1.5  # times the noise's own eigenvalues, below which a direction is not known
_FLAT_PART = 0.3  # of a term's variance, from such directions, that leaves it unknown


class Curvature:
    """Its arguments and results are in standardised coefficients, whatever it was measured in."""

    def __init__(self, measured: Measured, basis: Floats, *, is_cautious: bool) -> None:
        values, directions = np.linalg.eigh(measured.values)
        # Noise alone gives eigenvalues of about this size, and a step by one of those diverges.
        noise = max(measured.deviation * len(values) ** 0.5, 1e-6 * values[-1])
        damped = np.maximum(values + noise * is_cautious, noise)
        self._root = basis.T @ (directions / np.sqrt(damped))
        self._is_flat = values < _FLAT * noise
        self._back, self._deviation = np.linalg.inv(basis), measured.deviation
        self.inverse: Floats = self._root @ self._root.T
        unroot = np.linalg.inv(self._root)
        self._shape = unroot.T @ unroot
        self._shape /= self._shape[0, 0]

    def length(self, step: Floats) -> float:
        """How far it moves the fitted values, in root mean square."""
        return float(np.sqrt(abs(step @ self._shape @ step)))

    def whitening(self, ridge: float) -> Floats:
        """A basis in which it is nearly the identity.

        The ridge keeps it from stretching a direction that only a few units span, such as a rare
        category's. Their vectors would pass the clip, and a step there would then overshoot.
        """
        damped = self._shape + np.diag(ridge * (np.arange(len(self._shape)) > 0))
        return np.tril(np.linalg.inv(np.linalg.cholesky(damped)))

    def variances_after(self, step: Floats, terms: Floats) -> Floats:
        """That its noise gives to each term, a row of `terms`, through that step."""
        rows, column = terms @ self.inverse @ self._back, self._back.T @ step
        both: Floats = (rows**2).sum(axis=1) * (column @ column) + (rows @ column) ** 2
        return both * self._deviation**2 / 2

    def leaves_unknown(self, terms: Floats) -> Floats:
        parts = (terms @ self._root) ** 2
        unknown: Floats = parts[:, self._is_flat].sum(axis=1) > _FLAT_PART * parts.sum(axis=1)
        return unknown
