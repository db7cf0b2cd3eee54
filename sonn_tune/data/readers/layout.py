"""Detect the separator, the header and the comments of a text file from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from sonn_tune.data.readers.header import COMMENT_PATTERN, Header, Row, find_header
from sonn_tune.data.readers.options import ReadOptions
from sonn_tune.data.readers.units import find_unit_rows

# The separator that stands for any run of spaces and tabs.
WHITESPACE = " "

_SEPARATORS = ";\t,|"
_WHITESPACE_SEPARATED_CELL = re.compile(r'"(?:[^"\r\n]|"")*"|[^ \t\r\n]+')


@dataclass(frozen=True)
class Layout:
    """The structure of a delimited file.

    `skipped_line_count` lines precede the data. `has_comments` says whether # starts a comment.
    `unit_rows` are the line number and the cells of each row of units below the header.
    """

    separator: str
    header: Header
    skipped_line_count: int
    has_comments: bool
    unit_rows: Sequence[tuple[int, Row]]

    @property
    def delimiter(self) -> str:
        """The character between cells, after `convert_to_tabs` if the separator is whitespace."""
        return self.separator.replace(WHITESPACE, "\t")


def detect_layout(
    lines: list[str], expected_names: Collection[str], options: ReadOptions
) -> Layout:
    """Choose the separator that yields the most `expected_names`, and then the most columns."""
    layouts = (_parse_layout(lines, s, expected_names, options) for s in _SEPARATORS)
    best_layout = max(layouts, key=lambda layout: layout.header.score)
    match_count, column_count = best_layout.header.score
    if match_count and column_count > 1:
        return best_layout
    whitespace_layout = _parse_layout(lines, WHITESPACE, expected_names, options)
    is_better = whitespace_layout.header.match_count > match_count or (
        column_count <= 1 and whitespace_layout.header.score > best_layout.header.score
    )
    return whitespace_layout if is_better else best_layout


def convert_to_tabs(line: str) -> str:
    """Replace each run of spaces between the cells of `line` with one tab."""
    return "\t".join(_WHITESPACE_SEPARATED_CELL.findall(line)) + "\n"


def _parse_layout(
    lines: list[str], separator: str, expected_names: Collection[str], options: ReadOptions
) -> Layout:
    rows, line_offsets = _split_rows(lines, separator)
    header = find_header(rows, expected_names, options.header)
    body_start = header.row_index + 1
    unit_indices = find_unit_rows(rows[body_start:], len(header.names), options)
    unit_rows = [(line_offsets[body_start + i] + 1, rows[body_start + i]) for i in unit_indices]
    body_start += max(unit_indices, default=-1) + 1
    skipped_line_count = line_offsets[min(body_start, len(rows))]
    body_rows = [row for row in rows[body_start:] if "".join(row).strip()]
    uncommented_rows = [row for row in body_rows if not re.match(COMMENT_PATTERN, row[0])]
    has_comments = 2 * len(uncommented_rows) >= len(body_rows)
    if data_rows := uncommented_rows if has_comments else body_rows:
        width = Counter(map(len, data_rows)).most_common(1)[0][0]
        is_quoted = lines[min(skipped_line_count, len(lines) - 1)].startswith('"')
        names = _align_names(header.names, data_rows, width, separator, is_quoted)
        header = replace(header, names=names)
        # Free text contains spaces too, but not equally many in every row.
        if separator == WHITESPACE and len(names) != width:
            header = Header(0, [], -1)
    return Layout(separator, header, skipped_line_count, has_comments, unit_rows)


def _split_rows(lines: list[str], separator: str) -> tuple[list[list[str]], list[int]]:
    """Return the rows in `lines`, and the number of lines before each row and after the last."""
    is_whitespace = separator == WHITESPACE
    reader = csv.reader(
        map(convert_to_tabs, lines) if is_whitespace else lines,
        delimiter="\t" if is_whitespace else separator,
        skipinitialspace=True,
    )
    rows, line_offsets = [], [0]
    try:
        for row in reader:
            rows.append(row)
            line_offsets.append(reader.line_num)
    except csv.Error:
        pass  # A cell exceeds the csv module's size limit, so only the rows above it are used.
    return rows, line_offsets


def _align_names(
    names: list[str], rows: list[list[str]], width: int, separator: str, is_quoted: bool
) -> list[str]:
    """Return `width` names if a known convention explains the difference, else `names`."""
    first_cells = [row[0] for row in rows]
    # NumPy writes its header as a comment. A column named `# rooms` contains integers instead.
    starts_with_decimal = re.fullmatch(r"-?\d+\.\d\S*", first_cells[0])
    if names[:1] == ["#"] and len(names) > width:
        names = names[1:]
    elif names and re.fullmatch(r"# ?\S+", names[0]) and starts_with_decimal:
        names = [names[0].lstrip("# "), *names[1:]]
    # LabVIEW names a last column that rows without a comment omit.
    if names[width:] == ["Comment"]:
        names = names[:width]
    # Only the header, or only the rows, may have trailing separators.
    if not "".join(names[width:] + [cell for row in rows for cell in row[len(names) :]]).strip():
        return (names + [""] * width)[:width]
    # R writes no header cell for its row names.
    has_row_names = is_quoted or (separator in "\t " and all(map(str.isdigit, first_cells)))
    if len(names) == width - 1 and has_row_names and len(set(first_cells)) == len(first_cells):
        return ["", *names]
    return names
