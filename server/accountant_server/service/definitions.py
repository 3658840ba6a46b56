"""A dataset's definition: as a file again, as a steward may change it, and as its rows follow."""

import secrets
from contextlib import suppress
from datetime import date

import tomli_w

from accountant_server.errors import PermissionDenied
from accountant_server.ingest.keys import BrokenKey, require_declared_key
from accountant_server.ingest.refitting import refitted
from accountant_server.ingest.segments import Segments
from accountant_server.ingest.shapes import misfit, with_key
from accountant_server.ingest.storage import DamagedFile, Workspace
from accountant_server.kernel.accounting.budget import Budget
from accountant_server.kernel.schema import BudgetSection, Schema
from accountant_server.ledger.catalog import Load
from accountant_server.service import periods
from accountant_server.service.dataset import Dataset


def budget_of(section: BudgetSection) -> Budget:
    return Budget.create(
        section.policy, section.epsilon, section.delta, section.rho, section.reserve
    )


def terms(budget: Budget) -> str:
    amount = f"epsilon = {budget.epsilon!r}"
    if budget.rho is not None:
        amount += f" (rho = {budget.rho:g})"
    return f"{amount}, delta = {budget.delta!r}, reserve = {budget.reserve!r}"


def as_toml(dataset: Dataset) -> str:
    """A raise leaves the definition alone, so the amounts then come from the budget."""
    schema, budget = dataset.schema, dataset.budget
    file = schema.model_dump(exclude_defaults=True)
    file["unit"] = schema.unit or "row"
    if budget_of(schema.budget) != budget:
        section = file["budget"] | {"delta": budget.delta, "reserve": budget.reserve}
        section = {name: value for name, value in section.items() if name not in ("epsilon", "rho")}
        file["budget"] = {"epsilon": budget.epsilon} | section
        if budget.rho and budget_of(BudgetSection(**file["budget"])) != budget:
            file["budget"] = {"rho": budget.rho} | section
    return tomli_w.dumps(file)


def require_stewards_change(old: Dataset, schema: Schema) -> None:
    """A live source may hold rows of datasets that were never granted to this steward."""

    def reserved(schema: Schema, budget: Budget) -> dict[str, object]:
        section = schema.budget
        return {
            "budget": (budget.policy, terms(budget), section.max_share),
            "unit": (schema.unit, [column.period for column in schema.unit_columns.values()]),
            "cells": (section.partition_by, schema.cell_keys),
            "live tables": {name: table for name, table in schema.tables.items() if table.source},
        }

    before, after = reserved(old.schema, old.budget), reserved(schema, budget_of(schema.budget))
    if not (old.schema.private_tables and schema.private_tables):
        before["unit"], after["unit"] = old.schema.unit, schema.unit
    for what in before:
        if before[what] != after[what]:
            raise PermissionDenied(
                f'Only an administrator may change the {what} of "{old.name}". Start from the'
                f" file that `accountant dataset show {old.name} --toml` gives."
            )


def loads_under(
    space: Workspace, old: Dataset, schema: Schema, through: date | None
) -> dict[str, Load]:
    """The loads once `schema` is in force. Rows that no longer fit it are kept, unread."""
    loads = dict(old.record.loads)
    if through and through != old.schema.budget.loaded_through:
        loads = periods.after_opening(old.schema, loads, through)
    for name, table in schema.tables.items():
        if table.source or not (load := loads.get(name)):
            continue
        keyed = with_key(schema, name, load.shape, verified=True)
        if misfit(schema, name, keyed):
            continue
        is_unchanged = (
            name in old.loads
            and old.schema.tables[name] == table
            and old.schema.stored_columns(name) == schema.stored_columns(name)
        )
        with suppress(DamagedFile):  # queries and loads of that table say so
            stored = Segments(space, schema, name, load.files, load.appends)
            stored = refitted(stored, respell=not is_unchanged)
            if is_unchanged and list(stored.files) == list(load.files):
                continue
            try:
                require_declared_key(stored.emptied(), stored.rows)
            except BrokenKey:
                keyed = with_key(schema, name, load.shape, verified=False)
            loads[name] = load._replace(
                shape=keyed,
                files=stored.files,
                appends=stored.appends,
                row_version=secrets.token_hex(16),
            )
    return loads
