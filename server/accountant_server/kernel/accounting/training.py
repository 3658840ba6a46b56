"""Planning a DP-SGD run to fit a share of a budget."""

import functools
import math

from scipy.optimize import brentq

from accountant_server.errors import InvalidRequest
from accountant_server.kernel.accounting import limits
from accountant_server.kernel.accounting.amounts import typed_below
from accountant_server.kernel.accounting.budget import Budget
from accountant_server.kernel.accounting.costs import cost_of
from accountant_server.kernel.accounting.mechanisms import TrainingRun
from accountant_server.kernel.accounting.pricing import quote_external
from accountant_server.kernel.accounting.reserve import require_reserve

_TOLERANCE = 1e-3


def least_noise_multiplier(budget: Budget, sampling_rate: float, steps: int, share: float) -> float:
    """The least noise multiplier, to 0.2%, at which the run is quoted at most `share`."""
    TrainingRun(sampling_rate, 1.0, steps)  # refuses bad parameters
    portion = budget.portion(share)
    if budget.rules.adds_epsilons:
        require_reserve(budget, "A training run", "Use a dataset whose budget has a delta.")

    @functools.cache
    def excess(log_multiplier: float) -> float:
        try:
            run = TrainingRun(
                sampling_rate, math.exp(log_multiplier), steps, typed_below(portion.delta)
            )
            return math.log(cost_of(budget, run).loss / portion.loss)
        except InvalidRequest:  # too little noise to price
            return 100.0

    least, most = (
        math.log(limits.LEAST_NOISE_MULTIPLIER) + 1e-9,
        math.log(limits.MOST_NOISE_MULTIPLIER) - 1,
    )
    low = high = 0.0
    while excess(high) > 0 and high < most:
        low, high = high, min(high + max(excess(high) / 2, 0.5), high + 3, most)
    while excess(low) <= 0 and low > least:
        low, high = max(low - 0.5, least), low
    root = (
        brentq(excess, low, high, xtol=_TOLERANCE / 2) if excess(low) > 0 >= excess(high) else low
    )

    # The price is monotone only up to its grid, so the quote itself has the last word.
    for attempt in range(8):
        multiplier = float(f"{math.exp(root + _TOLERANCE * 2**attempt):.5g}")
        run = TrainingRun(sampling_rate, multiplier, steps)
        if quote_external(budget, run).cost.fits_within(portion):
            return multiplier
    raise InvalidRequest(
        f"No noise multiplier up to 1e9 fits this run into a share of {share:g}. "
        "Give it a larger share or fewer steps."
    )
