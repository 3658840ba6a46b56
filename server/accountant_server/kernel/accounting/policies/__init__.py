"""A policy turns a mechanism into a `loss` that adds up, however requests are chosen.

To add one, put a module here that defines `POLICY`. The module's name is the policy's name.
"""

import functools
import importlib
import pkgutil
from abc import ABC, abstractmethod
from fractions import Fraction

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.accounting.amounts import amount_above
from accountant_server.kernel.accounting.loss_distribution import training_mu_squared
from accountant_server.kernel.accounting.mechanisms import TrainingRun


class Policy(ABC):
    """Losses are amounts (see `amounts`). Prices round up; what a loss buys rounds down."""

    # True where `loss` is ε itself. All of δ is then the reserve, and Gaussian noise draws on it.
    # Otherwise Gaussian losses are proportional to μ², which is what makes refinement fair.
    adds_epsilons = False
    takes_rho = False

    @abstractmethod
    def loss_within(self, epsilon: Fraction, delta: Fraction) -> int:
        """The largest total loss that is (ε, δ)-private."""

    @abstractmethod
    def epsilon_of(self, loss: int, delta: Fraction) -> float:
        """The inverse of `loss_within`, high by less than one part in 10¹¹."""

    @abstractmethod
    def true_positive_rate(self, loss: int, false_positive_rate: float) -> float:
        """A bound on the power of any test for one unit, given a total loss and no reserve."""

    @abstractmethod
    def gaussian_loss(self, mu_squared: Fraction, delta: Fraction) -> int: ...

    @abstractmethod
    def gaussian_mu_squared(self, loss: int, delta: Fraction) -> Fraction:
        """The inverse of `gaussian_loss`."""

    @abstractmethod
    def pure_loss(self, epsilon: Fraction) -> int: ...

    def laplace_loss(self, epsilon: Fraction) -> int:
        return self.pure_loss(epsilon)

    @abstractmethod
    def laplace_epsilon(self, loss: int) -> Fraction:
        """The inverse of `laplace_loss`."""

    def zcdp_loss(self, rho: Fraction, delta: Fraction) -> int:
        if not self.takes_rho:
            raise InvalidRequest(
                "This dataset's policy cannot price a zCDP mechanism, because ρ alone does not "
                "bound its loss. Charge it as the Gaussian or pure-ε mechanism that it is made "
                'of, or use a dataset whose policy is "zcdp" or "basic".'
            )
        return amount_above(rho)

    def training_loss(self, run: TrainingRun, delta: Fraction) -> int:
        return self.gaussian_loss(training_mu_squared(run, float(delta)), Fraction(0))


@functools.cache
def policy_named(name: str) -> Policy:
    names = [module.name for module in pkgutil.iter_modules(__path__)]
    if name not in names:
        raise InvalidRequest(f'There is no policy "{name}". Choose one of: {", ".join(names)}.')
    policy: Policy = importlib.import_module(f"{__name__}.{name}").POLICY
    return policy
