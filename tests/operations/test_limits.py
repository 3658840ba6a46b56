"""Every stated limit from both sides, on a server with a cap on its memory and processor time."""

import math
import resource
import uuid

import numpy as np
import pytest

from benchmarks.timing import cpu_seconds, peak_bytes
from privacy_accountant import (
    BudgetExhausted,
    Gaussian,
    InvalidRequest,
    Release,
)
from tests.harness import ServerProcess, budget_only
from tests.operations.support import COUNT, load_visits

pytestmark = pytest.mark.extended

MOST_BYTES = 3 << 30  # resident, at its peak. Address space says little, with so many threads
MOST_SECONDS = 30  # of processor time for each test, after which the kernel ends the server


def above(number):
    return math.nextafter(number, math.inf)


def below(number):
    return math.nextafter(number, -math.inf)


@pytest.fixture(scope="module")
def process(tmp_path_factory):
    with ServerProcess(tmp_path_factory.mktemp("limits") / "home") as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (2 * MOST_BYTES,) * 2)
        yield server


@pytest.fixture
def capped(process):
    pid = process.process.pid
    used = int(cpu_seconds(pid))
    resource.prlimit(pid, resource.RLIMIT_CPU, (used + MOST_SECONDS, resource.RLIM_INFINITY))
    with process.client(retry_for=0, timeout=280) as client:
        yield client
    assert peak_bytes(pid) < MOST_BYTES


def new_name():
    return f"n{uuid.uuid4().hex}"


def both_sides(client, request, inside, outside, named):
    """What is outside is refused by name, and spends and changes nothing."""
    before = client.datasets()
    for value in outside:
        with pytest.raises(InvalidRequest, match=named):
            request(value)
    assert client.datasets() == before
    return [request(value) for value in inside]


NOT_NUMBERS = [math.nan, math.inf, -math.inf]
EPSILONS = [1e-6, 1e6], [below(1e-6), above(1e6), 0.0, -1.0, *NOT_NUMBERS]
DELTAS = [1e-30, 0.1], [below(1e-30), above(0.1), -1e-6, *NOT_NUMBERS]
SIZES = [above(1e-100), below(1e100)], [1e-100, 1e100, 0.0, -1.0, *NOT_NUMBERS]


@pytest.mark.parametrize("policy", ["gdp", "zcdp", "basic"])
def test_epsilon_and_delta(capped, policy):
    def create(epsilon=1.0, delta=1e-6):
        return capped.create_dataset(budget_only(new_name(), epsilon, delta, policy=policy))

    def release(dataset, **amounts):
        return capped.release(dataset.name, 1, sensitivity=1, **amounts)

    for dataset in both_sides(capped, create, *EPSILONS, "epsilon"):
        assert release(dataset, epsilon=dataset.epsilon).receipt.share > 0.99
    for dataset in both_sides(capped, lambda delta: create(delta=delta), *DELTAS, "delta"):
        assert release(dataset, epsilon=1, delta=dataset.delta).receipt.share > 0.99

    wide = create(1e6, 0.1)
    options = {"dry_run": True}
    both_sides(capped, lambda e: release(wide, epsilon=e, **options), *EPSILONS, "epsilon")
    both_sides(capped, lambda d: release(wide, epsilon=1, delta=d, **options), *DELTAS, "delta")
    if policy == "basic":
        assert release(create(delta=0), epsilon=1).mechanism == "laplace"
    else:
        with pytest.raises(InvalidRequest, match="delta"):
            create(delta=0)


def test_epsilon_and_delta_of_a_query_and_of_a_raise(capped, name, tmp_path):
    def query(**amounts):
        return capped.query(name, COUNT, fresh=True, **amounts)

    def raise_to(epsilon):
        return capped.raise_budget(name, epsilon=epsilon, reason="test")

    load_visits(capped, name, tmp_path)
    both_sides(capped, raise_to, [1e6], [above(1e6), *NOT_NUMBERS], "epsilon")
    inside, outside = [0.003, 1e6], [0.002, *EPSILONS[1]]  # reading rows has a least price
    both_sides(capped, lambda e: query(epsilon=e, dry_run=True), inside, outside, "epsilon")
    both_sides(capped, lambda d: query(epsilon=1, delta=d), *DELTAS, "delta")


def test_sigma_sensitivity_and_values(capped, name):
    def release(values=1, **sizes):
        return capped.release(name, values, **{"sensitivity": 1, "sigma": 1} | sizes)

    capped.create_dataset(budget_only(name, 1e3))
    inside, outside = SIZES
    for field in ("sigma", "sensitivity"):
        both_sides(capped, lambda size, f=field: release(**{f: size}), [], outside, field)
    for size in inside:
        assert math.isfinite(release(sigma=size, sensitivity=size).value)
        assert capped.charge(name, Gaussian(size, size)).receipt.share > 0
    both_sides(capped, lambda size: capped.charge(name, Gaussian(1, size)), [], outside, "sigma")
    assert release(sensitivity=inside[0], sigma=inside[1]).receipt.share > 0
    with pytest.raises((BudgetExhausted, InvalidRequest)):
        release(sensitivity=inside[1], sigma=inside[0])
    values = [below(1e100), -below(1e100)], [1e100, -1e100, *NOT_NUMBERS]
    for answer in both_sides(capped, release, *values, "1e100"):
        assert abs(answer.value) == pytest.approx(1e100)


def with_table(columns, budget=""):
    return (
        f'name = "{new_name()}"\nunit = "row"\n[budget]\nepsilon = 1e6\ndelta = 0.1\n{budget}\n'
        f"[tables.t.columns]\n{columns}"
    )


def loaded(client, definition, folder, text):
    name = client.create_dataset(definition).name
    (folder / "t.csv").write_text(text)
    client.load(name, folder / "t.csv")
    return name


def test_bounds(capped, tmp_path):
    def total(bound):
        column = f'x = {{ type = "float", min = {-bound}, max = {bound} }}'
        name = loaded(capped, with_table(column), tmp_path, "x\n9e99\n9e99\n")
        return capped.query(name, "SELECT SUM(x) FROM t", share=1).rows[0][0]

    [found] = both_sides(capped, total, [below(1e100)], [1e100, math.inf, math.nan], "1e100")
    assert found == pytest.approx(1.8e100, rel=0.01)


def test_the_length_and_depth_of_sql(capped, name, tmp_path):
    def ask(sql):
        return capped.query(name, sql, share=0.01)

    def long(size):
        tests = " OR ".join(f"cost = {number}" for number in range(1000))
        return ask(f"{COUNT} WHERE {tests} --".ljust(size, "x"))

    def deep(depth):
        return ask(f"{COUNT} WHERE {'ABS(' * depth}cost{')' * depth} > 1")

    load_visits(capped, name, tmp_path)
    both_sides(capped, long, [65_536], [65_537, 50_000_000], "64 KiB")
    both_sides(capped, deep, [64], [65, 10_000], "64 levels")


def test_declared_groups(capped, tmp_path):
    def groups(count):
        column = f'k = {{ type = "int", min = 1, max = {count}, required = true }}'
        return loaded(capped, with_table(column), tmp_path, "k\n1\n")

    def ask(name, outputs="COUNT(*)"):
        return capped.query(name, f"SELECT k, {outputs} FROM t GROUP BY k", share=0.1)

    most = groups(1_000_000)
    assert len(ask(most).rows) == 1_000_000

    # Two declared keys whose product is one too many are selected privately.
    columns = "\n".join(
        f'{key} = {{ type = "int", min = 1, max = {count}, required = true }}'
        for key, count in {"k": 101, "j": 9901}.items()
    )
    over = loaded(capped, with_table(columns), tmp_path, "k,j\n1,1\n")
    sql = "SELECT k, j, COUNT(*) FROM t GROUP BY k, j"
    assert len(capped.query(over, sql, share=0.1).rows) <= 1


def test_the_widest_answer_with_declared_keys_can_be_delivered(capped, tmp_path):
    def ask(outputs, **options):
        listed = ", ".join(f"COUNT(*) + {number} AS c{number}" for number in range(outputs))
        return capped.query(name, f"SELECT k, {listed} FROM t GROUP BY k", share=0.1, **options)

    column = 'k = { type = "int", min = 1, max = 1000000, required = true }'
    name = loaded(capped, with_table(column), tmp_path, "k\n1\n")
    # Twelve columns would pass the limit on a message. Past it the keys are selected.
    widest = max(n for n in range(1, 13) if ask(n, dry_run=True).threshold is None)
    assert widest < 12
    assert len(ask(widest).rows) == 1_000_000
    assert len(ask(999).rows) <= 1


def test_selected_groups(capped, tmp_path):
    def ask(keys):
        text = "k\n" + "".join(f"{key}\n" * 2 for key in range(keys))
        name = loaded(capped, with_table('k = { type = "int" }'), tmp_path, text)
        return capped.query(name, "SELECT k, COUNT(*) FROM t GROUP BY k", share=1)

    assert len(ask(1_000_000).rows) == 1_000_000
    with pytest.raises(InvalidRequest, match=r"1,000,000.*was charged"):
        ask(1_000_001)


def test_values_in_a_release(capped, name):
    def release(count):
        return capped.release(name, np.zeros(count), sensitivity=1, share=0.1, request_id="r")

    def clipped(count):
        return capped.clipped_sum(name, np.ones((1, count)), clip_norm=1, share=0.1)

    capped.create_dataset(budget_only(name))
    first, again = both_sides(capped, release, [4_000_000] * 2, [0, 4_000_001], "4,000,000")
    assert len(first.values) == 4_000_000
    assert again.values == first.values
    [summed] = both_sides(capped, clipped, [4_000_000], [4_000_001], "4,000,000")
    assert len(summed.values) == 4_000_000
    both_sides(capped, release, [], [34_000_000], "limit|4,000,000")  # too large for a message


def test_requests_in_a_batch(capped, name):
    def batch(shape):
        releases, values = shape
        return capped.release_batch(
            [Release(name, np.zeros(values), sensitivity=1, share=1e-4) for _ in range(releases)]
        )

    capped.create_dataset(budget_only(name))
    [answers] = both_sides(capped, batch, [(1000, 4000)], [(1001, 1), (1000, 4001)], "1,000")
    assert [len(answer.values) for answer in answers] == [4000] * 1000


def test_cells_in_a_dataset(capped, tmp_path):
    def create(counts):
        columns = "\n".join(
            f'{key} = {{ type = "int", values = {list(range(count))}, required = true,'
            " immutable = true }"
            for key, count in zip("ab", counts, strict=True)
        )
        definition = with_table(columns, 'partition_by = ["a", "b"]')
        return loaded(capped, definition, tmp_path, "a,b\n1,1\n")

    [name] = both_sides(capped, create, [(100, 1000)], [(11, 9091), (50_000, 50_000)], "100,000")
    assert capped.query(name, "SELECT COUNT(*) FROM t WHERE b = 7", share=1).receipt.cells == 100
    cells = capped.budget(name, cells=True).cells
    assert (len(cells), sum(cell.fraction_remaining == 0 for cell in cells)) == (100_000, 100)
    assert capped.verify(name).problems == []
