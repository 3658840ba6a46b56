"""How far each account has come, kept outside the database so that a restore cannot undo it.

A mark is written after its commit and before the answer leaves. So it is never ahead of a sound
ledger, and never behind an answer that anyone has seen. The end of a token is marked too, or a
restore would bring back one that was revoked.
"""

import fcntl
import hashlib
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from accountant_server.errors import Unavailable
from accountant_server.kernel.accounting.amounts import FREE, Cost
from accountant_server.ledger.accounts import Account
from accountant_server.ledger.cell_spend import cost_from_text, cost_to_text
from accountant_server.locations import sync_to_disk

_SIZE = 512  # one sector, which a disk writes whole or not at all


class DamagedMark(Unavailable):
    pass


class HighWaterMark(NamedTuple):
    sequence: int = 0
    head: str = ""
    total: Cost = FREE
    fullest: Cost = FREE
    promise: str = ""

    def is_ahead_of(self, account: Account) -> bool:
        """Whether the account lacks something that it once had."""
        if self.sequence == account.sequence and self.head != account.head:
            return True
        return self.sequence > account.sequence or not self.total.fits_within(account.total)

    def contradicts(self, account: Account) -> bool:
        """Whether the account has forgotten spend that was priced under another promise."""
        return not self.total.fits_within(account.total) and self.promise != account.promise

    def owed_by(self, account: Account) -> Cost:
        """A charge to every cell that covers all that the account has forgotten.

        No cell can have lost more than the lost total, or have spent more than the fullest.
        """
        return Cost(
            *map(min, self.total.minus(account.total), self.fullest.minus(account.everywhere))
        )


def _parse(raw: bytes) -> HighWaterMark:
    if not raw:
        return HighWaterMark()
    sequence, head, total, fullest, promise = raw.decode().rstrip().split(",")
    return HighWaterMark(
        int(sequence), head, cost_from_text(total), cost_from_text(fullest), promise
    )


def _write(file: int, account: Account) -> None:
    total, fullest = cost_to_text(account.total), cost_to_text(account.spent())
    text = f"{account.sequence},{account.head},{total},{fullest},{account.promise}"
    os.pwrite(file, text.ljust(_SIZE).encode(), 0)
    getattr(os, "fdatasync", os.fsync)(file)


class HighWaterMarks:
    def __init__(self, folder: Path) -> None:
        self._folder, self._ends = folder, folder / "ended-tokens"
        self._ends.mkdir(parents=True, exist_ok=True)
        sync_to_disk(folder)
        sync_to_disk(folder.parent)

    def read(self, dataset: str) -> HighWaterMark:
        with self._locked(dataset, fcntl.LOCK_SH) as file:
            return _parse(os.pread(file, _SIZE, 0))

    def advance(self, account: Account) -> None:
        with self._locked(account.dataset, fcntl.LOCK_EX) as file:
            mark = _parse(os.pread(file, _SIZE, 0))
            if mark.sequence != account.sequence and not mark.is_ahead_of(account):
                _write(file, account)
                if mark.sequence == 0:
                    sync_to_disk(self._folder)

    def replace(self, account: Account) -> None:
        """Writes over a mark that is missing, older or damaged."""
        with _on_disk(self._folder):
            self._ends.mkdir(parents=True, exist_ok=True)
        with self._locked(account.dataset, fcntl.LOCK_EX) as file:
            _write(file, account)
            sync_to_disk(self._folder)

    def end_tokens(self, ends: Mapping[str, int]) -> None:
        """By hash, the moment from which a token must not work. An empty file cannot be torn."""
        with _on_disk(self._ends):
            for token_hash, moment in ends.items():
                (self._ends / f"{token_hash}.{moment}").touch(0o600)
            sync_to_disk(self._ends)

    def token_ends(self) -> dict[str, int]:
        with _on_disk(self._ends):
            ends = [(int(file.suffix[1:]), file.stem) for file in self._ends.glob("*.[0-9]*")]
        return {token_hash: moment for moment, token_hash in sorted(ends, reverse=True)}

    def token_ends_version(self) -> int:
        """Changes when a token is ended, even where the database could not record it."""
        with _on_disk(self._ends):
            return self._ends.stat().st_mtime_ns

    @contextmanager
    def _locked(self, dataset: str, mode: int) -> Iterator[int]:
        # Hashed, since some file systems ignore letter case.
        name = f"{self._folder}/{hashlib.sha256(dataset.encode()).hexdigest()[:8]}-{dataset}"
        with _on_disk(name):
            file = os.open(name, os.O_RDWR | os.O_CREAT, 0o600)
            try:
                fcntl.flock(file, mode)
                yield file
            finally:
                os.close(file)


@contextmanager
def _on_disk(path: Path | str) -> Iterator[None]:
    try:
        yield
    except ValueError:
        raise DamagedMark(
            f"The server's record marks/{Path(path).name} is damaged. Nothing was charged. An"
            " administrator must put back its newest copy, or run `accountant audit reconcile`."
        ) from None
    except OSError as error:
        raise Unavailable(
            f"The server cannot keep its record of spend: {error.strerror}."
            " Send the request again with the same id: it is charged at most once."
        ) from None
