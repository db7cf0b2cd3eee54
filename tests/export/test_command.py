import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from sonn_tune.cli.export import export
from sonn_tune.errors import InputError
from sonn_tune.model.file import dumps
from tests.export.cases import execute_source, get_case


@pytest.fixture
def model_path(tmp_path):
    path = tmp_path / "model.json"
    path.write_text(dumps(get_case("regression-special-names").model), encoding="utf-8")
    return path


def test_format_defaults_to_the_output_suffix(model_path, tmp_path):
    case = get_case("regression-special-names")
    export(model_path, None, tmp_path / "m.xlsx")
    assert zipfile.is_zipfile(tmp_path / "m.xlsx")
    export(model_path, "python", tmp_path / "m.txt")
    case.assert_outputs(
        list(map(execute_source((tmp_path / "m.txt").read_bytes())["predict"], case.rows))
    )


def test_export_prints_text_without_an_output_path(model_path, capfd):
    export(model_path)
    assert "h1 = tanh(" in capfd.readouterr().out


def test_export_rejects_an_unknown_suffix(model_path, tmp_path):
    with pytest.raises(InputError, match=r"m\.java.*\.py.*--format"):
        export(model_path, None, tmp_path / "m.java")
    assert not (tmp_path / "m.java").exists()


def test_export_rejects_sql_options_for_other_formats(model_path):
    with pytest.raises(InputError, match="--table is for SQL"):
        export(model_path, "c", table="mixes")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="there is no /dev/full")
def test_export_reports_full_disk_and_closed_pipe(model_path):
    reader, writer = os.pipe()
    os.close(reader)
    for stream, message in {
        os.open("/dev/full", os.O_WRONLY): b"No space",
        writer: b"pipe",
    }.items():
        command = [sys.executable, "-m", "sonn_tune", "export", model_path]
        result = subprocess.run(command, stdout=stream, stderr=subprocess.PIPE)
        os.close(stream)
        assert (result.returncode, len(result.stderr.splitlines())) == (2, 1)
        assert message in result.stderr


def test_export_rejects_invalid_outputs_and_preserves_the_model(model_path, tmp_path):
    original_content = model_path.read_bytes()
    messages = {
        model_path: "overwrite",
        tmp_path: "not a file",
        tmp_path / "no" / "m": "Cannot write",
    }
    for output, message in (messages | {None: "Name a file"}).items():
        with pytest.raises(InputError, match=message):
            export(model_path, "xlsx", output)
    assert model_path.read_bytes() == original_content
