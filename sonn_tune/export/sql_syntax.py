"""SQL fragments, and the query that evaluates a list of named expressions."""

import re
from collections import defaultdict
from collections.abc import Iterable

from sonn_tune.errors import InputError

_MAX_COLUMN_COUNT = 1664  # PostgreSQL's limit for one select list


def build_query(
    table: str, cells: dict[str, str], steps: dict[str, str], results: dict[str, str]
) -> str:
    """Build a chain of common table expressions over `table`, which has the alias `t`.

    The three dicts map names to expressions: `cells` read `t`, `steps` read cells and earlier
    steps, and `results` are the output columns. Each step goes into the first subquery that has its
    operands, and is carried to its last reader. The subqueries are materialized, because otherwise
    a database inlines each step at every use.
    """
    depths, last_read_depths = dict.fromkeys(cells, 0), defaultdict[str, int](int)
    for name, expression in [*steps.items(), ("", " ".join(results.values()))]:
        operands = depths.keys() & set(re.findall(r"\w+", expression))
        depths[name] = 1 + max((depths[n] for n in (operands if name else depths)), default=0)
        last_read_depths.update({n: max(last_read_depths[n], depths[name]) for n in operands})
    subqueries, expressions = [], cells | steps
    source = f"{table} AS t" + "".join(map(_format_jit_filter, [*cells.values()][:1]))
    for depth in range(depths.pop("")):
        carried = [name for name in depths if depths[name] < depth < last_read_depths[name]]
        computed = [f"{expressions[name]} AS {name}" for name in depths if depths[name] == depth]
        if len(carried) + len(computed) > _MAX_COLUMN_COUNT:
            raise InputError(
                f"This model needs more than the {_MAX_COLUMN_COUNT:,} columns that a query may "
                "have. Export a smaller one, such as compact.json, or use another format."
            )
        columns = ",\n  ".join([", ".join(carried)] * bool(carried) + computed) or "1"
        subqueries.append(f"sonn_{depth} AS MATERIALIZED (SELECT\n  {columns}\nFROM {source})")
        source = f"sonn_{depth}"
    outputs = ",\n  ".join(f"{sql} AS {quote_identifier(name)}" for name, sql in results.items())
    return "WITH " + ",\n".join(subqueries) + f"\nSELECT\n  {outputs}\nFROM {source}\n"


def _format_jit_filter(cell: str) -> str:
    """Format a WHERE clause that keeps every row, but that PostgreSQL expects to keep 1 in 200.

    PostgreSQL compiles a query whose estimated cost exceeds `jit_above_cost`, which for thousands
    of operators takes far longer than running it. One query cannot change that setting, so it
    lowers the estimate instead.
    """
    return (
        "\n-- Always true. The low row estimate keeps PostgreSQL from JIT-compiling the query."
        f"\nWHERE CASE WHEN {cell} IS NULL THEN 1 ELSE 1 END = 1"
    )


def restrict_to_postgresql(sql: str) -> str:
    """Hide `sql` from SQLite.

    Block comments nest only in PostgreSQL. SQLite ends this one early, and so takes the rest of the
    line for a comment.
    """
    return f"/* /* PostgreSQL only */ -- */ {sql}\n    "


def format_case(branches: Iterable[tuple[object, object]], default: str, operand: str = "") -> str:
    """Format a CASE from (condition, result) `branches`, or (value, result) with an `operand`."""
    clauses = "".join(f" WHEN {condition} THEN {result}" for condition, result in branches)
    return f"CASE{' ' * bool(operand)}{operand}{clauses} ELSE {default} END" if clauses else default


def format_membership(expression: str, texts: Iterable[str]) -> str:
    return f"{expression} IN ({', '.join(map(quote_literal, dict.fromkeys(texts)))})"


def cast_to_double(expression: str) -> str:
    return f"CAST({expression} AS DOUBLE PRECISION)"


def quote_identifier(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


def quote_literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
