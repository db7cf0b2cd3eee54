"""Decode a text file and pass it to the reader of its format."""

import io
from collections.abc import Collection, Iterator
from pathlib import Path

import chardet

from sonn_tune.data.readers.arff_file import is_arff, read_arff
from sonn_tune.data.readers.containers import open_decompressed
from sonn_tune.data.readers.delimited import BLOCK_BYTES, read_delimited_chunks
from sonn_tune.data.readers.options import ReadOptions
from sonn_tune.data.table import Table, normalize_name
from sonn_tune.errors import InputError

_UNICODE_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16")
_CODE_PAGES = [f"cp{n}" for n in (1252, 1251, 1250, *range(1253, 1258), 874, 932, 936, 949)]


def read_text_chunks(
    path: Path, source: str, expected_names: Collection[str], options: ReadOptions
) -> Iterator[Table]:
    """Read the ARFF or delimited file at `path`. Messages refer to it as `source`."""
    encoding = options.encoding or _detect_encoding(path, expected_names)
    with io.TextIOWrapper(open_decompressed(path), encoding, newline="") as stream:
        head = stream.read(BLOCK_BYTES).lstrip("\ufeff")
        if not head.strip():
            raise InputError(f"{source} is empty. Save the table again, with a header and rows.")
        if is_arff(head):
            yield read_arff(head + stream.read(), source)
            return
    yield from read_delimited_chunks(path, source, encoding, head, expected_names, options)


def _detect_encoding(path: Path, expected_names: Collection[str]) -> str:
    """Choose between Unicode and the code page under which the file contains `expected_names`.

    A numeric table has too few non-ASCII bytes for chardet to choose among code pages: it takes
    `café` in Windows-1252 for Thai, and `价格` in GBK for Big5.
    """
    with io.BufferedReader(open_decompressed(path)) as stream:
        blocks = iter(lambda: stream.read(1 << 16) + stream.readline(BLOCK_BYTES), b"")
        sample = next((block for block in blocks if not block.isascii()), b"")
    keys = [normalize_name(name) for name in expected_names if not name.isascii()]

    def count_matches(code_page: str) -> int:
        return sum(map(normalize_name(sample.decode(code_page, "replace")).__contains__, keys))

    candidates = [*_UNICODE_ENCODINGS, max(_CODE_PAGES, key=count_matches)]
    return chardet.detect(sample, include_encodings=candidates)["encoding"] or "utf-8"
