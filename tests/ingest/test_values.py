"""Each spelling of a value is read rightly, or refused with its place and the remedy."""

import math
from datetime import date, datetime

import pytest

from tests.ingest.loads import schema_of

RECENT = {"type": "date", "min": "2000-01-01", "max": "2030-01-01"}
DAY = date(2024, 2, 1)


def column(cells, delimiter="|"):
    return "".join(f"{cell}{delimiter}other\n" for cell in ["x", *cells])


@pytest.mark.parametrize(
    ("declared", "options", "read"),
    [
        ("int", {}, {"9007199254740993": 2**53 + 1, "+7": 7, "−3": -3, "1,000,000": 10**6}),
        ("int", {"decimal": ","}, {"1.234": 1234, "2,0": 2}),
        ("float", {}, {"1.234": 1.234, "NaN": None, "-inf": -math.inf}),
        ("float", {}, {"1,234": 1.234, "2,5": 2.5}),
        ("float", {}, {"1,234.5": 1234.5, "1.234": 1.234, "１２": 12}),
        ("float", {"decimal": ","}, {"1.234": 1234, "2,5": 2.5}),
        ("float", {"decimal": "."}, {"1,234": 1234, "1.234": 1.234}),
        ("bool", {}, {"TRUE": True, " no": False, "1": True, "NA": None}),
        ("text", {}, {"007": "007", " a ": "a", "NA": None, "Na": "Na", "none": "none"}),
        ("text", {}, {"e\u0301\u00a0": "é", "n/a": None, "a\0": "a"}),
        ({"type": "text", "values": ["NA", "EU"]}, {}, {"NA": "NA", "eu": "EU", "n/a": None}),
        ("date", {}, dict.fromkeys(["2024/2/1", "20240201", "1-Feb-2024", "Feb 1, 2024"], DAY)),
        ("date", {}, {"01.02.2024": DAY, "13.02.2024 00:00": date(2024, 2, 13)}),
        ("date", {"date_order": "mdy"}, {"02/01/2024": DAY, "2024-02-01": DAY}),
        (RECENT, {"date_order": "ymd"}, {"24-02-01": DAY}),
        ("timestamp", {}, {"2024-02-01T23:00:00+02:00": datetime(2024, 2, 1, 21)}),
        (
            "timestamp",
            {},
            {
                "2024-01-31 23:00:00.5-05": datetime(2024, 2, 1, 4, 0, 0, 500_000),
                "1/31/2024 12:05 AM": datetime(2024, 1, 31, 0, 5),
                "2024-02-01": datetime(2024, 2, 1),
            },
        ),
    ],
)
def test_a_value_is_read(folder, declared, options, read):
    rows = folder.rows(schema_of({"x": declared}), column(read), **options)
    assert [value for (value,) in rows] == list(read.values())


@pytest.mark.parametrize(
    ("declared", "cells", "line", "remedy"),
    [
        ("int", ["1", "2.6"], 3, '"float"'),
        ("int", ["1.000"], 2, "--decimal"),
        ("int", ["1,234"], 2, '--decimal "."'),
        ("int", ["0x10"], 2, "not a number"),
        ("int", ["1_000"], 2, "not a number"),
        ("int", ["9223372036854775808"], 2, "64 bits"),
        ("int", ["1.23457E+17"], 2, "lost its last digits"),
        ("float", ["1.234", "2,5"], 2, '--decimal ","'),
        ("float", ["2,5", "1.234"], 3, '--decimal ","'),
        ("float", ["2.5", "1,234"], 3, '--decimal "."'),
        ("float", ["1,234"], 2, "--decimal"),
        ("float", ["2.5", "2,5"], 3, "--decimal"),
        ("float", ["10²"], 2, "not a number"),
        ("float", ["12 kg"], 2, "not a number"),
        ("bool", ["2"], 2, "true"),
        ("date", ["2024-01-01", "01/02/2024"], 3, "--date-order"),
        ("date", ["13/02/2024", "02/13/2024"], 3, "--date-order"),
        (RECENT, ["01/02/24"], 2, "two digits"),
        ("date", ["2023-02-29"], 2, "2024-01-31"),
        ("date", ["45323"], 2, "2024-01-31"),
        ("date", ["0000-01-01"], 2, "years 1 to 9999"),
        ("date", ["2024-02-01 10:00"], 2, '"timestamp"'),
        ("timestamp", ["2024-02-01 10:00 EST"], 2, "2024-01-31"),
        ({"type": "int", "required": True}, ["1", "NA"], 3, "required"),
        ({"type": "float", "required": True}, ["nan"], 2, "required"),
        ({"type": "text", "values": ["a"], "required": True}, ["A", "z"], 3, "required"),
    ],
)
def test_a_value_is_refused(folder, declared, cells, line, remedy):
    message = folder.refusal(schema_of({"x": declared}), column(cells))
    assert message.startswith(f'Line {line}, column "x": "{cells[line - 2]}"')
    assert remedy in message


def test_a_point_is_in_doubt_beside_semicolons_or_another_columns_commas(folder):
    schema = schema_of({"x": "float"})
    assert "--decimal" in folder.refusal(schema, column(["1.234"], ";"))
    assert folder.rows(schema, column(["1.234", "2.5"], ";")) == [(1.234,), (2.5,)]
    both = schema_of({"x": "float", "y": "float"})
    assert folder.refusal(both, "x|y\n1.234|2,5\n").startswith('Line 2, column "x"')
    assert folder.refusal(both, "x|y\n2,5|1.234\n").startswith('Line 2, column "y"')


def test_a_setting_that_contradicts_the_file_is_refused(folder):
    numbers, dates = schema_of({"x": "float"}), schema_of({"x": "date"})
    assert "--decimal says" in folder.refusal(numbers, column(["2.5"]), decimal=",")
    assert "order mdy" in folder.refusal(dates, column(["13/02/2024"]), date_order="mdy")
