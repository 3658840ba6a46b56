"""Numbers as people write them.

"1.234" and "1,234" are each a fraction in one country and a thousand in another. Such a number
is accepted as a fraction where other numbers show its mark to be the decimal one, and as
thousands only under --decimal. Its own column speaks first: a form's fields may differ.
"""

import re
import unicodedata
from contextlib import suppress
from decimal import Context, Decimal

import pyarrow as pa
import pyarrow.compute as pc

from accountant_server.ingest.files.batches import Texts, ValueRefused

EXACT_IN_SPREADSHEETS = 10**15

_OTHER_MARK = {".": ",", ",": "."}
_AMBIGUOUS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
_PLAIN = re.compile(r"[-+]?(?=[.,]?\d)\d*(?:(?P<mark>[.,])\d*)?(?:[eE][-+]?\d+)?", re.ASCII)
_GROUPED = re.compile(
    r"[-+]?[1-9]\d{0,2}(?P<gap>[.,'’ ])\d{3}(?:(?P=gap)\d{3})*(?:(?!(?P=gap))(?P<mark>[.,])\d*)?",
    re.ASCII,
)
_COMMA_GROUP = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}", re.ASCII)
_MONEY = re.compile(r"(?P<sign>[-+]?)(?P<before>[$€£¥₹]?) ?(?P<amount>.+?) ?(?P<after>[$€£¥₹]?)")


class Numbers:
    """Reads all the numbers of one column, which share one decimal mark and one currency."""

    def __init__(self, decimal: str) -> None:
        self._given = decimal
        self.mark = decimal  # given, or shown by a number that has only one reading
        self._doubts: dict[str, ValueRefused] = {}  # by mark: raised unless it is the decimal
        self.ordinary_point: ValueRefused | None = None  # raised only beside decimal commas
        self._currency = ""

    def cast_ints(self, texts: Texts) -> pa.Array | None:
        """The quick way, or None where some value needs `read_int`."""
        if texts.may_hold("xX"):  # Arrow would read hexadecimal
            return None
        values = texts.values
        # pandas writes 12.0 in a column that has an empty value.
        pointed = self.mark != "," and texts.may_hold(".")
        if pointed:
            values = pc.replace_substring_regex(values, r"^(-?\d{1,15})\.0$", r"\1")
        with suppress(pa.ArrowInvalid):
            ints = values.cast(pa.int64())
            self._settle("." if pointed else None)
            return ints
        return None

    def cast_floats(self, texts: Texts) -> pa.Array | None:
        """The quick way, or None where some value needs `read_float`."""
        mark = self.mark or ("," if texts.may_hold(",") else ".")
        if texts.may_hold(_OTHER_MARK[mark]):
            return None
        values = texts.values if mark == "." else pc.replace_substring(texts.values, ",", ".")
        try:
            floats = values.cast(pa.float64())
        except pa.ArrowInvalid:
            return None
        if not self.mark and texts.may_hold(mark):
            # One number with a single reading and one with two say all that the rest could.
            marked = texts.values.filter(pc.match_substring(texts.values, mark))
            ambiguous = pc.match_substring_regex(marked, _AMBIGUOUS)
            for kind in (marked.filter(ambiguous), marked.filter(pc.invert(ambiguous))):
                try:
                    if len(kind):
                        self.read_float(kind[0].as_py(), texts)
                except ValueError:
                    return None
        return floats

    def read_float(self, text: str, texts: Texts) -> float:
        if re.fullmatch(r"[-+]?inf(inity)?", text, re.IGNORECASE | re.ASCII):
            return float(text)
        return float(self._digits(text, texts, whole=False))

    def read_int(self, text: str, texts: Texts) -> int:
        digits = self._digits(text, texts, whole=True)
        number = Decimal(digits, Context(traps=[]))  # NaN, where the exponent is out of all range
        if number != number.to_integral_value():
            if not self._given and re.match(_AMBIGUOUS, text):
                raise ValueError(f"could be a fraction or thousands; {_thousands_advice(text)}")
            raise ValueError('is not a whole number. Correct it, or declare the column as "float"')
        if not -(2**63) <= number < 2**63:
            raise ValueError('does not fit in 64 bits. Declare the column as "text" or "float"')
        if abs(number) >= EXACT_IN_SPREADSHEETS and not digits.lstrip("+-").isdigit():
            raise ValueError(
                "was written as a float, which may have lost its last digits."
                " Export the column as text, with every digit"
            )
        return int(number)

    def doubt(self, marks_in_file: set[str]) -> ValueRefused | None:
        """The first number with two readings that the rest of the file did not settle."""
        marks = {self.mark} if self.mark else marks_in_file
        if self.ordinary_point and marks == {","}:
            return self.ordinary_point
        return next((doubt for mark, doubt in self._doubts.items() if marks != {mark}), None)

    def _without_currency(self, text: str) -> str:
        in_brackets = text.startswith("(") and text.endswith(")")  # as accountants write a loss
        money = _MONEY.fullmatch(f"-{text[1:-1]}" if in_brackets else text)
        if not money or bool(money["before"]) == bool(money["after"]):
            return text
        currency = money["before"] or money["after"]
        if self._currency not in ("", currency):
            raise ValueError(f"is in {currency}, but others are in {self._currency}. Convert them")
        self._currency = currency
        amount = money["sign"] + money["amount"]
        # Those who write $ or £ first never write a decimal comma.
        if money["before"] in ("$", "£") and self._given != "," and _COMMA_GROUP.fullmatch(amount):
            self._settle(".")
            return amount.replace(",", "")
        return amount

    def _digits(self, text: str, texts: Texts, whole: bool) -> str:
        """The number as Python spells it."""
        # Only wide digits and spaces are folded: NFKC would also turn 10² into 102.
        tidy = re.sub(
            r"[\uff01-\uff5e\s]", lambda found: unicodedata.normalize("NFKC", found[0]), text
        ).replace("−", "-")
        tidy = self._without_currency(tidy)
        plain, grouped = _PLAIN.fullmatch(tidy), _GROUPED.fullmatch(tidy)
        if plain and grouped:
            if plain["mark"] == _OTHER_MARK.get(self._given):
                return tidy.replace(plain["mark"], "")
            self._doubt(plain["mark"], text, texts, whole)
        elif plain:
            self._settle(plain["mark"])
        elif grouped:
            self._settle(grouped["mark"] or _OTHER_MARK.get(grouped["gap"]))
            tidy = tidy.replace(grouped["gap"], "")
        else:
            raise ValueError(
                "is not a number. Write the number alone or, if this means no value, add it to"
                " the column's `missing`"
            )
        return tidy.replace(",", ".")

    def _doubt(self, mark: str, text: str, texts: Texts, whole: bool) -> None:
        problem = (
            f'could be a fraction or thousands. Give --decimal "{mark}" for a fraction;'
            f" {_thousands_advice(mark)}"
        )
        if mark == "." and not whole and not texts.batch.has_semicolons:
            self.ordinary_point = self.ordinary_point or texts.refusal(text, problem)
        elif mark not in self._doubts:
            self._doubts[mark] = texts.refusal(text, problem)

    def _settle(self, mark: str | None) -> None:
        if mark and self.mark and mark != self.mark:
            source = "--decimal says" if self._given else "other numbers in the column have"
            raise ValueError(
                f'needs "{mark}" as the decimal mark, but {source} "{self.mark}".'
                " Use one mark throughout, and name it with --decimal"
            )
        self.mark = mark or self.mark


def _thousands_advice(text: str) -> str:
    return f'for thousands, give --decimal "{"." if "," in text else ","}"'
