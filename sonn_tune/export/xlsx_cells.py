"""Spreadsheet formulas that parse input cells, and the lookup tables that they refer to."""

from collections.abc import Iterable, Sequence

import numpy as np

from sonn_tune.export.notation import Notation
from sonn_tune.export.program import lower_curve_argument
from sonn_tune.export.spellings import (
    list_missing_codes,
    list_missing_texts,
    map_exact_labels,
    map_label_variants,
)
from sonn_tune.model.inputs import Input, Lookup
from sonn_tune.model.schema import BOOLEANS, Feature, Schema

EPOCH_SERIAL = 25569  # 1970-01-01 as a spreadsheet's serial date
_DATE_PART_TEMPLATES = {
    "days": f"{{}}-{EPOCH_SERIAL}",
    "month": "MONTH({})",
    "weekday": "WEEKDAY({},3)",
    "hour": "ROUND(MOD({},1)*86400,3)/3600",
}


def _format_number(value: float) -> str:
    return repr(float(value)).upper().removesuffix(".0")


NOTATION = Notation(
    number=_format_number,
    function=str.upper,
    functions={"log": "LN({})", "clip": "MIN(MAX({},{}),{})"},
    bare_minus=False,
)


class FormulaBuilder:
    """Builds formulas, and collects the `table_rows` of the sheet Tables that they refer to.

    `heading_indices` are the indices of the rows that hold a table's heading.
    """

    def __init__(self, schema: Schema) -> None:
        self.table_rows: list[Sequence[str | float]] = []
        self.heading_indices: set[int] = set()
        self._schema = schema
        missing_texts = zip(list_missing_texts(schema))
        [self._missing_range] = self.add_table(["Text for a missing number or date"], missing_texts)

    def add_table(self, heading: Sequence[str], rows: Iterable[Sequence[str | float]]) -> list[str]:
        """Append a table, and return the cell range of each of its columns."""
        heading_index = len(self.table_rows)
        self.heading_indices.add(heading_index)
        self.table_rows += [heading, *rows, []]
        first_row = heading_index + 2
        last_row = max(len(self.table_rows) - 1, first_row)
        return [f"Tables!${c}${first_row}:${c}${last_row}" for c in "ABC"[: len(heading)]]

    def build_feature(self, feature: Feature, cell: str) -> str:
        """Build the formula that parses `cell`.

        It gives a number, or "" for a missing cell. For a category it gives the 1-based level
        index, or less than 1 for a missing or unseen category.
        """
        if feature.kind == "category":
            missing_index = 0 if feature.missing_level is None else feature.missing_level + 1
            return f"IF(ISERROR({cell}),{missing_index},{self._build_category(feature, cell)})"
        value = _build_date(feature, cell) if feature.part else self._build_number(feature, cell)
        is_missing = f"SUMPRODUCT(--EXACT({self._missing_range},LOWER(TRIM({cell}))))>0"
        return f'IF(ISERROR({cell}),"",IF({is_missing},"",{value}))'

    def build_input(self, name: str, source: Input, cell: str) -> str:
        """Build the formula that applies `source` to `cell`, which holds its parsed feature."""
        feature = self._schema.features[source.feature]
        if isinstance(source, Lookup):
            labels = [feature.levels[level] for level in source.levels]
            rows = zip(labels, (source.levels + 1).tolist(), source.values.tolist(), strict=True)
            _, indices, values = self.add_table([f"{name}: category", "index", "value"], rows)
            return f"SUMIF({indices},{cell},{values})"
        missing_value, _ = feature.resolve_missing(np.array([np.nan]))
        missing_output = _format_number(source.apply(missing_value).item())
        if feature.levels:  # A missing-value indicator of a category.
            present_output = _format_number(source.get_breakpoints()[1].item())
            return f"IF({cell}<1,{missing_output},{present_output})"
        value = NOTATION.format_sum(lower_curve_argument(source, cell))
        if source.knots is not None:
            x, y = source.get_breakpoints()
            rows = np.column_stack([x, y, np.append(np.diff(y) / np.diff(x), 0.0)]).tolist()
            xs, ys, slopes = self.add_table([f"{name}: from", "value", "slope"], rows)
            # The lower bound is read from the table, so that rounding cannot make LOOKUP fail.
            key = f"MAX({value},{xs.partition(':')[0]})"
            distance = f"({key}-LOOKUP({key},{xs}))"
            value = f"LOOKUP({key},{xs},{ys})+{distance}*LOOKUP({key},{xs},{slopes})"
        codes = map(_format_number, list_missing_codes(self._schema, feature))
        missing_tests = ",".join(f"{cell}={code}" for code in ['""', *codes])
        return f"IF(OR({missing_tests}),{missing_output},{value})"

    def _build_number(self, feature: Feature, cell: str) -> str:
        numeral = cell
        if feature.unit:
            [unit_range] = self.add_table([f"Unit of {feature.column}"], [[feature.unit]])
            numeral = f'SUBSTITUTE({cell},{unit_range.partition(":")[0]},"")'
        # With a space as the group separator, the wrong decimal mark gives an error, not a value.
        value = f'_xlfn.NUMBERVALUE({numeral},"{feature.decimal}"," ")'
        value = f'IFERROR({value},"")' if feature.boolean else value
        for digit in dict.fromkeys(BOOLEANS.values()):
            words = (word for word in BOOLEANS if BOOLEANS[word] == digit)
            word_tests = ",".join(f'LOWER(TRIM({cell}))="{word}"' for word in words)
            value = f"IF(OR({word_tests}),{digit},{value})"
        # A spreadsheet stores a duration in days.
        scale = 86400 if feature.duration else 1
        return f"IF(OR(ISNUMBER({cell}),ISLOGICAL({cell})),{cell}*{scale},{value})"

    def _build_category(self, feature: Feature, cell: str) -> str:
        # A missing cell maps to -1, because 0 would fall through to the variant spellings.
        exact_indices = map_exact_labels(self._schema, feature)
        exact_rows = [(label, index + 1 or -1) for label, index in exact_indices.items()]
        variant_rows = [(label, index + 1) for label, index in map_label_variants(feature).items()]
        text = f'IF(ISLOGICAL({cell}),IF({cell},"true","false"),TRIM({cell}))'
        normalized = f'IF(ISNUMBER({cell}),SUBSTITUTE({cell},",","."),LOWER({text}))'
        exact = self._build_lookup(f"Categories of {feature.column}", exact_rows, text)
        variant = self._build_lookup("Their other spellings", variant_rows, normalized)
        return f"IF({exact}<>0,{exact},{variant})"

    def _build_lookup(self, title: str, rows: list[tuple[str, int]], key: str) -> str:
        # MATCH would ignore case, and treat * and ? as wildcards.
        labels, indices = self.add_table([title, "index"], rows)
        return f"SUMPRODUCT(EXACT({labels},{key})*{indices})"


def _build_date(feature: Feature, cell: str) -> str:
    # Other text is an error, because its value would depend on the user's locale.
    is_iso = f'OR(MID(TRIM({cell}),5,1)="-",ISNUMBER(FIND(":",LEFT(TRIM({cell}),3))))'
    parsed = f'IF({is_iso},VALUE(SUBSTITUTE(TRIM({cell}),"T"," ")),#VALUE!)'
    template = _DATE_PART_TEMPLATES[feature.part or "days"]
    return template.format(f"IF(ISNUMBER({cell}),{cell},{parsed})")
