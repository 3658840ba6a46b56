"""The calls that change callers. A change is sent once, and never retried."""

from typing import get_args

from privacy_accountant.calls import Connection, Steps, operation
from privacy_accountant.errors import InvalidRequest
from privacy_accountant.requests import Duration, Names, build, names, seconds
from privacy_accountant.token_results import Caller, Group, Role
from privacy_accountant.v1 import access_pb2 as access
from privacy_accountant.v1 import admin_pb2 as wire


def _role(role: Role) -> str:
    if role not in get_args(Role):
        raise InvalidRequest(f"The role must be one of {', '.join(get_args(Role))}.")
    return f"ROLE_{role.upper()}"


class TokenMethods(Connection):
    @operation
    def create_token(
        self,
        caller: str,
        *,
        role: Role,
        datasets: Names = (),
        quota: float | None = None,
        default_share: float | None = None,
        default_max_error: float | None = None,
        expires_in: Duration | None = None,
        reason: str = "",
        timeout: float | None = None,
    ) -> Steps[str]:
        """Creates a caller, and returns the only copy of its token.

        `quota` is the share of each dataset's budget that it may spend. A query of its that names
        no cost takes `default_share`, or `default_max_error`.
        """
        request = build(
            wire.CreateTokenRequest,
            caller=caller,
            role=_role(role),
            datasets=names(datasets),
            quota=quota,
            default_share=default_share,
            default_max_error=default_max_error,
            expires_in_seconds=seconds(expires_in),
            reason=reason,
        )
        return str((yield from self._change("CreateToken", request, timeout)).token)

    @operation
    def rotate_token(
        self,
        caller: str,
        *,
        grace: Duration = 0,
        expires_in: Duration | None = None,
        reason: str = "",
        timeout: float | None = None,
    ) -> Steps[str]:
        """Returns a caller's next token. Earlier ones keep working for `grace`."""
        request = build(
            wire.RotateTokenRequest,
            caller=caller,
            grace_seconds=seconds(grace),
            expires_in_seconds=seconds(expires_in),
            reason=reason,
        )
        return str((yield from self._change("RotateToken", request, timeout)).token)

    @operation
    def revoke_token(
        self, caller: str, *, reason: str = "", timeout: float | None = None
    ) -> Steps[None]:
        """Ends all of a caller's tokens, or shuts out a person who signs on."""
        request = build(wire.RevokeTokenRequest, caller=caller, reason=reason)
        yield from self._change("RevokeToken", request, timeout)

    @operation
    def tokens(self, *, timeout: float | None = None) -> Steps[list[Caller]]:
        """Every caller, without its token."""
        response = yield from self._call("ListTokens", wire.ListTokensRequest(), timeout)
        return [Caller.read(caller) for caller in response.callers]

    @operation
    def lift_caller(
        self, caller: str, *, reason: str = "", timeout: float | None = None
    ) -> Steps[None]:
        """Lifts a caller's suspension, or lets in a person who was shut out."""
        request = build(access.LiftCallerRequest, caller=caller, reason=reason)
        yield from self._change("LiftCaller", request, timeout)

    @operation
    def map_group(
        self,
        group: str,
        *,
        role: Role,
        datasets: Names = (),
        quota: float | None = None,
        default_share: float | None = None,
        default_max_error: float | None = None,
        reason: str = "",
        timeout: float | None = None,
    ) -> Steps[None]:
        """Says what each member of a sign-on group may do, in the terms of `create_token`."""
        mapped = build(
            access.Group,
            name=group,
            role=_role(role),
            datasets=names(datasets),
            quota=quota,
            default_share=default_share,
            default_max_error=default_max_error,
        )
        request = build(access.MapGroupRequest, group=mapped, reason=reason)
        yield from self._change("MapGroup", request, timeout)

    @operation
    def unmap_group(
        self, group: str, *, reason: str = "", timeout: float | None = None
    ) -> Steps[None]:
        """Takes away what a sign-on group gave its members."""
        request = build(access.UnmapGroupRequest, name=group, reason=reason)
        yield from self._change("UnmapGroup", request, timeout)

    @operation
    def groups(self, *, timeout: float | None = None) -> Steps[list[Group]]:
        """The sign-on groups that are mapped."""
        response = yield from self._call("ListGroups", access.ListGroupsRequest(), timeout)
        return [Group.read(group) for group in response.groups]
