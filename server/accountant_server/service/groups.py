"""An administrator's mapping from the issuer's groups to what their members may do."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from accountant_server.errors import InvalidRequest, NotFound, Unavailable
from accountant_server.ledger.callers import Caller
from accountant_server.ledger.journal import Event
from accountant_server.ledger.sign_on import GroupGrant, delete_grant, read_grants, save_grant
from accountant_server.ledger.transaction import Ledger
from accountant_server.service.catalog import CatalogCache
from accountant_server.service.keyring import Keyring, open_keyring
from accountant_server.service.text import checked_reason, checked_text
from accountant_server.service.tokens import checked_terms
from privacy_accountant.v1 import access_pb2 as pb

_LONGEST_NAME = 512  # a directory's distinguished names are long


@dataclass(frozen=True)
class Groups:
    ledger: Ledger
    catalog: CatalogCache

    def map(self, by: Caller, request: pb.MapGroupRequest) -> pb.MapGroupResponse:
        name = checked_text("group's name", request.group.name, _LONGEST_NAME)
        if not name.strip():
            raise InvalidRequest("Give the group's name, as the issuer's tokens spell it.")
        member, quota = checked_terms(self.catalog.current(), by, name, request.group)
        costs = {
            "quota": quota,
            "default_share": member.default_share,
            "default_max_error": member.default_max_error,
        }
        grant = GroupGrant(name, secrets.token_hex(32), member.role, member.datasets, **costs)
        summary = f"mapped the group {name} to the role {grant.role}"
        event = Event("group", by.name, summary, checked_reason(request.reason))
        with self._replacing(name, grant.datasets) as keyring:
            save_grant(keyring.session, grant)
            keyring.post(event, {"group": name, "role": grant.role} | costs, grant.datasets)
        return pb.MapGroupResponse()

    def unmap(self, by: Caller, request: pb.UnmapGroupRequest) -> pb.UnmapGroupResponse:
        name = request.name
        if name not in self.catalog.current().grants:
            raise NotFound(
                f'No group "{name[:100]}" is mapped. `accountant token groups` lists them.'
            )
        event = Event(
            "group", by.name, f"unmapped the group {name}", checked_reason(request.reason)
        )
        with self._replacing(name, frozenset()) as keyring:
            delete_grant(keyring.session, name)
            keyring.post(event, {"group": name}, frozenset())
        return pb.UnmapGroupResponse()

    def list(self, _by: Caller, _request: pb.ListGroupsRequest) -> pb.ListGroupsResponse:
        response = pb.ListGroupsResponse()
        for name, grant in sorted(self.catalog.current().grants.items()):
            response.groups.add(
                name=name,
                role=f"ROLE_{grant.role.upper()}",
                datasets=sorted(grant.datasets),
                quota=grant.quota,
                default_share=grant.default_share,
                default_max_error=grant.default_max_error,
            )
        return response

    @contextmanager
    def _replacing(self, name: str, datasets: frozenset[str]) -> Iterator[Keyring]:
        """Ends the group's present grant, and locks the datasets that gain or lose by that."""
        old = self.catalog.current().grants.get(name)
        with open_keyring(self.ledger, *datasets, *(old.datasets if old else ())) as keyring:
            if read_grants(keyring.session, keyring.ends).get(name) not in (old, None):
                raise Unavailable("Another administrator has just changed this group.")
            yield keyring
            if old:
                keyring.end_for_good(old.id)
