"""The `accountant` command: its subcommands, and how a failure ends it."""

import io
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from accountant_server.cli import audit, budget, datasets, output, tokens
from accountant_server.cli.connection import with_connection_options
from accountant_server.cli.demo import demo
from accountant_server.cli.health import health
from accountant_server.cli.plan import plan
from accountant_server.cli.query import query, retry_advice
from accountant_server.cli.regress import regress
from accountant_server.cli.report import report
from accountant_server.cli.serve import serve
from accountant_server.errors import Refusal
from accountant_server.pages.wording import escaped

_FAILED, _WRONG_USAGE, _OUT_OF_BUDGET = 1, 2, 3


class _Commands(TyperGroup):
    """Ends an expected failure with a message and an exit status, and no traceback."""

    def invoke(self, ctx: Any) -> Any:
        as_json = "--json" in ctx.args
        try:
            return super().invoke(ctx)
        except Exception as error:
            failure = _describe_failure(error, as_json)
            if failure is None:
                if isinstance(error, typer.TyperException):
                    error.message = escaped(error.message)  # it may quote an argument
                raise
        if as_json:
            output.print_json({"error": failure})
        else:
            output.say(failure["message"], "red", stderr=True)
        statuses = {"WRONG_USAGE": _WRONG_USAGE, "BUDGET_EXHAUSTED": _OUT_OF_BUDGET}
        raise typer.Exit(statuses.get(failure["reason"], _FAILED))


def _describe_failure(error: Exception, as_json: bool) -> dict[str, Any] | None:
    """None for what typer handles itself, and for a bug."""
    from privacy_accountant import AccountantError, MeasurementFailed, Unavailable

    failure = {"message": str(error), "metadata": getattr(error, "metadata", {})}
    match error:
        case Unavailable() | MeasurementFailed() if error.request_id:
            failure["message"] = f"{error}\n{retry_advice(error.request_id)}"
            return {"reason": error.reason, **failure, "request_id": error.request_id}
        case AccountantError():
            return {"reason": error.reason, **failure, "request_id": error.request_id}
        case Refusal():
            return {"reason": error.reason, **failure}
        case OSError(filename=str(), strerror=str()):
            return {
                "reason": "FAILED",
                **failure,
                "message": f"{error.filename}: {error.strerror}.",
            }
        case OSError() if not isinstance(error, BrokenPipeError):
            return {"reason": "FAILED", **failure}
        case typer.Abort() if as_json:
            return {"reason": "ABORTED", **failure, "message": "Nothing was charged."}
        case typer.TyperException() if as_json:
            return {"reason": "WRONG_USAGE", **failure, "message": error.format_message()}
    return None


app = typer.Typer(
    cls=_Commands,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # a traceback with locals could show a token
    context_settings={"help_option_names": ["--help", "-h"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        output.say(f"accountant {version('privacy-accountant')}")
        raise typer.Exit


@app.callback()
@with_connection_options
def accountant(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Answer questions with differential privacy, within each dataset's budget.

    Examples:
      accountant demo
      accountant serve
      accountant dataset create --file hie.toml
      accountant dataset load hie visits.csv
      accountant query hie "SELECT AVG(age) FROM visits" --epsilon 0.1
      accountant budget show hie

    The token is ACCOUNTANT_TOKEN, or else admin.token in the home.
    Exit status: 0 done, 1 failed, 2 wrong usage, 3 refused for lack of budget.
    """


app.command()(demo)
app.command()(serve)
app.command()(health)
app.command()(query)
app.command()(regress)
app.command()(plan)
app.command()(report)
app.add_typer(datasets.app, name="dataset")
app.add_typer(budget.app, name="budget")
app.add_typer(tokens.app, name="token")
app.add_typer(audit.app, name="audit")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A paid-for answer must get printed, and a file is UTF-8 whatever the locale.
        encoding = sys.stdout.encoding if sys.stdout.isatty() else "utf-8"
        sys.stdout.reconfigure(encoding=encoding, errors="backslashreplace")
    app(prog_name="accountant")
