"""The calls that read a dataset's rows."""

from collections.abc import Sequence

from privacy_accountant.answer import Answer
from privacy_accountant.calls import Connection, Steps, operation
from privacy_accountant.requests import (
    NoiseKind,
    Parameters,
    build,
    id_or_new,
    named_values,
    noise_kind,
)
from privacy_accountant.survival import counting_query, curve
from privacy_accountant.v1 import accountant_pb2 as wire


class QueryMethods(Connection):
    @operation
    def query(
        self,
        dataset: str,
        sql: str,
        *,
        epsilon: float | None = None,
        delta: float | None = None,
        share: float | None = None,
        max_error: float | None = None,
        mechanism: NoiseKind | None = None,
        parameters: Parameters | None = None,
        max_groups: int | None = None,
        max_rows_per_group: int | None = None,
        whole_counts: bool = False,
        clip: bool = False,
        population: bool = False,
        dialect: str = "",
        group_size: float | None = None,
        dry_run: bool = False,
        fresh: bool = False,
        sandbox: bool = False,
        request_id: str | None = None,
        reason: str = "",
        timeout: float | None = None,
    ) -> Steps[Answer]:
        """Answers aggregate SQL with noise. Give one of `epsilon`, `share` and `max_error`."""
        request = build(
            wire.QueryRequest,
            dataset=dataset,
            sql=sql,
            epsilon=epsilon,
            delta=delta,
            share=share,
            max_error=max_error,
            mechanism=noise_kind(mechanism),
            parameters=None if parameters is None else named_values(parameters),
            max_groups=max_groups,
            max_rows_per_group=max_rows_per_group,
            whole_counts=whole_counts,
            clip=clip,
            population=population,
            dialect=dialect,
            group_size=group_size,
            dry_run=dry_run,
            fresh=fresh,
            sandbox=sandbox,
            request_id=id_or_new(request_id),
            reason=reason,
        )
        return Answer.read((yield from self._call("Query", request, timeout)))

    @operation
    def regress(
        self,
        dataset: str,
        sql: str,
        *,
        epsilon: float | None = None,
        delta: float | None = None,
        share: float | None = None,
        mechanism: NoiseKind | None = None,
        parameters: Parameters | None = None,
        dialect: str = "",
        dry_run: bool = False,
        fresh: bool = False,
        sandbox: bool = False,
        request_id: str | None = None,
        reason: str = "",
        timeout: float | None = None,
    ) -> Steps[Answer]:
        """Fits the first column that `sql` selects on the others: a row (term, estimate) each.

        A bool outcome makes the fit logistic. The intervals allow for sampling error and noise.
        """
        request = build(
            wire.QueryRequest,
            dataset=dataset,
            regression=build(wire.RegressionQuestion, sql=sql),
            epsilon=epsilon,
            delta=delta,
            share=share,
            mechanism=noise_kind(mechanism),
            parameters=None if parameters is None else named_values(parameters),
            dialect=dialect,
            dry_run=dry_run,
            fresh=fresh,
            sandbox=sandbox,
            request_id=id_or_new(request_id),
            reason=reason,
        )
        return Answer.read((yield from self._call("Query", request, timeout)))

    @operation
    def survival(
        self,
        dataset: str,
        sql: str,
        times: Sequence[float],
        *,
        epsilon: float | None = None,
        delta: float | None = None,
        share: float | None = None,
        mechanism: NoiseKind | None = None,
        parameters: Parameters | None = None,
        dry_run: bool = False,
        fresh: bool = False,
        sandbox: bool = False,
        request_id: str | None = None,
        reason: str = "",
        timeout: float | None = None,
    ) -> Steps[Answer]:
        """A Kaplan-Meier curve that never rises: a row (time, survival) for each of `times`.

        `sql` selects one row a unit: its duration, and whether that ended in the event. The
        intervals allow for sampling error and noise.
        """
        request = build(
            wire.QueryRequest,
            dataset=dataset,
            sql=counting_query(sql, times),
            epsilon=epsilon,
            delta=delta,
            share=share,
            mechanism=noise_kind(mechanism),
            parameters=None if parameters is None else named_values(parameters),
            dry_run=dry_run,
            fresh=fresh,
            sandbox=sandbox,
            request_id=id_or_new(request_id),
            reason=reason,
        )
        return curve(Answer.read((yield from self._call("Query", request, timeout))), times)

    @operation
    def suggest_bounds(
        self,
        dataset: str,
        column: str | None = None,
        *,
        table: str = "",
        share: float | None = None,
        epsilon: float | None = None,
        delta: float | None = None,
        mechanism: NoiseKind | None = None,
        dry_run: bool = False,
        fresh: bool = False,
        sandbox: bool = False,
        request_id: str | None = None,
        reason: str = "",
        timeout: float | None = None,
    ) -> Steps[Answer]:
        """One charged row: (min, max) for a column, or with no column (max_rows_per_unit,).

        The values are None where no range stands out from the noise.
        """
        request = build(
            wire.QueryRequest,
            bounds=build(wire.BoundsQuestion, table=table, column=column),
            dataset=dataset,
            share=share,
            epsilon=epsilon,
            delta=delta,
            mechanism=noise_kind(mechanism),
            request_id=id_or_new(request_id),
            reason=reason,
            dry_run=dry_run,
            fresh=fresh,
            sandbox=sandbox,
        )
        return Answer.read((yield from self._call("Query", request, timeout)))
