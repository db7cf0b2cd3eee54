"""Write a table as CSV, chunk by chunk."""

import csv
import io
from collections.abc import Iterable
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

# Text that a spreadsheet would evaluate as a formula, and the signed numbers and words that it
# would not.
_FORMULA_PATTERN = r"^\s*[-+=@]."
_SIGNED_LITERAL_PATTERN = r"^\s*(?:[-+]+\pL*|[-+][\d.,\s]+(?:[eE][-+]?\d+)?%?)$"


def write_csv(chunks: Iterable[pa.Table], stream: IO[bytes]) -> None:
    """Write `chunks` to `stream` as comma-separated UTF-8, with the header of the first chunk."""
    options = pyarrow.csv.WriteOptions(include_header=False)
    for index, chunk in enumerate(chunks):
        if index == 0:
            stream.write(_format_header(chunk.column_names))
        columns = [_escape_formulas(c) if _is_text(c.type) else c for c in chunk.columns]
        pyarrow.csv.write_csv(pa.table(columns, names=chunk.column_names), stream, options)


def _format_header(names: list[str]) -> bytes:
    # Arrow would quote every name.
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerow(_escape_formulas(pa.array(names)).to_pylist())
    return buffer.getvalue().encode()


def _is_text(data_type: pa.DataType) -> bool:
    return not (pa.types.is_primitive(data_type) or pa.types.is_decimal(data_type))


def _escape_formulas(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Cast `cells` to strings, with an apostrophe before any that is a spreadsheet formula."""
    text = cells.cast(pa.string())
    formula_mask = pc.match_substring_regex(text, _FORMULA_PATTERN)
    if not pc.any(formula_mask).as_py():
        return text
    formula_mask = pc.and_not(formula_mask, pc.match_substring_regex(text, _SIGNED_LITERAL_PATTERN))
    return pc.if_else(formula_mask, pc.binary_join_element_wise("'", text, ""), text)
