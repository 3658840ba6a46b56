"""A regression as an `Inquiry`: what it needs, what is stored of it, and its answer.

It is private as any strategy is. Every round is a release from the purse, and all that chooses the
next round, or goes into the answer, is a function of earlier releases.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from itertools import compress
from typing import Any

import numpy as np
from sqlglot import exp

from accountant_server.answers.estimates import CONFIDENCE
from accountant_server.answers.result import AnswerWarning, Heading, Result, ResultColumn
from accountant_server.errors import InvalidRequest
from accountant_server.kernel.noise.sampler import Noise
from accountant_server.kernel.purse import Purse
from accountant_server.kernel.schema import Schema
from accountant_server.sql import effort
from accountant_server.sql.expression import digest_of
from accountant_server.sql.parsing import parse
from accountant_server.sql.planner import QueryOptions
from accountant_server.sql.selects import read_query
from accountant_server.strategies.proposal import Context, Offer, Outcome, Proposal, Work
from accountant_server.strategies.statistics.model import Model, read_model
from accountant_server.strategies.statistics.newton import MOST_READS, Fit, fit
from accountant_server.strategies.statistics.rounds import Plans, Position, Rounds
from accountant_server.strategies.statistics.vectors import noise_multiplier
from accountant_server.strategies.stored import Known, decode, draw_for, encode

_HEADINGS = (Heading("term", "text", True), Heading("estimate", "float", False))
_LEAST_UNITS_A_TERM = 20


def plan_regression(schema: Schema, sql: str | exp.Expr, options: QueryOptions) -> "Regression":
    if options.max_groups or options.max_rows_per_group:
        raise InvalidRequest(
            "A regression finds its own clips. Leave out max_groups and max_rows_per_group."
        )
    try:
        with effort.limited():
            tree = parse(sql) if isinstance(sql, str) else sql
            return Regression(read_model(read_query(schema, tree, dict(options.parameters))))
    except RecursionError:
        raise InvalidRequest("The query is nested too deeply. Simplify it.") from None


@dataclass(frozen=True)
class Regression:
    model: Model
    selects_keys = False
    groups = 1

    @property
    def tables(self) -> frozenset[str]:
        return frozenset(scan.table for scan in self.model.rows.scans())

    def multiplier_for_error(self, max_error: float) -> float:
        raise InvalidRequest(
            "max_error is the error of counts and sums, and a regression has none: its error"
            " depends on the rows. Give epsilon or share."
        )

    def propose(self, context: Context, offer: Offer) -> Proposal[Sequence[Result]]:
        model, scale = self.model, noise_multiplier(offer.kind, offer.strength)
        versions = [(table, context.versions.get(table)) for table in sorted(self.tables)]
        key = digest_of("regression", versions, offer.kind, model.fingerprint)
        keys = [key] if self.tables <= context.versions.keys() else []
        stored = context.find(keys).get(key)
        is_stored = not draw_for(stored[0] if stored else None, scale, may_refine=False).scale
        plans = Plans(model, offer.kind)

        def run(purse: Purse | None) -> Outcome[Sequence[Result]]:
            kept = stored or (math.inf, b"")
            if purse:
                fitted = fit(model, Rounds(plans, context.check, purse, offer.strength))
                kept = encode([Known(np.array(part, float, ndmin=1), scale) for part in fitted])
            parts: list[Any] = [each.values for each in decode(kept)]
            answer = _result(model, Fit(*parts))
            return Outcome([answer], dict.fromkeys(keys, kept) if purse else {})

        return Proposal(
            Fraction(0) if is_stored else offer.strength,
            False,
            Work(model.cells) if is_stored else _work(plans, context),
            {} if is_stored else dict.fromkeys(keys, stored[0] if stored else math.inf),
            repr((key, scale, is_stored)).encode(),
            lambda: [Result(_HEADINGS, population=True)],
            run,
        )


def _work(plans: Plans, context: Context) -> Work:
    """A statistic's sums differ only in their constants, and its norms take no more work."""
    start = Position.start(plans.model)
    each = (
        Work.of([context.check(plans.sums(statistic, start, 1.0)[0])] * reads)
        for statistic, reads in MOST_READS.items()
    )
    return reduce(Work.plus, each)


def _result(model: Model, fitted: Fit) -> Result:
    terms, nulls = np.array(model.terms, object), np.zeros(len(model.terms), bool)
    half_widths = Noise("gaussian", 1.0).half_width(CONFIDENCE) * fitted.deviations
    low, high = fitted.estimates - half_widths, fitted.estimates + half_widths
    columns = [
        ResultColumn("term", "text", True, terms, nulls),
        ResultColumn("estimate", "float", False, fitted.estimates, nulls, low, high),
    ]
    return Result(_HEADINGS, columns, warnings=list(_warnings(model, fitted)), population=True)


def _warnings(model: Model, fitted: Fit) -> Iterator[AnswerWarning]:
    """Their `columns` are terms."""
    terms = tuple(model.terms)
    if fitted.units < _LEAST_UNITS_A_TERM * len(terms) or fitted.is_rare[0]:
        whom = "with each outcome" if model.is_logistic else "in these rows"
        yield AnswerWarning(
            "too_few_units",
            terms,
            f"There are too few units {whom} for this model at this cost, so do not rely on any"
            " estimate or interval. Select more rows or fewer terms, or spend more.",
        )
        return
    if not fitted.is_settled:
        yield AnswerWarning(
            "not_converged",
            terms,
            "The last step was still long, so the estimates may lie outside their intervals. A"
            " predictor may all but decide the outcome. Drop it, or spend more.",
        )
    is_unknown = np.isinf(fitted.deviations)
    if unknown := tuple(compress(terms, is_unknown)):
        yield AnswerWarning(
            "not_estimable",
            unknown,
            f"These terms cannot be estimated at this cost: {', '.join(unknown)}. Each nearly"
            " follows from the others, or varies in few units. Drop one, merge rare categories,"
            " centre a number before squaring it, or spend more.",
        )
    if rare := tuple(compress(terms, (fitted.is_rare > 0) & ~is_unknown)):
        yield AnswerWarning(
            "rare_category",
            rare,
            f"Few units set these terms apart: {', '.join(rare)}. They may be weighted down by"
            " more than the intervals allow for. Merge categories, or spend more.",
        )
    if fitted.has_long_tail:
        yield AnswerWarning(
            "weighted_down",
            (),
            "Some units pull on the fit far more than the rest, and the most extreme, about 1% or"
            " fewer, are weighted down. The intervals are widened for that, but cannot allow for a"
            " few very large units. Consider the logarithm of a skewed value.",
        )
