import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from sonn_tune import InputError
from sonn_tune.config import yaml_text
from sonn_tune.config.keys import iterate_fields
from sonn_tune.config.load import parse_trainer_config
from sonn_tune.config.study import StudyConfig
from sonn_tune.config.study_file import load_study, parse_overrides

DATA_SECTION = "data: {path: table.csv, target: y}\n"
ROOT = Path(__file__).parents[2]


@pytest.fixture
def load_text(tmp_path):
    """A function that writes a study file, then loads and validates it."""

    def write_and_load(text, *overrides):
        path = tmp_path / "studies" / "example.yaml"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        study = load_study(path, parse_overrides(overrides))
        study.validate_search_space()
        return study

    return write_and_load


def test_minimal_study_uses_default_name_timeout_and_output(load_text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    study = load_text(DATA_SECTION + "model:\ntrain:\nstorage: null\n")
    assert (study.config.name, study.config.effective_timeout) == ("example", 60)
    assert study.output_directory == tmp_path / "runs" / "example"
    assert load_text(DATA_SECTION, "n_trials=5").config.effective_timeout is None
    assert load_text(DATA_SECTION, "name=../a/b").output_directory.parent == tmp_path / "runs"


def test_paths_resolve_against_study_file_or_working_directory(load_text, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = DATA_SECTION + "output: out\nstorage: sqlite:///a.db\n"
    config = load_text(text, "data.test=later.csv").config
    assert Path(config.data.path) == tmp_path / "studies" / "table.csv"
    assert Path(config.output) == tmp_path / "studies" / "out"
    assert config.storage == f"sqlite:///{tmp_path / 'studies' / 'a.db'}"
    assert Path(config.data.test) == tmp_path / "later.csv"


def test_table_path_with_target_loads_as_study():
    assert load_study("a/prices.csv.gz", {"data.target": "y"}).config.name == "prices"
    config = load_study("sklearn:iris", {"data.target": "y"}).config
    assert (config.name, config.data.path) == ("iris", "sklearn:iris")
    with pytest.raises(InputError, match="--target COLUMN"):
        load_study("prices.csv")


def test_text_keys_stay_strings_and_shorthands_are_expanded(load_text):
    text = "name: 1.50\ndata: {path: t.csv, target: 007, drop: [no, true, 2024-01-01], test: 25%}\n"
    overrides = ["train.ridge_alpha=1e-4", "pruner=none", "model.ref_functions=cubic+rbf"]
    config = load_text(text + "train.steps: 7\n", *overrides, "data.group=a: #b").config
    assert (config.name, config.data.target, config.data.group) == ("1.50", "007", "a: #b")
    assert (config.data.drop, config.data.test) == (("no", "true", "2024-01-01"), 0.25)
    assert (config.train.ridge_alpha, config.train.steps, config.pruner.name) == (1e-4, 7, "none")
    assert [family.name for family in config.model.ref_functions] == ["cubic", "rbf"]


def test_dotted_key_survives_later_section(load_text):
    train = load_text(DATA_SECTION + "train.steps: 7\ntrain: {seed: 3}\n").config.train
    assert (train.steps, train.seed) == (7, 3)


def test_override_of_pruner_option_keeps_pruner_name(load_text):
    pruner = load_text(DATA_SECTION + "pruner: median\n", "pruner.resource=rows").config.pruner
    assert (pruner.name, pruner.resource) == ("median", "rows")
    assert load_text(DATA_SECTION, "pruner.resource=rows", "pruner=median").config.pruner == pruner


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_study_file_accepts_bom_utf16_and_crlf(load_text, encoding):
    text = "---\r\n# Größe\r\ndata:  \r\n  path: t.csv\r\n  target: Größe €\r\n"
    assert load_text(text.encode(encoding)).config.data.target == "Größe €"


def test_study_file_rejects_legacy_code_page(load_text):
    text = "name: цена\ndata: {path: t.csv, target: y}\n"
    assert load_text(text.encode()).config.name == "цена"
    with pytest.raises(InputError, match="not UTF-8"):
        load_text(text.encode("cp1251"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            DATA_SECTION + "n_trails: 5",
            "example.yaml: n_trails is not a known key. Did you mean n_trials?",
        ),
        (DATA_SECTION + "max_parameters: 40", "Did you mean model.max_parameters?"),
        (DATA_SECTION + "train: {lr: 1}", "Did you mean train.optimizer.optimizer_params.lr?"),
        (DATA_SECTION + "pruner: {name: medain}", "Did you mean median?"),
        (DATA_SECTION + "timeout: soon", "timeout is 'soon', but should be a valid number"),
        (DATA_SECTION + "timeout: .nan", "timeout is nan"),
        (DATA_SECTION + "n_trials: true", "n_trials is True"),
        (DATA_SECTION + "workers: 0", "workers is 0, but should be 'auto', or should be greater"),
        (DATA_SECTION + "search_space: stoping", "Did you mean stopping?"),
        (DATA_SECTION + "search_space: gone.yaml", "gone.yaml: Cannot read"),
        (DATA_SECTION + "search_space: stopping\npruner: {resource: steps}", "leaves no steps"),
        (DATA_SECTION + "sampler: grid", "Give ranges a step"),
        (
            DATA_SECTION + "model: {ref_functions: [{chebyshev: {degree: 99}}]}",
            "chebyshev.degree is 99",
        ),
        (DATA_SECTION + "seed: 1\nseed: 2", 'line 3: found duplicate key "seed"'),
        (DATA_SECTION + "train:\n\tsteps: 3", "spaces in place of tabs"),
        (DATA_SECTION + "seed: !!python/object/apply:os.getpid []", "not valid on line 2"),
        ("data: {path: t.csv}", "data.target is required"),
        ("data: {target: y}", "data.path is required"),
        ("", "needs at least data.path and data.target"),
        (DATA_SECTION + "#" * yaml_text.MAX_BYTE_COUNT, "over 256 KB"),
        (DATA_SECTION + "a: &a [*a]", "expands past the limit"),
        (DATA_SECTION + "a: " + "[" * 5000, "not valid"),
        (
            "a0: &a0 [1]\n"
            + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i}, ' * 9}]\n" for i in range(9)),
            "expands past the limit",
        ),
    ],
    ids=lambda value: value[-30:],
)
def test_invalid_study_error_names_cause(load_text, text, message):
    with pytest.raises(InputError) as error_info:
        load_text(text)
    assert message in str(error_info.value)


def test_error_lists_all_unsupported_torchsonn_keys():
    config = {
        "model": {"soft_binner": True, "nbest_neurons": 8},
        "train": {"batch_size": 1, "optimizer": {"optimizer_params": {"clip_norm": 5, "lr": 1}}},
    }
    key_list = "model.soft_binner, train.optimizer.optimizer_params.clip_norm, train.batch_size."
    with pytest.raises(InputError, match="TorchSONN keys are not supported") as error_info:
        parse_trainer_config(config)
    assert str(error_info.value).endswith(key_list)


@pytest.mark.parametrize(
    ("text", "overrides"),
    [
        ("storage: [postgresql://u:hunter2@h/d", []),
        ("storage: a://u:hunter2@h/d\nstorage: a://u:hunter2@h/d", []),
        ("storage: ['postgresql://a-rather-long-user:hunter2@h/d']", []),
        ("seed: postgresql://a-rather-long-user:hunter2@h/d", []),
        ("", ["postgresql://u:hunter2@h/d"]),
    ],
)
def test_error_messages_mask_passwords(load_text, text, overrides):
    with pytest.raises(InputError) as error_info:
        load_text(DATA_SECTION + text, *overrides)
    assert "ter2" not in str(error_info.value)


def test_portable_settings_round_trip_without_password(load_text, monkeypatch, tmp_path):
    study = load_text(DATA_SECTION + "storage: postgresql://u:hunter2@h/d\n", "train.steps=9")
    text = yaml_text.dumps(study.get_portable_settings())
    assert "hunter2" not in text + repr(study)
    output = study.output_directory
    monkeypatch.chdir(tmp_path)
    reloaded_study = load_text(text)
    assert (reloaded_study.build_search_space(), reloaded_study.output_directory) == (
        study.build_search_space(),
        output,
    )
    assert reloaded_study.config.storage == "${SONN_TUNE_STORAGE}"


YAML_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 70) | st.floats() | st.text("ab+.1", max_size=3),
    lambda children: (
        st.lists(children, max_size=2)
        | st.dictionaries(
            st.sampled_from(["low", "high", "choices", "when", "train.steps"]), children
        )
    ),
    max_leaves=5,
)
STUDY_KEYS = [key for key, _ in iterate_fields(StudyConfig)] + ["data", "model", "train", "pruner"]


@given(st.sampled_from(STUDY_KEYS), YAML_VALUES, st.booleans())
def test_arbitrary_value_is_accepted_or_raises_input_error(key, value, is_searched):
    overrides = {"search_space": {key: value}} if is_searched else {key: value}
    try:
        study = load_study({"data": {"path": "t.csv", "target": "y"}}, overrides)
        study.validate_search_space()
    except InputError as error:
        assert len(str(error).split()) > 2
    else:
        assert json.dumps(study.get_portable_settings())


@pytest.mark.parametrize("path", sorted(ROOT.glob("studies/*.yaml")), ids=lambda path: path.stem)
def test_example_study_loads_its_table(path):
    from sonn_tune.study.inputs import Inputs

    inputs = Inputs.read(load_study(path))
    assert inputs.space.entries
    assert len(inputs.dataset.test) > 20
