"""Looks inside the kernel: a query's exact sums, which no strategy can see."""

from accountant_server.kernel import maps
from accountant_server.kernel.check import check
from accountant_server.kernel.sums import gather, read_batches
from accountant_server.strategies.plans import plans_for


class Recording:
    """All that an engine gives for a query. It can stand in for the engine, at no cost."""

    def __init__(self, engine, query):
        self.query, self._engine, self._results, self._checked = query, engine, {}, {}
        with engine.open() as reader:
            self.schema = reader.schema
        self.plans = plans_for(query, range(len(query.measurements)))
        for _, plan in self.plans:
            self.read(self.check(plan))

    def check(self, plan):
        if plan not in self._checked:
            with self._engine.open() as reader:
                self._checked[plan] = check(self.schema, plan, reader.fan_out)
        return self._checked[plan]

    def read(self, checked):
        if checked not in self._results:
            with self._engine.open() as reader:
                self._results[checked] = list(reader.read(checked))
        return iter(self._results[checked])

    @property
    def groups(self):
        """Those that could be selected."""
        batches = read_batches(self, self.check(self.plans[0][1]))
        return {
            group
            for batch in batches
            for group, sums in zip(zip(*batch.keys, strict=True), batch.sums, strict=True)
            if sums[0]
        }

    def vectors(self, groups=None):
        """Each measurement as it would get noise, over the declared groups or else those given."""
        keys = None
        if self.query.selects_keys:
            groups = self.groups if groups is None else groups
            keys = tuple([group[at] for group in groups] for at in range(len(self.query.keys)))
        found = {}
        for together, plan in self.plans:
            tallies = gather(self.check(plan), read_batches(self, self.check(plan)), keys)
            for index, sums in zip(together, tallies, strict=True):
                linear = self.query.measurements[index].map
                found[index] = maps.apply(linear, sums, [len(sums)]).ravel()
        return [found[index] for index in sorted(found)]
