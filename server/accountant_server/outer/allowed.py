"""What an outer query may use: nothing that tells of the server, or of the time, or is random."""

import re
from collections.abc import Collection
from typing import Any

FUNCTIONS = frozenset(
    """
    any_value arg_max arg_min argmax argmin array_agg avg bit_and bit_or bool_and bool_or corr count
    count_if count_star countif covar_pop covar_samp entropy first fsum geomean group_concat
    kurtosis last list listagg mad max max_by mean median min min_by mode percentile_cont
    percentile_disc product quantile quantile_cont quantile_disc regr_count regr_intercept regr_r2
    regr_slope skewness stddev stddev_pop stddev_samp string_agg sum var_pop var_samp variance
    weighted_avg

    cume_dist dense_rank first_value lag last_value lead nth_value ntile percent_rank rank
    row_number

    abs acos asin atan atan2 cbrt ceil ceiling cos cot degrees exp floor gamma gcd greatest isfinite
    isinf isnan lcm least lgamma ln log log10 log2 mod pi pow power radians round round_even sign
    sin sqrt tan trunc xor coalesce if ifnull nullif

    ascii bar char_length chr concat concat_ws contains ends_with format ilike_escape instr lcase
    left len length levenshtein like_escape lower lpad ltrim md5 not_ilike_escape not_like_escape
    position prefix printf regexp_extract regexp_full_match regexp_matches regexp_replace repeat
    replace reverse right rpad rtrim split_part starts_with str_split string_split strip_accents
    strpos substr substring suffix translate trim ucase upper

    date_add date_diff date_part date_sub date_trunc datediff datepart datetrunc day dayname
    dayofmonth dayofweek dayofyear decade epoch epoch_ms hour isodow isoyear last_day make_date
    make_timestamp minute month monthname quarter second strftime strptime time_bucket to_days
    to_hours to_minutes to_months to_quarters to_seconds to_weeks to_years try_strptime week weekday
    weekofyear year yearweek

    array_extract array_length array_to_string generate_series list_contains list_extract list_sort
    list_value range row struct_pack unnest
    """.split()  # noqa: SIM905
)
# DuckDB takes these for calls where no column has the name.
_CLOCKS = ("current_date", "current_time", "current_timestamp", "localtime", "localtimestamp")
# What they then call. A name can reach them in many ways, so the worker replaces these too.
CLOCK_FUNCTIONS = (
    "current_date",
    "current_localtime",
    "current_localtimestamp",
    "get_current_time",
    "get_current_timestamp",
)
_SYSTEM_VIEW = re.compile(r"(duckdb|pg|pragma|sqlite)_", re.IGNORECASE)


def first_forbidden(tree: Any, inputs: Collection[str]) -> str | None:
    """A name or a keyword, in the tree that DuckDB's own parser gives for a statement."""
    pending = [tree]
    while pending:
        part = pending.pop()
        if isinstance(part, list):
            pending += part
        elif isinstance(part, dict):
            if found := _forbidden(part, inputs):
                return found
            pending += part.values()
    return None


def _forbidden(part: dict[str, Any], inputs: Collection[str]) -> str | None:
    function: str = part.get("function_name", "")
    if function and not part.get("is_operator") and function.lower() not in FUNCTIONS:
        return function
    names: list[str] = part.get("column_names") or [""]
    if len(names) == 1 and names[0].lower() in _CLOCKS:
        return names[0]
    if part.get("type") == "BASE_TABLE":
        table: str = part["table_name"]
        is_input = table.casefold() in map(str.casefold, inputs)
        if part.get("schema_name") or (_SYSTEM_VIEW.match(table) and not is_input):
            return table
    if part.get("type") == "SHOW_REF":
        return "DESCRIBE"
    return "TABLESAMPLE" if part.get("sample") else None
