"""The ranges within which every number is handled soundly. NaN is outside all of them."""

from accountant_server.errors import InvalidRequest

LEAST_EPSILON, MOST_EPSILON = 1e-6, 1e6
LEAST_DELTA, MOST_DELTA = 1e-30, 0.1
LEAST_SHARE = 1e-12
LEAST_NOISE_MULTIPLIER, MOST_NOISE_MULTIPLIER = 0.1, 1e9


def check_range(name: str, value: float, least: float, most: float) -> None:
    if not least <= value <= most:
        low, high = (
            f"{end:g}".replace("e-0", "e-").replace("e+0", "e").replace("e+", "e")
            for end in (least, most)
        )
        raise InvalidRequest(f"{name} must be from {low} to {high}, not {value}.")


def check_epsilon(epsilon: float) -> None:
    check_range("epsilon", epsilon, LEAST_EPSILON, MOST_EPSILON)


def check_delta(delta: float) -> None:
    """Zero passes: whatever needs a δ refuses it there, with its own reason."""
    if delta != 0:
        check_range("delta", delta, LEAST_DELTA, MOST_DELTA)


def check_rho(rho: float) -> None:
    check_range("rho", rho, 1e-15, 1e6)


def check_share(share: float) -> None:
    check_range("share", share, LEAST_SHARE, 1)


def check_size(name: str, size: float) -> None:
    """For a sensitivity or a noise scale."""
    if not 1e-100 < size < 1e100:
        raise InvalidRequest(f"{name} must be above 1e-100 and below 1e100, not {size}.")
