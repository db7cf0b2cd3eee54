"""Read Weka's ARFF format with liac-arff.

SciPy's reader rejects string attributes, sparse rows, non-ASCII labels and most quoted values.
"""

import re

import arff
import pyarrow as pa

from sonn_tune.data.table import Table, convert_arrow_table
from sonn_tune.errors import InputError

_SIGNATURE = re.compile(r"(?i)(?:\s|%.*+)*+@relation\s")
# liac-arff has no date type. As strings, dates are parsed like those of any other text file.
_DATE_ATTRIBUTE = re.compile(r"""(?im)^( *@attribute +(?:'.*?'|".*?"|[^'"\s]+)[ \t]+)date\b.*""")
# Weka reads `integer` as `numeric`, whereas liac-arff would truncate a fraction.
_INTEGER_ATTRIBUTE = re.compile(r"(?im)^( *@attribute .*[ \t])integer[ \t\r]*$")


def is_arff(head: str) -> bool:
    """Whether the first line of `head` that is not a comment declares an ARFF relation."""
    return bool(_SIGNATURE.match(head))


def read_arff(text: str, source: str) -> Table:
    """Parse `text`. Nominal attributes become categories, and data rows are numbered from 1."""
    text = _INTEGER_ATTRIBUTE.sub(r"\1numeric", _DATE_ATTRIBUTE.sub(r"\1string", text))
    try:
        document = arff.loads(text)
    except arff.ArffException as error:
        raise InputError(
            f"{source} is not valid ARFF ({error}). Correct that line, or save the table as CSV."
        ) from error
    columns = {}
    for index, (name, attribute_type) in enumerate(document["attributes"]):
        cell_type = pa.float64() if attribute_type in ("NUMERIC", "REAL") else pa.string()
        cells = pa.array([row[index] for row in document["data"]], cell_type)
        columns[name] = cells.dictionary_encode() if isinstance(attribute_type, list) else cells
    return convert_arrow_table(pa.table(columns), source, 1)
