"""What ten more rows cost in a small table and in a large one."""

from itertools import count

from benchmarks.results import Section, figures, table
from benchmarks.service import Bench, bench, events_file
from benchmarks.timing import Timing
from benchmarks.workload import events


def _append(ours: Bench, rows: int) -> Timing:
    name, file, numbers = f"rows{rows}", ours.folder / "more.csv", count()
    ours.client.create_dataset(events_file(name, by_user=True))
    ours.load(name, events(rows))

    def append() -> None:
        users = (next(numbers) * 7919 % (rows // 10) for _ in range(10))
        file.write_text("uid,g,x\n" + "".join(f"{user},1,1\n" for user in users))
        ours.client.load(name, file, append=True, again=True)

    return ours.measure(append)


def run(rows: int = 8_000_000) -> Section:
    with bench() as ours:
        timed = [[f"{size:,}", figures(_append(ours, size))] for size in (10_000, rows)]
    return Section(table(["Rows in the table", "Appending ten"], timed))
