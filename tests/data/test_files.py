"""Variants of a file give the same dataset as the clean file, or an error that names the cause."""

import bz2
import csv
import gzip
import lzma
import os
import threading
import zipfile
from datetime import timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sonn_tune import InputError
from sonn_tune.data.readers import delimited, sources, workbook
from sonn_tune.data.readers.bundled import GENERATOR_NOISE, STORED_DATASETS
from sonn_tune.data.readers.options import ReadOptions
from tests.tables import assert_same_rows, build_mixed_frame, get_feature_names, prepare_from_source

PUBLIC_DATA_DIRECTORY = Path(__file__).parents[3] / "shared" / "data"
FRAME = build_mixed_frame()


def format_csv(**options):
    return FRAME.to_csv(index=False, lineterminator="\n", **options)


CLEAN_CSV = format_csv()
VARIANTS = {
    "clean": CLEAN_CSV,
    "semicolons and decimal commas": format_csv(sep=";", decimal=","),
    "quoted decimal commas": format_csv(decimal=","),
    "tabs": format_csv(sep="\t"),
    "vertical bars": format_csv(sep="|"),
    "all cells quoted": format_csv(quoting=csv.QUOTE_ALL),
    "spaces before quotes": format_csv(quoting=csv.QUOTE_ALL).replace(",", ", "),
    "BOM": CLEAN_CSV.encode("utf-8-sig"),
    "UTF-16": format_csv(sep="\t").encode("utf-16"),
    "UTF-16, big-endian": ("\ufeff" + CLEAN_CSV).encode("utf-16-be"),
    "Windows-1252": CLEAN_CSV.encode("cp1252"),
    "minus sign": CLEAN_CSV.replace(",-", ",−"),
    "CRLF": CLEAN_CSV.replace("\n", "\r\n"),
    "CR": CLEAN_CSV.replace("\n", "\r"),
    "title": "Prices, 2024\n\n" + CLEAN_CSV,
    "title that names the target": 'Target,y,,,,\n"Two\nlines",,,,,\n' + CLEAN_CSV,
    "units": CLEAN_CSV.replace("\n", "\nyyyy-mm-dd,[m],(€),-,,1/s\n", 1),
    "units as dashes": CLEAN_CSV.replace("\n", "\n-,-,-,-,-,-\n", 1),
    "fewer units than columns": CLEAN_CSV.replace("\n", "\n\n,m²,€\n", 1),
    "Campbell TOA5": '"TOA5","Site","CR1000","1234","Std.32","CPU:a.CR1","77","Daily"\n'
    + CLEAN_CSV.replace("\n", '\n"TS","RN","Deg C","","","%"\n"","","Avg","Smp","Smp","Avg"\n', 1),
    "LabVIEW": "LabVIEW Measurement\t\nSeparator\tTab\n***End_of_Header***\t\n\t\n"
    + "Y_Unit_Label\tV\tV\tV\tV\tV\t\n***End_of_Header***\t\t\t\t\t\t\n"
    + format_csv(sep="\t").replace("\n", "\tComment\n", 1),
    "aligned, with units": FRAME.to_string(index=False).replace(
        "\n", "\n- [m] [€] - - [deg C]\n", 1
    ),
    "shuffled index": FRAME.set_axis(np.arange(60) * 37 % 61 * 5).to_csv(),
    "concatenated index": FRAME.set_axis(np.arange(60) % 15).to_csv(),
    "index of names": FRAME.set_axis([f"car {i}" for i in range(60)]).to_csv(),
    "index saved twice": FRAME.reset_index(names="Unnamed: 0").to_csv(),
    "marginal notes": CLEAN_CSV.replace("\n", ",\n").replace(",\n2", ",check\n2", 2),
    "separator line": "sep=;\n" + format_csv(sep=";"),
    "empty rows": CLEAN_CSV.replace("\n", "\n\n  \n,,,,,\n,,\n"),
    "empty columns": CLEAN_CSV.replace("\n", ",,\n"),
    "trailing separator in the header": CLEAN_CSV.replace("\n", ",\n", 1),
    "trailing separator in the rows": CLEAN_CSV.replace("\n", ",\n").replace(",\n", "\n", 1),
    "spaces": CLEAN_CSV.replace(",", " , "),
    "target in uppercase": CLEAN_CSV.replace(",y\n", ",Y\n"),
    "saved index": FRAME.to_csv(),
    "totals": CLEAN_CSV + "Total,900,30000,,,4.5\n",
    "totals, then a footnote": CLEAN_CSV + "Total,900,30000,,,4.5\nMean,15,500,,,0.1\nDraft,,,,,\n",
    "footnotes": CLEAN_CSV + "\nSource: Smith, 2024\n* estimated,,,,,\nConfidential\n",
    "comments": "# columns: "
    + CLEAN_CSV.partition("\n")[0].replace(",", ", ")
    + "\n"
    + CLEAN_CSV.replace("\n", "\n# probe cleaned\n#paused\n# 2022-01-01,1,2,noir,True,3\n", 3),
    "single spaces": format_csv(sep=" ", na_rep="NA"),
    "aligned": FRAME.to_string(index=False),
    "aligned, with an index": FRAME.to_string(),
    "R": FRAME.set_axis(FRAME.index.map(str)).to_csv(
        sep=" ", na_rep="NA", index_label=False, quoting=csv.QUOTE_NONNUMERIC
    ),
    "header in a comment": "# " + format_csv(sep=" ", na_rep="nan"),
    "booleans in uppercase": CLEAN_CSV.replace("True", "TRUE").replace("False", "FALSE"),
    "yes and no": CLEAN_CSV.replace("True", "yes").replace("False", "No"),
    "ones and zeros": CLEAN_CSV.replace("True", "1").replace("False", "0"),
    **{f"missing as {code}": format_csv(na_rep=code) for code in ("?", "NA", "n/a", "NaN", "#N/A")},
    **{
        f"dates as {date_format}": format_csv(date_format=date_format)
        for date_format in (
            *("%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d.%m.%y", "%m/%d/%y", "%d-%m-%Y", "%Y/%m/%d"),
            *("%d %b %Y", "%B %d, %Y", "%d-%b-%y", "%a, %d %b %Y", "%Y-%m-%dT%H:%M:%SZ"),
            *("%m/%d/%Y %I:%M %p", "%d.%m.%Y %H:%M"),
        )
    },
}


def write_file(directory, content, name="table.csv"):
    path = directory / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def assert_matches_clean_dataset(actual):
    expected = prepare_from_source(FRAME)
    assert get_feature_names(actual) == get_feature_names(expected)
    assert [f.levels for f in actual.schema.features] == [
        f.levels for f in expected.schema.features
    ]
    assert_same_rows(actual.rows, expected.rows)
    assert_same_rows(actual.test, expected.test)


@pytest.mark.parametrize("variant", VARIANTS)
def test_text_variant_matches_clean_file(tmp_path, variant):
    assert_matches_clean_dataset(prepare_from_source(write_file(tmp_path, VARIANTS[variant])))


def test_archives_and_binary_formats_match_clean_file(tmp_path):
    FRAME.to_parquet(tmp_path / "t.parquet")
    FRAME.to_feather(tmp_path / "t.feather")
    FRAME.to_excel(tmp_path / "t.XLSX", index=False, startrow=2, startcol=1, engine="openpyxl")
    for suffix, codec in {"gz": gzip, "bz2": bz2, "xz": lzma}.items():
        write_file(tmp_path, codec.compress(VARIANTS["Windows-1252"]), f"t.csv.{suffix}")
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("data/t.csv", CLEAN_CSV)
        archive.writestr("__MACOSX/data/._t.csv", "")
    for path in tmp_path.iterdir():
        assert_matches_clean_dataset(prepare_from_source(path))


@pytest.mark.parametrize(
    "content",
    [CLEAN_CSV.encode(), lzma.compress(CLEAN_CSV.encode()), FRAME.to_parquet()],
    ids=["text", "xz", "parquet"],
)
def test_pipe_matches_clean_file(tmp_path, content):
    os.mkfifo(tmp_path / "pipe")
    threading.Thread(target=write_file, args=(tmp_path, content, "pipe"), daemon=True).start()
    assert_matches_clean_dataset(prepare_from_source(tmp_path / "pipe"))


@pytest.mark.filterwarnings("ignore:Feather V1:DeprecationWarning")
def test_feather_version_1_is_read(tmp_path):
    pyarrow.feather.write_feather(FRAME, tmp_path / "t.feather", version=1)
    assert_matches_clean_dataset(prepare_from_source(tmp_path / "t.feather"))


@pytest.mark.parametrize("name", ["t.arff", "t.arff.gz"])
def test_arff_matches_clean_file(tmp_path, name):
    content = (
        "% Prices\n\n@RELATION 'all prices'\n@attribute when date 'yyyy-MM-dd'\n"
        "@attribute 'size' integer\n@attribute price INTEGER\n@attribute café {noir, crème, thé}\n"
        "@attribute ok string\n@attribute y\treal\n@data\n% First batch\n"
    ) + format_csv(header=False, na_rep="?").replace("thé", "'thé'")
    content = content.replace("\n", "\r\n").encode()
    content = gzip.compress(content) if name.endswith(".gz") else content
    assert_matches_clean_dataset(prepare_from_source(write_file(tmp_path, content, name)))


def test_arff_nominal_digits_are_categories_and_sparse_rows_are_read(tmp_path):
    content = "@relation r\n@attribute a real\n@attribute b {0,1,2}\n@attribute y real\n@data\n"
    path = write_file(tmp_path, content + "{0 3,1 2,2 1.5}\n{2 2.5}\n" * 6, "t.arff")
    dataset = prepare_from_source(path, test=0)
    assert dataset.schema.features[1].levels == ("2", "0")
    assert dataset.rows.x[:2, 0].tolist() == [3, 0]


def test_unit_rows_are_noted_and_later_rows_keep_their_numbers(tmp_path):
    content = "a,y\nkg,m/s\nAvg,Smp\n" + "1,2.5\n2,3.5\n" * 6
    assert prepare_from_source(write_file(tmp_path, content), test=0).notes[:2] == (
        "Skipped row 2 of table.csv: it holds units ('kg', 'm/s').",
        "Skipped row 3 of table.csv: it holds units ('Avg', 'Smp').",
    )
    with pytest.raises(InputError, match="row 16, column 'a'"):
        prepare_from_source(write_file(tmp_path, content + "oops,1\n"))


def test_unit_row_in_a_workbook_is_skipped(tmp_path):
    units = pd.DataFrame([["", "[m]", "(€)", "-", "-", "kg"]], columns=FRAME.columns)
    pd.concat([units, FRAME]).to_excel(tmp_path / "t.xlsx", index=False)
    dataset = prepare_from_source(tmp_path / "t.xlsx")
    assert_matches_clean_dataset(dataset)
    assert dataset.notes[0].startswith("Skipped row 2 of t.xlsx: it holds units")


@pytest.mark.parametrize(
    "first_row",
    ["NA,NA,NA", "new,-,?", "S1,ND,ND", "x,ND,", "red,oops,oops", "x,oops,1", "x,<0.5,ND", "-,-,-"],
)
def test_first_data_row_is_not_taken_for_units(tmp_path, first_row):
    path = write_file(tmp_path, f"c,a,y\n{first_row}\n" + "red,1,2\nS20,3,4\n" * 3 + "red,ND,-\n")
    table = sources.read_table(str(path), ["y"], ReadOptions())
    assert (len(table), table.notes) == (8, ())


@pytest.mark.parametrize(
    ("header", "expected_names"),
    [
        ("Table 7\n;;y", ["1", "2"]),
        ("Table 7;;\n;;y", ["1", "2"]),
        (";b;y", ["1", "b"]),
        ("a;;y", ["a", "2"]),
        (";1;y", ["column 1", "1"]),
        ("Unnamed: 0;Unnamed: 1;y", ["Unnamed: 0", "Unnamed: 1"]),
    ],
)
def test_unnamed_columns_with_data_are_numbered(tmp_path, header, expected_names):
    rows = "".join(f"{i * 0.37:.2f};{i * i};{i % 7}.5\n" for i in range(20))
    dataset = prepare_from_source(write_file(tmp_path, f"{header}\n{rows}"), test=0)
    assert get_feature_names(dataset) == expected_names
    assert dataset.rows.x[3].tolist() == [1.11, 9]
    assert "has no name" in dataset.notes[0]


@pytest.mark.parametrize("delimiter", " ,")
def test_numpy_savetxt_output_is_read(tmp_path, delimiter):
    values = np.random.default_rng(0).normal(size=(12, 3))
    np.savetxt(tmp_path / "t.txt", values, delimiter=delimiter, header=delimiter.join("aby"))
    dataset = prepare_from_source(tmp_path / "t.txt", test=0)
    assert (get_feature_names(dataset), dataset.rows.x.tolist()) == (
        ["a", "b"],
        values[:, :2].tolist(),
    )


def test_number_sign_may_begin_names_and_cells(tmp_path):
    dataset = prepare_from_source(
        write_file(tmp_path, "# rooms,y\n" + "1,2.5\n2,3.5\n" * 6), test=0
    )
    assert get_feature_names(dataset) == ["# rooms"]
    dataset = prepare_from_source(
        write_file(tmp_path, "flat,y\n" + "#1,2.5\n# 2,3.5\n# 3,4\n" * 4), test=0
    )
    assert dataset.schema.features[0].levels == ("#1", "# 2", "# 3")


def test_row_numbers_count_comment_lines(tmp_path):
    with pytest.raises(InputError, match="row 16, column 'a'"):
        prepare_from_source(
            write_file(tmp_path, "a,y\n# one\n# two\n" + "1,2.5\n2,3.5\n" * 6 + "oops,1\n")
        )


@pytest.mark.parametrize("first_row_value", [4, 7])
def test_headerless_table_requires_header_false(tmp_path, first_row_value):
    path = write_file(
        tmp_path, f"0.5,0.9,{first_row_value},42.5\n" + "0.1,0.2,5,41.5\n0.3,0.4,4,40.5\n" * 6
    )
    with pytest.raises(InputError, match=r"no header.*data\.header"):
        prepare_from_source(path, target=4)
    dataset = prepare_from_source(path, target=4, header=False, test=0)
    assert (get_feature_names(dataset), len(dataset.rows), dataset.rows.y[0]) == (
        ["1", "2", "3"],
        13,
        42.5,
    )


def test_monotonic_integers_are_column_names(tmp_path):
    path = write_file(tmp_path, "2022,2023,2024\n" + "1,2,3.5\n2,1,4.5\n" * 6)
    assert get_feature_names(prepare_from_source(path, target=2024, test=0)) == ["2022", "2023"]


def test_typed_columns_ignore_decimal_comma_of_other_columns(tmp_path):
    columns = {"a": [Decimal("7.543"), Decimal("1.250")] * 6, "y": ["1,5", "2,25"] * 6}
    labels = pa.array(["u", "v"] * 6, pa.string_view())
    pyarrow.parquet.write_table(pa.table(columns | {"kind": labels}), tmp_path / "t.parquet")
    pd.DataFrame(columns | {"a": [7.543, 1.125] * 6, "kind": labels.to_pylist()}).to_excel(
        tmp_path / "t.xlsx", index=False
    )
    for path in tmp_path.iterdir():
        rows = prepare_from_source(path, test=0, task="regression").rows
        assert (rows.x[0].tolist(), rows.y[0]) == ([7.543, 0], 1.5)


def test_visible_sheet_is_preferred_and_durations_are_seconds(tmp_path):
    document = openpyxl.Workbook()
    for sheet, step in ((document.active, 1), (document.create_sheet(), 5)):
        for row in [["span", "y"], *([timedelta(hours=step * i), i / 2] for i in range(12))]:
            sheet.append(row)
    document.active = 1
    document.worksheets[0].sheet_state = "hidden"
    document.save(tmp_path / "t.xlsx")
    assert prepare_from_source(tmp_path / "t.xlsx", test=0).rows.x[:, 0].tolist() == [
        18_000 * i for i in range(12)
    ]


def test_sheet_is_selected_by_name_or_by_target(tmp_path):
    path = tmp_path / "t.xlsx"
    with pd.ExcelWriter(path) as document:
        pd.DataFrame({"Read me": ["Prices"]}).to_excel(document, sheet_name="About", index=False)
        FRAME.to_excel(document, sheet_name="All", index=False)
        FRAME[:20].to_excel(document, sheet_name="Few", index=False)
    assert_matches_clean_dataset(prepare_from_source(path))
    assert "sheet 'All'" in prepare_from_source(path).notes[0]
    assert [len(prepare_from_source(path, sheet=sheet, test=0).rows) for sheet in ("few", 3)] == [
        20,
        20,
    ]
    with pytest.raises(InputError, match=r"no sheet 'Other'.*'About', 'All', 'Few'"):
        prepare_from_source(path, sheet="Other")


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_encoding_is_detected_from_late_non_ascii_text(tmp_path, encoding):
    content = "a,y\n" + "plain,1.5\nother,2.5\n" * 70_000 + "é€,3.5\n" * 2
    dataset = prepare_from_source(write_file(tmp_path, content.encode(encoding)), test=0)
    assert dataset.schema.features[0].levels == ("plain", "other", "é€")


@pytest.mark.parametrize(
    ("encoding", "name", "target"),
    [
        ("cp1252", "µg/m³", "y"),
        ("cp1252", "£", "año"),
        ("cp1251", "площадь", "цена"),
        ("cp1250", "wiek", "wielkość"),
        ("gbk", "面积", "价格"),
        ("gbk", "a", "价格"),
        ("cp949", "면적", "가격"),
        ("cp932", "面積", "価格"),
        ("utf-8", "°", "цена"),
    ],
)
def test_code_page_is_detected_from_target_name(tmp_path, encoding, name, target):
    path = write_file(tmp_path, (f"{name},{target}\n" + "1,1.5\n2,2.5\n" * 6).encode(encoding))
    assert get_feature_names(prepare_from_source(path, target=target, test=0)) == [name]


def test_explicit_encoding_is_used(tmp_path):
    path = write_file(tmp_path, ("a,y\n" + "да,1.5\nнет,2.5\n" * 9).encode("cp1251"))
    assert prepare_from_source(path, encoding="cp1251", test=0).schema.features[0].levels == (
        "да",
        "нет",
    )


def test_ambiguous_decimal_mark_is_rejected(tmp_path):
    path = write_file(tmp_path, "a;y\n" + "1,234;1\n5,678;20\n987;300\n" * 4)
    with pytest.raises(InputError, match=r"row 2, column 'a': '1,234' is ambiguous.*data\.decimal"):
        prepare_from_source(path)
    assert prepare_from_source(path, decimal=",", test=0).rows.x[0, 0] == 1.234
    assert prepare_from_source(path, decimal=".", test=0).rows.x[0, 0] == 1234


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("a;y\n" + "1,234;1,5\n5,678;2\n" * 6, 1.234),
        ("a;y\n" + "1.234;1,5\n987;2\n" * 6, 1234),
        ("a,y\n" + '"1,234",1\n987,2\n' * 6, 1234),
        ("a;y\n" + "1.234;1\n5.678;2\n" * 6, 1.234),
    ],
)
def test_decimal_mark_is_inferred_from_other_columns_or_separator(tmp_path, content, expected):
    assert prepare_from_source(write_file(tmp_path, content), test=0).rows.x[0, 0] == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "", "is empty"),
        ("t.csv", "a,y\n", "no rows"),
        ("t.csv", "a,y", "no rows"),
        ("t.csv", "a,y\n1,2\n3,4\n", "too few rows"),
        ("t.csv", CLEAN_CSV.replace(",y\n", ",yy\n"), "no column 'y'.*Did you mean 'yy'"),
        ("t.csv", CLEAN_CSV.replace("size", "price"), "duplicate.*'price'"),
        ("t.csv", CLEAN_CSV + "2024-01-01,3\n", "row 62.* has 2 cells"),
        ("t.csv", CLEAN_CSV.replace("\n", "\nsecond batch\n", 1), "row 2.* has 1 cells"),
        ("t.csv", "a,b,c,y\n" + "u,v,w,yes\nv,w,u,no\n" * 9 + "u,v,w", "row 20.* has 3 cells"),
        ("t.csv.xz", lzma.compress(CLEAN_CSV.encode())[:200], "damaged"),
        ("t.csv", "y,a\n" + "1,b\n2,c\n" * 9 + '3,"b\n4,c\n5,c\n', "row 20.*never closed"),
        ("t.csv", "a,y\n" + "1,2\n" * 20 + "1," + "9" * 3 * delimited.BLOCK_BYTES, "longer than"),
        ("t.csv", "y" + ",a" * 5_000, "5,001 columns"),
        ("t.csv", bytes(range(256)) * 9, "not text"),
        ("t.csv.gz", gzip.compress(CLEAN_CSV.encode())[:200], "damaged"),
        ("t.feather", CLEAN_CSV, "damaged"),
        ("t.arff", "@relation r\n@attribute y real\n@data\n1\n1,2\n", "not valid ARFF.*line 5"),
        ("t.xlsx", CLEAN_CSV, "damaged"),
        ("t.parquet", CLEAN_CSV, "damaged"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_invalid_file_error_names_the_file(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message) as exception_info:
        prepare_from_source(write_file(tmp_path, content, name))
    assert name in str(exception_info.value)


def test_missing_file_and_directory_are_rejected(tmp_path):
    for name in ("none.csv", "none.xlsx", "none.parquet"):
        with pytest.raises(InputError, match=f"Cannot read .*{name}"):
            prepare_from_source(tmp_path / name)
    with pytest.raises(InputError, match="not a file"):
        prepare_from_source(tmp_path)


def test_oversized_tables_are_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "MAX_CELL_COUNT", 100)
    with pytest.raises(InputError, match="limit of 100 cells"):
        prepare_from_source(write_file(tmp_path, CLEAN_CSV))
    monkeypatch.setattr(workbook, "MAX_UNPACKED_BYTES", 1000)
    with zipfile.ZipFile(tmp_path / "t.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", "0" * 2000)
    with pytest.raises(InputError, match="unpacks to over"):
        prepare_from_source(tmp_path / "t.xlsx")


def test_oversized_sheet_is_rejected_before_allocation(tmp_path):
    document = openpyxl.Workbook()
    document.active.append(["a", "y"])
    document.active["XFD50000"] = 1
    document.save(tmp_path / "t.xlsx")
    with pytest.raises(InputError, match="XFD50000"):
        prepare_from_source(tmp_path / "t.xlsx")


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(st.tuples(st.integers(0, len(CLEAN_CSV)), st.binary(max_size=3)), max_size=6))
def test_corrupted_file_is_read_or_raises_input_error(tmp_path_factory, edits):
    content = bytearray(CLEAN_CSV.encode())
    for offset, replacement in edits:
        content[offset : offset + 2] = replacement
    try:
        dataset = prepare_from_source(write_file(tmp_path_factory.getbasetemp(), bytes(content)))
    except InputError as error:
        assert "table.csv" in str(error)
    else:
        assert np.isfinite(dataset.rows.y).all()


@pytest.mark.parametrize("name", [*STORED_DATASETS, *GENERATOR_NOISE])
def test_bundled_table_is_deterministic(name):
    first_dataset, second_dataset = (
        prepare_from_source(f"sklearn:{name}", target="target") for _ in range(2)
    )
    assert_same_rows(first_dataset.rows, second_dataset.rows)
    assert (first_dataset.schema.task == "regression") == name.startswith(("friedman", "diabetes"))


def test_unknown_bundled_table_error_lists_choices():
    with pytest.raises(InputError, match="sklearn:friedman1"):
        prepare_from_source("sklearn:friedman")


@pytest.mark.skipif(not PUBLIC_DATA_DIRECTORY.is_dir(), reason="needs the public tables")
def test_public_tables_match_their_manifest():
    for entry in pd.read_csv(
        PUBLIC_DATA_DIRECTORY / "MANIFEST.csv", keep_default_na=False
    ).itertuples():
        dropped_names = entry.columns_to_drop.split()
        dataset = prepare_from_source(
            PUBLIC_DATA_DIRECTORY / entry.file, target=entry.target, drop=dropped_names, test=0
        )
        assert dataset.schema.task == entry.task, entry.file
        assert len(dataset.rows) == entry.rows, entry.file
        assert len({f.column for f in dataset.schema.features}) == entry.features, entry.file
        assert not any("leak" in note for note in dataset.notes), entry.file
