"""What the service says of callers."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Literal, cast

from privacy_accountant.results import Result, moment
from privacy_accountant.v1 import admin_pb2 as admin_wire

Role = Literal["analyst", "producer", "steward", "auditor", "admin"]


def _role(role: admin_wire.Role.ValueType) -> Role:
    return cast(Role, admin_wire.Role.Name(role).removeprefix("ROLE_").lower())


@dataclass(slots=True)
class Caller(Result):
    caller: str
    role: Annotated[Role, _role]
    datasets: Annotated[list[str], list]
    created_at: Annotated[datetime, moment]
    expires_at: Annotated[datetime | None, moment]
    revoked: bool
    default_share: float | None
    default_max_error: float | None
    suspended: bool


@dataclass(slots=True)
class Group(Result):
    name: str
    role: Annotated[Role, _role]
    datasets: Annotated[list[str], list]
    quota: float | None
    default_share: float | None
    default_max_error: float | None
