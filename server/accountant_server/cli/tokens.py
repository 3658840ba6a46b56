"""`accountant token`."""

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from accountant_server.cli import output
from accountant_server.cli.connection import connect, with_connection_options
from accountant_server.cli.options import AsJson, CallerName, Reason, duration
from accountant_server.pages.wording import one_line

if TYPE_CHECKING:
    from privacy_accountant.token_results import Caller, Group

app = typer.Typer(help="Give callers access, and take it away.", no_args_is_help=True)

GroupName = Annotated[str, typer.Argument(help="The group, as the issuer's tokens spell it.")]
Role = Annotated[
    Literal["analyst", "producer", "steward", "auditor", "admin"],
    typer.Option(help="What it may do."),
]
Datasets = Annotated[
    list[str] | None, typer.Option(help="A dataset that it may use. Repeat for more.")
]
Quota = Annotated[
    float | None,
    typer.Option(metavar="SHARE", help="The most that it may spend of each dataset's budget."),
]
DefaultShare = Annotated[
    float | None, typer.Option(metavar="SHARE", help="The cost of a query that names none.")
]
DefaultMaxError = Annotated[
    float | None, typer.Option(metavar="ERROR", help="Or the error that such a query is held to.")
]
ExpiresIn = Annotated[
    float | None,
    typer.Option(parser=duration, metavar="DURATION", help="The token's life, such as 90d."),
]


@app.command()
@with_connection_options
def create(
    caller: CallerName,
    role: Role,
    dataset: Datasets = None,
    quota: Quota = None,
    default_share: DefaultShare = None,
    default_max_error: DefaultMaxError = None,
    expires_in: ExpiresIn = None,
    reason: Reason = "",
    as_json: AsJson = False,
) -> None:
    """Create a caller, and print the only copy of its token.

    An analyst queries, a producer also releases and charges, a steward loads and erases rows,
    and an auditor reads journals.

    Example:
      accountant token create dashboards --role analyst --dataset hie --default-share 0.01
    """
    with connect() as client:
        token = client.create_token(
            caller,
            role=role,
            datasets=dataset or (),
            quota=quota,
            default_share=default_share,
            default_max_error=default_max_error,
            expires_in=expires_in,
            reason=reason,
        )
    _print_token(caller, token, as_json)
    if not dataset and role != "admin":
        warning = "This token may use no dataset. Revoke it, and create it again with --dataset."
        output.say(warning, "yellow", stderr=True)


@app.command()
@with_connection_options
def rotate(
    caller: CallerName,
    grace: Annotated[
        float,
        typer.Option(parser=duration, metavar="DURATION", help="How long old tokens still work."),
    ] = 0,
    expires_in: ExpiresIn = None,
    reason: Reason = "",
    as_json: AsJson = False,
) -> None:
    """Print a caller's next token. It keeps its grants, quotas and request ids.

    Example:
      accountant token rotate dashboards --grace 1h
    """
    with connect() as client:
        token = client.rotate_token(caller, grace=grace, expires_in=expires_in, reason=reason)
    _print_token(caller, token, as_json)


@app.command()
@with_connection_options
def revoke(caller: CallerName, reason: Reason = "", as_json: AsJson = False) -> None:
    """End all of a caller's tokens, or shut out a person who signs on.

    Example:
      accountant token revoke dashboards --reason "Retired"
    """
    with connect() as client:
        client.revoke_token(caller, reason=reason)
    if as_json:
        output.print_json({"caller": caller, "revoked": True})
    else:
        output.say(f'Revoked the tokens of "{one_line(caller)}".')


@app.command()
@with_connection_options
def lift(caller: CallerName, reason: Reason = "", as_json: AsJson = False) -> None:
    """Lift a caller's suspension, or let in a person who was shut out.

    Example:
      accountant token lift dashboards --reason "The disk was failing"
    """
    with connect() as client:
        client.lift_caller(caller, reason=reason)
    if as_json:
        output.print_json({"caller": caller, "lifted": True})
    else:
        output.say(f'"{one_line(caller)}" may go on.')


@app.command("map")
@with_connection_options
def map_(
    group: GroupName,
    role: Role,
    dataset: Datasets = None,
    quota: Quota = None,
    default_share: DefaultShare = None,
    default_max_error: DefaultMaxError = None,
    reason: Reason = "",
    as_json: AsJson = False,
) -> None:
    """Say what each member of a sign-on group may do, in place of what was said before.

    Example:
      accountant token map researchers --role analyst --dataset hie --quota 0.1
    """
    with connect() as client:
        client.map_group(
            group,
            role=role,
            datasets=dataset or (),
            quota=quota,
            default_share=default_share,
            default_max_error=default_max_error,
            reason=reason,
        )
    if as_json:
        output.print_json({"group": group, "mapped": True})
    else:
        output.say(f'Members of "{one_line(group)}" now have the role {role}.')
    if not dataset and role != "admin":
        output.say("They may use no dataset. Map it again with --dataset.", "yellow", stderr=True)


@app.command()
@with_connection_options
def unmap(group: GroupName, reason: Reason = "", as_json: AsJson = False) -> None:
    """Take away what a sign-on group gave its members.

    Example:
      accountant token unmap researchers --reason "The study has ended"
    """
    with connect() as client:
        client.unmap_group(group, reason=reason)
    if as_json:
        output.print_json({"group": group, "mapped": False})
    else:
        output.say(f'"{one_line(group)}" now gives its members nothing.')


@app.command()
@with_connection_options
def groups(as_json: AsJson = False) -> None:
    """List the sign-on groups that are mapped.

    Example:
      accountant token groups
    """
    with connect() as client:
        mapped = client.groups()
    if as_json:
        output.print_json(mapped)
        return
    output.print_table(
        ["group", "role", "datasets", "quota", "default cost"],
        [
            (
                group.name,
                group.role,
                _datasets(group),
                "" if group.quota is None else f"{group.quota:g}",
                _default_cost(group),
            )
            for group in mapped
        ],
    )


@app.command("list")
@with_connection_options
def list_(as_json: AsJson = False) -> None:
    """List callers, without their tokens.

    Example:
      accountant token list
    """
    with connect() as client:
        callers = client.tokens()
    if as_json:
        output.print_json(callers)
        return
    output.print_table(
        ["caller", "role", "datasets", "default cost", "created (UTC)", "state"],
        [
            (
                caller.caller,
                caller.role,
                _datasets(caller),
                _default_cost(caller),
                output.clock_time(caller.created_at),
                _state(caller),
            )
            for caller in callers
        ],
    )


def _print_token(caller: str, token: str, as_json: bool) -> None:
    if as_json:
        output.print_json({"caller": caller, "token": token})
    else:
        print(token)


def _datasets(holder: "Caller | Group") -> str:
    return "all" if holder.role == "admin" else ", ".join(holder.datasets)


def _default_cost(holder: "Caller | Group") -> str:
    if holder.default_share is not None:
        return f"share {holder.default_share:g}"
    return "" if holder.default_max_error is None else f"error {holder.default_max_error:g}"


def _state(caller: "Caller") -> str:
    if caller.revoked:
        return "revoked"
    if caller.expires_at is not None and caller.expires_at <= datetime.now(UTC):
        return "expired"
    if caller.suspended:
        return "suspended"
    if caller.expires_at is None:
        return "active"
    return f"active until {output.clock_time(caller.expires_at)}"
