"""Any plan is refused, or holds its sensitivity; and each way to run it gives the same sums."""

import random
from collections import Counter
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest

from accountant_server.errors import InvalidRequest
from accountant_server.kernel import compile, maps
from accountant_server.kernel.check import check
from accountant_server.kernel.compile import compile_plan
from accountant_server.kernel.maps import LinearMap
from accountant_server.kernel.plan import constant
from accountant_server.kernel.sums import gather, read_batches
from tests.engines.hostile import to_arrow
from tests.engines.stores import DuckDbStore
from tests.kernel.hostile_plans import (
    Maker,
    cell_of,
    random_rows,
    random_schema,
    random_unit,
    with_unit,
)


def accepted_plans(draw, schema, count):
    maker = Maker(draw, schema)
    while count:
        try:
            yield check(schema, maker.plan(), lambda *_: 6).plan
            count -= 1
        except InvalidRequest:
            continue


def run(engine, plan, *, shortcuts=True):
    with engine.open() as reader:
        checked = check(reader.schema, plan, lambda *_: 6)
        sql = compile_plan(checked, reader.dialect, reader.tables, shortcuts=shortcuts)
        result = list(reader.run(sql, is_short=shortcuts))
    return checked, list(read_batches(SimpleNamespace(read=lambda _: result), checked))


def groups_in(batches):
    return {
        group
        for batch in batches
        for group, sums in zip(zip(*batch.keys, strict=True), batch.sums, strict=False)
        if sums.any()
    }


def sums_of(*runs):
    """For each run, each tally's sums, over the same groups."""
    plan, keys = runs[0][0].plan, None
    if plan.listed is None:
        groups = set().union(*(groups_in(batches) for _, batches in runs))
        keys = tuple([group[at] for group in groups] for at in range(len(plan.keys)))
    return [gather(checked, batches, keys) for checked, batches in runs]


def random_map(draw, plan, sums):
    def matrix(*shape):
        return np.random.default_rng(draw.getrandbits(32)).integers(-3, 4, shape)

    shape = [len(sums)] if plan.listed is None else list(map(len, plan.listed))
    across = [draw.choice([None, matrix(2, size)]) for size in shape]
    within = draw.choice([None, matrix(2, sums.shape[1]), matrix(len(sums), 2, sums.shape[1])])
    return shape, LinearMap(across, within)


def leaks(store, seed, plans):
    draw = random.Random(seed)
    schema = random_schema(draw)
    rows = random_rows(draw, schema)
    units = [random_unit(draw, schema, 99, most) for most in (3, 9, 70)]
    engines = [store.put(schema, to_arrow(schema, rows))]
    engines += [store.put(schema, to_arrow(schema, with_unit(draw, rows, unit))) for unit in units]
    for plan in accepted_plans(draw, schema, plans):
        runs = [run(engine, plan) for engine in engines]
        before, *afters = sums_of(*runs)
        for unit, after, (_, batches) in zip(units, afters, runs[1:], strict=True):
            new_keys = groups_in(batches) - groups_in(runs[0][1])
            if plan.listed is None and len(new_keys) > (plan.max_groups or len(new_keys)):
                yield f"too many new keys: {plan}"
            cells = {cell_of(schema, row) for own in unit.values() for row in own} - {None}
            is_paid = any(plan.cells is None or plan.cells >> cell & 1 for cell in cells)
            for tally, old, new in zip(plan.tallies, before, after, strict=True):
                moved = new.astype(object) - old
                if moved.any() and not is_paid:
                    yield f"read an unpaid cell: {plan}"
                elif moved.size and moved_too_far(draw, plan, tally, moved):
                    yield f"moved too far: {plan}"


def moved_too_far(draw, plan, tally, moved):
    shape, some = random_map(draw, plan, moved)
    for linear in (maps.IDENTITY, some.copied()):
        for noise, power in (("laplace", 1), ("gaussian", 2)):
            try:
                most = Fraction(maps.sensitivity(tally, noise, linear))
            except InvalidRequest:
                continue
            mapped = maps.apply(linear, moved, shape).ravel().tolist()
            if sum(abs(each) ** power for each in mapped) > most**power:
                return True
    return False


def disagreements(store, seed, plans):
    """DuckDB with its shortcuts, against the general path on some engine."""
    draw = random.Random(seed)
    schema = random_schema(draw)
    tables = to_arrow(schema, random_rows(draw, schema))
    quick, general = DuckDbStore().put(schema, tables), store.put(schema, tables)
    for plan in accepted_plans(draw, schema, plans):
        if "'ln'" in repr(plan) or "'exp'" in repr(plan):
            continue
        first, second = sums_of(run(quick, plan), run(general, plan, shortcuts=False))
        if not all(map(np.array_equal, first, second)):
            yield plan


SHORT, LONG = range(4), range(100, 140)


@pytest.mark.parametrize("seed", SHORT)
def test_one_unit_moves_no_plan_past_its_sensitivity(duckdb_store, seed):
    assert list(leaks(duckdb_store, seed, plans=12)) == []


@pytest.mark.parametrize("seed", SHORT)
def test_every_shortcut_gives_the_general_paths_integers(duckdb_store, seed):
    assert list(disagreements(duckdb_store, seed, plans=15)) == []


def test_live_engines_hold_and_agree(live_store):
    assert list(leaks(live_store, 5, plans=5)) == []
    assert list(disagreements(live_store, 6, plans=15)) == []


@pytest.mark.extended
@pytest.mark.parametrize("engine", ["duckdb", "postgres"])
def test_at_length(request, engine):
    store = request.getfixturevalue(f"{engine}_store")
    for seed in LONG[:: 1 if engine == "duckdb" else 3]:
        assert [*leaks(store, seed, plans=12), *disagreements(store, seed, plans=15)] == []


def test_the_plans_are_of_every_kind_and_many_are_refused():
    draw, seen = random.Random(0), Counter()
    for _ in range(150):
        schema = random_schema(draw)
        plan = Maker(draw, schema).plan()
        try:
            check(schema, plan, lambda *_: 6)
        except InvalidRequest:
            seen["refused"] += 1
        else:
            kinds = ("Join(", "Group(", "Window(", "Union(", "Truncate(", "kind='full'")
            seen.update(kind for kind in kinds if kind in repr(plan))
    assert len(seen) == 7 and 15 < seen["refused"] < 120


def without_the_weight(patch):
    patch.setattr(compile._Sums, "_may_pass", lambda _, tally: bool(tally.edges))


def without_the_clamp(patch):
    total = compile._Sums._total
    patch.setattr(
        compile._Sums, "_total", lambda own, t, *rest: total(own, t._replace(bound=2**40), *rest)
    )


def without_the_cell_filter(patch):
    patch.setattr("accountant_server.kernel.check.cell_filter", lambda *_: constant(True, "bool"))


@pytest.mark.parametrize("fault", [without_the_weight, without_the_clamp, without_the_cell_filter])
def test_a_fault_in_the_kernel_is_caught(duckdb_store, monkeypatch, fault):
    fault(monkeypatch)
    assert any(True for seed in LONG for _ in leaks(duckdb_store, seed, plans=12))
