from privacy_accountant import BudgetExhausted
from tests.harness import ServerProcess, budget_only


def test_a_connection_outlasts_more_refusals_than_it_has_streams(tmp_path):
    """gRPC counts a stream until Python lets go of its call, which a traceback could put off."""
    refused = 0
    with ServerProcess(tmp_path / "home") as server, server.client(retry_for=0) as client:
        client.create_dataset(budget_only("small", 0.1))
        for _ in range(600):
            try:
                client.release("small", 1.0, sensitivity=1, sigma=1)
            except BudgetExhausted:
                refused += 1
    assert refused == 600
