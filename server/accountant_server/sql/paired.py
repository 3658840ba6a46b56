"""CORR, COVAR_* and REGR_*: formulas of means, taken about the middle of each value's bounds."""

from collections.abc import Callable
from functools import cached_property, partial

from accountant_server.errors import InvalidRequest
from accountant_server.sql import operations as build
from accountant_server.sql.expression import Expression

Bounded = tuple[Expression, float, float]  # a clamped value, and its bounds
MeanOf = Callable[[Expression, float, float], Expression]
CountOf = Callable[[Expression], Expression]

_times, _minus = partial(build.arithmetic, "multiply"), partial(build.arithmetic, "subtract")


class Paired:
    """Of the rows where `is_pair` holds. Only what a formula reads is measured."""

    def __init__(
        self, y: Bounded, x: Bounded, is_pair: Expression, mean_of: MeanOf, count_of: CountOf
    ) -> None:
        self.y, self.x = ((build.guard(value, is_pair), low, high) for value, low, high in (y, x))
        self._is_pair, self._mean_of, self._count_of = is_pair, mean_of, count_of

    @cached_property
    def count(self) -> Expression:
        return self._count_of(self._is_pair)

    def mean(self, value: Bounded) -> Expression:
        return self._mean_of(*value)

    def covariance(self, first: Bounded, second: Bounded) -> Expression:
        """The mean product about the centres, less the product of the means about them."""
        most = (first[2] - first[1]) * (second[2] - second[1]) / 4
        if not 1e-100 < most < 1e100:
            raise InvalidRequest("A covariance needs bounds that are between 1e-50 and 1e50 apart.")
        least = 0.0 if first == second else -most

        def product(of: Callable[[Bounded], Expression]) -> Expression:
            a, b = (_minus(of(one), build.real((one[1] + one[2]) / 2)) for one in (first, second))
            return build.square(a) if a == b else _times(a, b)

        products = self._mean_of(build.clamp(product(lambda one: one[0]), least, most), least, most)
        return build.clamp(_minus(products, product(self.mean)), least, most)

    def sample_covariance(self) -> Expression:
        others = _minus(build.clamp(self.count, 2, 1e30), build.real(1))
        factor = build.arithmetic("add", build.divide(build.real(1), others), build.real(1))
        return _times(self.covariance(self.y, self.x), factor)

    def slope(self) -> Expression:
        return build.divide(self.covariance(self.y, self.x), self.covariance(self.x, self.x))

    def correlation(self) -> Expression:
        both = _times(self.covariance(self.x, self.x), self.covariance(self.y, self.y))
        ratio = build.divide(self.covariance(self.y, self.x), build.square_root(both))
        return build.clamp(ratio, -1, 1)


# By the name of each function, whose arguments are y and then x.
PAIRED: dict[str, Callable[[Paired], Expression]] = {
    "corr": Paired.correlation,
    "covar_pop": lambda pairs: pairs.covariance(pairs.y, pairs.x),
    "covar_samp": Paired.sample_covariance,
    "regr_avgx": lambda pairs: pairs.mean(pairs.x),
    "regr_avgy": lambda pairs: pairs.mean(pairs.y),
    "regr_count": lambda pairs: pairs.count,
    "regr_intercept": lambda p: _minus(p.mean(p.y), _times(p.slope(), p.mean(p.x))),
    "regr_r2": lambda pairs: build.clamp(build.square(pairs.correlation()), 0, 1),
    "regr_slope": Paired.slope,
    "regr_sxx": lambda pairs: _times(pairs.covariance(pairs.x, pairs.x), pairs.count),
    "regr_sxy": lambda pairs: _times(pairs.covariance(pairs.y, pairs.x), pairs.count),
    "regr_syy": lambda pairs: _times(pairs.covariance(pairs.y, pairs.y), pairs.count),
}
