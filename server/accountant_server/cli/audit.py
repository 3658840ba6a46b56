"""`accountant audit`."""

import dataclasses
import re
from collections.abc import Callable, Iterator
from datetime import datetime
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Annotated, Any

import typer

from accountant_server.cli import output
from accountant_server.cli.connection import connect, with_connection_options
from accountant_server.cli.options import AsJson, DatasetName, Reason, moment, one_of
from accountant_server.cli.output import say
from accountant_server.pages.wording import counted, one_line, percent

if TYPE_CHECKING:
    from privacy_accountant import JournalEntry, JournalPage

app = typer.Typer(help="Read and check the journal.", no_args_is_help=True)

_EXPORT_PAGE_SIZE = 2000
_LONGEST_SUMMARY = 300
_KINDS = (
    *("query", "release", "charge", "refusal", "warning"),
    *("create", "update", "archive", "load", "raise", "quota", "token", "reconcile"),
    *("erase", "suspend", "lift", "group"),
)
_RECEIPT = re.compile(r"([0-9]{1,19}):([0-9a-f]+)")

JournalName = Annotated[
    str, typer.Argument(metavar="DATASET", help="Left out: the journal of changes to tokens.")
]


def _time_option(text: str) -> Any:
    return typer.Option(parser=moment, metavar="TIME", help=text)


def _checked_kind(kind: str) -> str:
    """A misspelled kind would match nothing, and pass for a clean record."""
    if kind and kind not in _KINDS:
        raise typer.BadParameter(f"Give one of {', '.join(_KINDS)}.")
    return kind


@app.command("list")
@with_connection_options
def list_(
    dataset: JournalName = "",
    caller: Annotated[str, typer.Option(help="Only this caller's entries.")] = "",
    kind: Annotated[
        str, typer.Option(callback=_checked_kind, help=f"One of {', '.join(_KINDS)}.")
    ] = "",
    since: Annotated[datetime | None, _time_option("From this time, by default in UTC.")] = None,
    until: Annotated[datetime | None, _time_option("Up to this time.")] = None,
    after: Annotated[int, typer.Option(min=0, help="Start after this entry.")] = 0,
    page_size: Annotated[
        int | None, typer.Option(min=1, help="Entries in a page; by default 100.")
    ] = None,
    as_lines: Annotated[
        bool, typer.Option("--jsonl", help="Export all pages as JSON Lines.")
    ] = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Export all pages as CSV.")] = False,
    as_json: AsJson = False,
) -> None:
    """List a journal, oldest first.

    Examples:
      accountant audit list hie --caller dashboards --since 2027-01-01
      accountant audit list hie --kind refusal --csv > refusals.csv
    """
    one_of(json=as_json, jsonl=as_lines, csv=as_csv, required=False)
    is_export = as_lines or as_csv
    with connect() as client:
        read_page = partial(
            client.journal,
            dataset,
            caller=caller,
            kind=kind,
            since=since,
            until=until,
            page_size=page_size or (_EXPORT_PAGE_SIZE if is_export else None),
        )
        page = read_page(after=after)
        if as_csv:
            _export_csv(_entries_from(page, read_page))
        elif as_lines:
            for entry in _entries_from(page, read_page):
                output.print_json(entry, on_one_line=True)
        elif as_json:
            output.print_json(page)
        else:
            _print_page(page)


@app.command()
@with_connection_options
def verify(
    dataset: JournalName = "",
    receipt: Annotated[
        str | None,
        typer.Option(metavar="SEQUENCE:HASH", help="A receipt that must be in the journal."),
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Check the hash chain, re-price every entry, and compare with the accounts.

    Exits with 1 if anything is wrong.

    Examples:
      accountant audit verify hie
      accountant audit verify hie --receipt 12:9f2c…
    """
    match = _RECEIPT.fullmatch(receipt or "")
    if receipt is not None and match is None:
        raise typer.BadParameter("Write SEQUENCE:HASH, as on the receipt.", param_hint="--receipt")
    with connect() as client:
        result = client.verify(dataset, (int(match[1]), match[2]) if match else None)
    entries = counted(result.entries, "entry", "entries")
    if as_json:
        output.print_json({"ok": result.ok, **output.json_ready(result)})
    elif result.ok:
        say(f"The journal is sound: {entries}{', with that receipt' if match else ''}.", "green")
    else:
        say(f"The check of {entries} FAILED:", "bold red")
        for problem in result.problems:
            say(f"  {one_line(problem)}")
    if not result.ok:
        raise typer.Exit(1)


@app.command()
@with_connection_options
def reconcile(dataset: DatasetName, reason: Reason = "", as_json: AsJson = False) -> None:
    """Charge what a restored ledger has forgotten, so that it may spend again.

    Example:
      accountant audit reconcile hie --reason "Restored the backup of 2027-01-31"
    """
    with connect() as client:
        result = client.reconcile(dataset, reason=reason)
    if as_json:
        output.print_json(result)
    elif not (result.entries_lost or result.share_charged):
        say("The ledger is not behind. Nothing was charged.")
    else:
        lost = counted(result.entries_lost, "entry", "entries")
        say(f"The ledger had lost {lost}. Charged {percent(result.share_charged)} of the budget.")


def _entries_from(
    page: "JournalPage", read_page: "Callable[..., JournalPage]"
) -> "Iterator[JournalEntry]":
    yield from page.entries
    while page.next_after:
        page = read_page(after=page.next_after)
        yield from page.entries


def _export_csv(entries: "Iterator[JournalEntry]") -> None:
    from privacy_accountant import JournalEntry

    header = [field.name for field in dataclasses.fields(JournalEntry)]
    output.print_csv(header, map(attrgetter(*header), entries))


def _print_page(page: "JournalPage") -> None:
    if not page.entries:
        say("No entries match.")
        return
    output.print_table(
        ["#", "time (UTC)", "kind", "caller", "cost", "what and why"],
        [
            (
                entry.sequence,
                output.clock_time(entry.at),
                entry.kind,
                entry.caller,
                percent(entry.share) if entry.share else "",
                _shortened(entry.summary) + (f" [{entry.reason}]" if entry.reason else ""),
            )
            for entry in page.entries
        ],
        right={0, 4},
    )
    if page.next_after:
        say(
            f"There is more: add --after {page.next_after}, or export with --csv or --jsonl.", "dim"
        )


def _shortened(text: str) -> str:
    """Line breaks stay, to be spelled out: without them a comment would swallow what follows."""
    return text if len(text) <= _LONGEST_SUMMARY else text[:_LONGEST_SUMMARY] + "…"
