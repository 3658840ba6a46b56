"""How shares of a budget read, alike in refusals, in a terminal and on a page."""

# Prices are rounded in the budget's favour, so spending all of it in steps can leave this much.
NEGLIGIBLE_SHARE = 1e-9


def percent(fraction: float) -> str:
    """Never rounds a cost to nothing, or a part of the budget to all of it."""
    if 0 < fraction < 0.001 or fraction >= 100:
        return f"{100 * fraction:.2g}%"
    return ">99.9%" if 0.9995 <= fraction < 1 - NEGLIGIBLE_SHARE else f"{fraction:.1%}"


def is_used_up(fraction_remaining: float) -> bool:
    return fraction_remaining < NEGLIGIBLE_SHARE


def percent_left(fraction_remaining: float) -> str:
    return percent(0 if is_used_up(fraction_remaining) else fraction_remaining)


def asked_and_left(asked: float, left: float) -> tuple[str, str]:
    """With as many digits as it takes to show that the first is more.

    >>> asked_and_left(0.3, 0.29996)
    ('30%', '29.996%')
    """
    usual = percent(asked), percent_left(left)
    if usual[0] != usual[1]:
        return usual
    longer = ((f"{100 * asked:.{n}g}%", f"{100 * left:.{n}g}%") for n in range(3, 17))
    return next((pair for pair in longer if pair[0] != pair[1]), usual)
