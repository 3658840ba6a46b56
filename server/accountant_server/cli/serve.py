"""`accountant serve`."""

import gc
import logging
import os
import signal
import threading
from pathlib import Path
from typing import Annotated, Any

import typer

from accountant_server.cli import output
from accountant_server.errors import InvalidRequest
from accountant_server.locations import admin_token_path

File = Path | None

_CLOSING_SECONDS = 5


def serve(
    home: Annotated[
        File, typer.Option(help="The folder for the ledger, data and admin.token.")
    ] = None,
    address: Annotated[str | None, typer.Option(help="By default 127.0.0.1:50051.")] = None,
    database_url: Annotated[
        str | None, typer.Option(help="postgresql+psycopg://…; by default SQLite in the home.")
    ] = None,
    tls_cert: Annotated[File, typer.Option(help="The server's certificate chain, in PEM.")] = None,
    tls_key: Annotated[File, typer.Option(help="The certificate's key.")] = None,
    tls_client_ca: Annotated[
        File, typer.Option(help="Require client certificates from these authorities.")
    ] = None,
    encrypted_elsewhere: Annotated[
        bool | None,
        typer.Option(
            "--encrypted-elsewhere", help="Listen beyond loopback without TLS: a mesh encrypts."
        ),
    ] = None,
    metrics_address: Annotated[
        str | None, typer.Option(help="Serve Prometheus metrics at this host:port.")
    ] = None,
    memory: Annotated[
        str | None, typer.Option(help="The most memory to use, by default 8GiB.")
    ] = None,
    adopt_home: Annotated[
        bool | None,
        typer.Option("--adopt-home", help="Tie the ledger to this home, after its own was lost."),
    ] = None,
    new_admin_token: Annotated[
        bool, typer.Option("--new-admin-token", help="Replace a lost or leaked admin.token.")
    ] = False,
) -> None:
    """Run the service, migrating its ledger first if need be.

    Examples:
      accountant serve
      accountant serve --home /srv/accountant --address 127.0.0.1:7000

    Each flag has a variable, such as ACCOUNTANT_DATABASE_URL. docs/operations.md has the rest.
    """
    flags = {
        "home": home,
        "address": address,
        "database_url": database_url,
        "tls_cert": tls_cert,
        "tls_key": tls_key,
        "tls_client_ca": tls_client_ca,
        "encrypted_elsewhere": encrypted_elsewhere,
        "metrics_address": metrics_address,
        "memory": memory,
        "adopt_home": adopt_home,
    }
    _run({name: value for name, value in flags.items() if value is not None}, new_admin_token)


def _run(flags: dict[str, Any], new_admin_token: bool) -> None:
    from pydantic import ValidationError

    from accountant_server.rpc.logs import log_to_stderr
    from accountant_server.rpc.server import grace_seconds, serving
    from accountant_server.settings import Settings

    try:
        settings = Settings(**flags)
    except ValidationError as error:
        problem = error.errors()[0]
        message = problem["msg"].removeprefix("Value error, ")
        raise InvalidRequest(": ".join([*map(str, problem["loc"]), message]) + ".") from None

    os.umask(0o077)
    flush_log = log_to_stderr(settings.log_level)
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    with serving(settings, new_admin_token=new_admin_token) as server:
        # Or each batch would have the collector walk all that was imported.
        gc.freeze()
        gc.set_threshold(50_000)
        output.say(f"Listening on {server.address}")
        output.say(f"The administrator's token is in {admin_token_path(server.home)}")
        while not stop.wait(0.2):  # a signal that another thread receives wakes nobody
            flush_log()
        _exit_within(grace_seconds(settings) + _CLOSING_SECONDS)


def _exit_within(seconds: float) -> None:
    """Python cannot interrupt a thread that is stuck, as on a disk that hangs.

    Ending the process is as safe as a crash: each change is one transaction.
    """

    def give_up() -> None:
        logging.getLogger(__name__).error("calls were still running at the stop")
        os._exit(1)

    timer = threading.Timer(seconds, give_up)
    timer.daemon = True
    timer.start()
