import os
import subprocess
import sys
from contextlib import suppress

import pytest

from tests.forked_commands import run_command
from tests.toy import REPOSITORY_ROOT, write_table


def test_help_lists_commands_without_importing_dependencies():
    command = [sys.executable, "-X", "importtime", "-m", "sonn_tune", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, timeout=120)
    for expected_text in ("--target", "predict", "export", "status", "report", "dashboard"):
        assert expected_text in process.stdout
    imported_modules = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "typer" in imported_modules
    assert not imported_modules & {"numpy", "pandas", "torch", "optuna", "pydantic", "sqlalchemy"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["gone.yaml"], "gone.yaml: Cannot read the file"),
        (["t.csv"], "--target COLUMN"),
        (["t.csv", "--target", "y", "timout=5"], "Did you mean timeout?"),
        (["t.csv", "--target", "y", "5"], "should be KEY=VALUE"),
        (["--target", "z", "t.csv", "workers=1"], "z"),
        (["t.csv", "--target", "a", "--target=y"], "--target is given 2 times"),
        (["t.csv", "--target", "a", "data.target=y"], "a study has one target"),
        (["export", "m.json", "-o", "a.py", "--output", "b.py"], "--output is given 2 times"),
        (["predcit", "m.json", "t.csv"], "Unknown command 'predcit'"),
        (["stauts"], "Did you mean status?"),
        (["status", "."], "no study.yaml"),
        (["status", "t.csv", "--target", "y"], "Run the study first"),
    ],
)
def test_invalid_input_exits_2_with_message_and_writes_no_files(tmp_path, arguments, message):
    write_table(tmp_path / "t.csv")
    process = run_command(*arguments, cwd=tmp_path)
    assert (process.returncode, process.stdout) == (2, "")
    assert message in process.stderr
    assert "Traceback" not in process.stderr
    assert not (tmp_path / "runs").exists()


def test_existing_directory_is_not_reported_as_unknown_command(tmp_path):
    (tmp_path / "results").mkdir()
    assert "no study.yaml" in run_command("results", cwd=tmp_path).stderr


def test_piped_progress_has_no_escape_codes_and_matches_status(toy):
    output = toy.wait_for_command(toy.set_keys(n_trials=12, train__steps=40).start_command())
    pruned_count, best_value = toy.count_states()["PRUNED"], toy.store.study.best_value
    assert "\x1b" not in output
    assert f"12/12 trials, {pruned_count} pruned | best validation RMSE {best_value:.4g}" in output
    assert "linear baseline" in output
    mean_seconds = (
        sum(trial.duration.total_seconds() for trial in toy.get_trials("PRUNED")) / pruned_count
    )
    assert float(output.split("A pruned trial took ")[1].split()[0]) == pytest.approx(
        mean_seconds, abs=0.02
    )
    status = run_command("status", toy.output_directory.rename(toy.directory / "moved")).stdout
    assert f"12 of 12 done ({12 - pruned_count} complete, {pruned_count} pruned)" in status
    assert "Workers: none" in status


def test_repeated_trial_failures_exit_1(toy):
    command = toy.start_command("train.seed=13")
    assert "8 consecutive trials failed" in command.communicate(timeout=120)[0]
    assert command.returncode == 1


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_terminal_progress_redraws_one_line(toy):
    import pty

    primary_fd, secondary_fd = pty.openpty()
    command = [sys.executable, "-m", "tests.sleeping", toy.study_file, "train.steps=40"]
    env = os.environ | {"TERM": "xterm", "PYTHONPATH": str(REPOSITORY_ROOT)}
    output = b""
    with subprocess.Popen(command, stdout=secondary_fd, stderr=secondary_fd, env=env) as process:
        os.close(secondary_fd)
        with os.fdopen(primary_fd, "rb", buffering=0) as terminal, suppress(OSError):
            while chunk := terminal.read(4096):
                output += chunk
    assert process.returncode == 0
    assert b"\x1b[2K" in output
    assert b"/6 trials" in output


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")  # noqa: PTH110
def test_stdout_on_full_disk_reports_cause():
    model_path = REPOSITORY_ROOT / "tests" / "released" / "v1" / "binary" / "out" / "model.json"
    command = [sys.executable, "-m", "sonn_tune", "export", model_path]
    with open("/dev/full", "w") as full_device:  # noqa: PTH123
        process = subprocess.run(command, stdout=full_device, stderr=subprocess.PIPE, text=True)
    assert process.returncode == 2
    assert process.stderr.endswith("No space left on device. Free some space.\n")
    assert process.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("study", "arguments", "expected"),
    [
        ("n_trials: 9", [], "workers=4 timeout=7000"),
        ("n_trials: 9", ["timeout=5"], "workers=4 timeout=7000 timeout=5"),
        ("timeout: 9", [], "workers=4"),
    ],
)
def test_slurm_script_preserves_user_timeout(tmp_path, study, arguments, expected):
    (tmp_path / "s.yaml").write_text(study)
    (tmp_path / "sonn-tune").write_text('#!/bin/sh\necho "$@"')
    (tmp_path / "sonn-tune").chmod(0o755)
    env = {"PATH": f"{tmp_path}:{os.defpath}", "SLURM_CPUS_PER_TASK": "4", "SONN_TUNE_STORAGE": "x"}
    command = ["bash", REPOSITORY_ROOT / "studies" / "slurm_array.sh", "s.yaml", *arguments]
    output = subprocess.check_output(command, cwd=tmp_path, env=env, text=True)
    assert output == f"s.yaml {expected}\n"
