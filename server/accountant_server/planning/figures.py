"""How an amount of noise reads, in the planner's tables, in its advice and on its page."""


def figure(value: float) -> str:
    """planner.js shows one in the same way."""
    return f"{value:,.0f}" if 1000 <= value < 1e12 else f"{value:.4g}"
