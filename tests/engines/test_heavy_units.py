"""Units past their limit, as appends and a change of limit make them."""

from tests.harness import budget_only


def test_after_an_append_and_a_change_of_limit(admin, name, tmp_path):
    def file(limit):
        table = f'[tables.t]\nmax_rows_per_unit = {limit}\ncolumns.id = {{ type = "int" }}\n'
        return budget_only(name, 1e6, unit='["id"]') + table

    def load(ids, **options):
        (tmp_path / "t.csv").write_text("\n".join(["id", *map(str, ids)]))
        admin.load(name, tmp_path / "t.csv", **options)

    def count():
        return round(admin.query(name, "SELECT COUNT(*) FROM t", share=0.1).rows[0][0])

    admin.create_dataset(file(3))
    load([*range(100), *[0] * 9, 1, 1])
    assert count() == 98 + 3 + 3
    load([1] * 10, append=True)
    assert count() == 98 + 3 + 3
    load([2, 2], append=True)
    for limit, expected in [(1, 100), (2, 97 + 6), (11, 97 + 10 + 11 + 3), (20, 97 + 10 + 13 + 3)]:
        admin.update_dataset(file(limit))
        assert count() == expected
