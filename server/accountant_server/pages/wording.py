"""How values read, on a page and in a terminal. `accountant --help` loads this, so it is light."""

import re
from decimal import ROUND_CEILING, Context, Decimal

from accountant_server.percentages import percent as percent

# Control characters but tab and newline, and the marks that reorder text.
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# Words in the scripts that run from right to left, with the spaces between them.
_LEFTWARD = (
    r"\u0590-\u08ff\u200f\ufb1d-\ufdff\ufe70-\ufefc\U00010800-\U00010fff\U0001e800-\U0001efff"
)
RIGHT_TO_LEFT = re.compile(f"[{_LEFTWARD}]+(?: +[{_LEFTWARD}]+)*")


def escaped(text: str) -> str:
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def one_line(value: object) -> str:
    """A value as it is shown in a table or a sentence."""
    if value is None:
        return "NULL"
    if isinstance(value, bool):
        return str(value).lower()
    text = str(value)
    return text if text.isprintable() else escaped(text).replace("\n", r"\n").replace("\t", r"\t")


def at_most(bound: float, digits: int = 3) -> str:
    """Rounds up, so that a stated bound still holds."""
    rounded = Context(digits, ROUND_CEILING).plus(Decimal(f"{bound:.12g}"))
    return f"{rounded:,f}"


def privacy_amounts(epsilon: float, delta: float) -> str:
    return f"ε = {epsilon:.4g}, δ = {delta:.3g}"


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"
