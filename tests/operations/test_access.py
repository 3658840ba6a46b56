"""Every RPC, by every role and every kind of bad token."""

import uuid

import grpc
import pytest
from google.protobuf.message_factory import GetMessageClass
from google.protobuf.text_format import Parse

from accountant_server.rpc import server as rpc_server
from privacy_accountant import BudgetExhausted, InvalidRequest, Unauthenticated
from privacy_accountant.calls import SERVICES
from privacy_accountant.errors import from_rpc_error
from tests.conftest import connect, in_process
from tests.harness import budget_only
from tests.operations.support import COUNT, load_visits, spend, wait_until, whole_journal

RPCS = {rpc.name: rpc for service in SERVICES for rpc in service.methods}
ROLES = ["analyst", "producer", "auditor", "steward", "admin"]
DATASET = 'dataset: "$d"'
RELEASE = f'{DATASET} request_id: "$new" values: 1 sensitivity: 1 share: 0.001'
PRODUCERS, AUDITORS, ADMINS = ["producer", "admin"], ["auditor", "admin"], ["admin"]
STEWARDS = ["steward", "admin"]
NEW_FILE = r"name = '$new'\nunit = 'row'\nbudget = {epsilon = 1, delta = 1e-6}"

# Who may call it, and a request that succeeds for them: written apart from the server's own table.
RULES = {
    "Query": (["analyst", *PRODUCERS], f'{DATASET} request_id: "$new" sql: "{COUNT}" share: 0.001'),
    "QueryBatch": (
        ["analyst", *PRODUCERS],
        f'query {{ {DATASET} request_id: "$new" share: 0.001 }} statements: "{COUNT}"',
    ),
    "Release": (PRODUCERS, RELEASE),
    "ReleaseBatch": (PRODUCERS, f"releases {{ {RELEASE} }}"),
    "Charge": (PRODUCERS, f'{DATASET} request_id: "$new" pure_epsilon {{ epsilon: 0.01 }}'),
    "CalibrateTraining": (PRODUCERS, f"{DATASET} sampling_rate: 0.01 steps: 10 share: 0.1"),
    "GetBudget": (ROLES, DATASET),
    "ListDatasets": (ROLES, ""),
    "DescribeDataset": (ROLES, DATASET),
    "CreateDataset": (ADMINS, f'definition: "{NEW_FILE}"'),
    "UpdateDataset": (STEWARDS, f'definition: "{NEW_FILE.replace("$new", "$spare")}"'),
    "ArchiveDataset": (ADMINS, 'dataset: "$spare"'),
    "LoadTable": (STEWARDS, f'header {{ {DATASET} file_name: "v.csv" size: 14 replace: true }}'),
    "GetLoad": (STEWARDS, f'{DATASET} load_id: "$new"'),
    "EraseRows": (STEWARDS, 'header { dataset: "$spare" all_rows: true size: 14 reason: "test" }'),
    "GetDefinition": (["auditor", *STEWARDS], DATASET),
    "RaiseBudget": (ADMINS, 'dataset: "$spare" epsilon: 2 reason: "test"'),
    "SetQuota": (ADMINS, 'dataset: "$spare" caller: "$spare" share: 0.5'),
    "CreateToken": (ADMINS, 'caller: "$new" role: ROLE_ANALYST'),
    "RotateToken": (ADMINS, 'caller: "$spare"'),
    "RevokeToken": (ADMINS, 'caller: "$spare"'),
    "ListTokens": (ADMINS, ""),
    "LiftCaller": (ADMINS, 'caller: "$spare"'),
    "MapGroup": (ADMINS, 'group { name: "$spare" role: ROLE_AUDITOR }'),
    "UnmapGroup": (ADMINS, 'name: "$spare"'),
    "ListGroups": (ADMINS, ""),
    "ListJournal": (AUDITORS, DATASET),
    "VerifyJournal": (AUDITORS, DATASET),
    "Reconcile": (ADMINS, DATASET),
    "GetUsage": (AUDITORS, DATASET),
}


def fresh_name():
    return f"n{uuid.uuid4().hex[:12]}"


@pytest.fixture(scope="module")
def granted(admin, tmp_path_factory):
    """A dataset, and tokens for it."""
    name = fresh_name()
    load_visits(admin, name, tmp_path_factory.mktemp("rows"))
    tokens = {
        role: admin.create_token(name + role, role=role, datasets=[name] * (role != "admin"))
        for role in ROLES
    }
    tokens["expired"] = admin.create_token(name + "expired", role="admin", expires_in=1e-6)
    tokens["revoked"] = admin.create_token(name + "revoked", role="admin")
    admin.revoke_token(name + "revoked")
    return name, tokens | {"none": None, "unknown": "pa_unknown", "empty": ""}


def call(server, method, token, **names):
    """OK, or the reason for refusing."""
    rpc, text = RPCS[method], RULES[method][1]
    for key, value in {"new": fresh_name(), **names}.items():
        text = text.replace(f"${key}", value)
    kind = GetMessageClass(rpc.input_type)
    messages = [Parse(text, kind())]
    if rpc.client_streaming:
        messages.append(kind(chunk=b"site,cost\n1,2\n"))
    with grpc.insecure_channel(server.address) as channel:
        send = channel.stream_unary(
            f"/{rpc.containing_service.full_name}/{method}",
            kind.SerializeToString,
            GetMessageClass(rpc.output_type).FromString,
        )
        metadata = [] if token is None else [("authorization", f"Bearer {token}")]
        try:
            response = send(iter(messages), metadata=metadata)
        except grpc.RpcError as error:
            return from_rpc_error(error, server.address).reason
    return (method == "ReleaseBatch" and response.outcomes[0].failure.reason) or "OK"


def test_every_rpc_has_a_rule_here():
    assert RULES.keys() == RPCS.keys()


def test_a_server_with_an_rpc_that_has_no_rule_does_not_start(tmp_path, monkeypatch):
    methods_of = rpc_server.methods_of

    def all_but_one(*arguments):
        return {name: rule for name, rule in methods_of(*arguments).items() if name != "GetUsage"}

    monkeypatch.setattr(rpc_server, "methods_of", all_but_one)
    with pytest.raises(KeyError, match="GetUsage"), in_process(tmp_path):
        pass


@pytest.mark.parametrize("method", RPCS)
def test_each_role_and_each_bad_token(server, admin, granted, method, name):
    dataset, tokens = granted
    admin.create_dataset(budget_only(name))
    admin.create_token(name, role="analyst")
    admin.map_group(name, role="auditor")
    allowed = RULES[method][0]

    def outcomes(callers):
        return {who: call(server, method, tokens[who], d=dataset, spare=name) for who in callers}

    def journals():
        return [whole_journal(admin, each) for each in (dataset, name, "")]

    before = journals()
    refused = [who for who in tokens if who not in allowed]
    assert outcomes(refused) == {
        who: "PERMISSION_DENIED" if who in ROLES else "UNAUTHENTICATED" for who in refused
    }
    assert journals() == before
    # Nobody is suspended and no load has that id, which only a caller who is let in gets to hear.
    usual = {"LiftCaller": "INVALID_REQUEST", "GetLoad": "NOT_FOUND"}.get(method, "OK")
    expected = dict.fromkeys(allowed, usual)
    if method in ("UpdateDataset", "EraseRows"):
        expected["steward"] = "NOT_FOUND"  # the spare dataset is outside its grant
    assert outcomes(allowed) == expected


def test_a_grant_hides_other_datasets_and_the_journal_of_tokens(server, granted):
    dataset, tokens = granted
    with connect(server, tokens["auditor"]) as auditor:
        assert [each.name for each in auditor.datasets()] == [dataset]
    for method in ("ListJournal", "VerifyJournal"):
        assert call(server, method, tokens["auditor"], d="") == "NOT_FOUND"


def works(server, token):
    with connect(server, token) as client:
        try:
            client.datasets()
        except Unauthenticated:
            return False
    return True


def test_rotation_keeps_the_quota_and_the_request_ids(server, admin, name):
    admin.create_dataset(budget_only(name))
    admin.set_quota(name, name, 0.5)  # before the caller exists
    first = admin.create_token(name, role="producer", datasets=[name])
    with connect(server, first) as client:
        answer = spend(client, name, 0.4, request_id="a")

    second = admin.rotate_token(name, grace=3600)
    assert works(server, first)
    third = admin.rotate_token(name)
    assert [works(server, token) for token in (first, second, third)] == [False, False, True]
    admin.revoke_token(name)
    with pytest.raises(InvalidRequest, match="revoked"):
        admin.rotate_token(name)
    with connect(server, admin.create_token(name, role="producer", datasets=[name])) as client:
        assert spend(client, name, 0.4, request_id="a") == answer
        with pytest.raises(BudgetExhausted) as refusal:
            spend(client, name, 0.2)
    assert refusal.value.account == "quota"
    assert not works(server, third)


def test_a_name_stays_text_in_a_refusal(server, admin, name):
    caller = name + "{z} %s"
    admin.create_dataset(budget_only(name))
    admin.set_quota(name, caller, 0.01)
    token = admin.create_token(caller, role="producer", datasets=[name])
    with connect(server, token) as client, pytest.raises(BudgetExhausted) as refusal:
        spend(client, name)
    assert caller in str(refusal.value)


def test_tokens_and_grace_periods_run_out(server, admin, name):
    lasting = admin.create_token(name, role="analyst", expires_in=3600)
    assert works(server, lasting)
    brief = admin.rotate_token(name, grace=0.1, expires_in=0.2)
    wait_until(lambda: not works(server, lasting) and not works(server, brief))
    assert works(server, admin.rotate_token(name, expires_in=3600))


def test_the_last_administrator_stays_and_a_lost_token_is_replaced(tmp_path):
    with in_process(tmp_path) as server, connect(server) as admin:
        first = server.admin_token
        with pytest.raises(InvalidRequest, match="last administrator"):
            admin.revoke_token("admin")
        second = admin.rotate_token("admin", grace=3600)
        assert server.admin_token == second
    settings = rpc_server.Settings(home=tmp_path, address="127.0.0.1:0")
    with rpc_server.serving(settings, new_admin_token=True) as server:
        tokens = first, second, server.admin_token
        assert [works(server, token) for token in tokens] == [False, False, True]
    assert (tmp_path / "admin.token").stat().st_mode & 0o777 == 0o600
