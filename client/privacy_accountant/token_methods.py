"""The calls that change callers. A change is sent once, and never retried."""

from typing import get_args

from privacy_accountant.calls import Connection, Steps, operation
from privacy_accountant.errors import InvalidRequest
from privacy_accountant.requests import Duration, Names, build, names, seconds
from privacy_accountant.token_results import Caller, Role
from privacy_accountant.v1 import admin_pb2 as wire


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
        if role not in get_args(Role):
            raise InvalidRequest(f"The role must be one of {', '.join(get_args(Role))}.")
        request = build(
            wire.CreateTokenRequest,
            caller=caller,
            role=f"ROLE_{role.upper()}",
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
        """Ends all of a caller's tokens."""
        request = build(wire.RevokeTokenRequest, caller=caller, reason=reason)
        yield from self._change("RevokeToken", request, timeout)

    @operation
    def tokens(self, *, timeout: float | None = None) -> Steps[list[Caller]]:
        """Every caller, without its token."""
        response = yield from self._call("ListTokens", wire.ListTokensRequest(), timeout)
        return [Caller.read(caller) for caller in response.callers]
