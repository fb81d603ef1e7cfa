import pytest

from verl_urlvr.data import DataOptions, load_problems, prepare
from verl_urlvr.data.sources import NAMED_SOURCES
from verl_urlvr.errors import ConfigError, DataError

pytestmark = pytest.mark.usefixtures("offline_datasets")


@pytest.fixture
def dataset_directory(save_file):
    save_file("question,answer\nOne?,025\nTwo?,NA\n", "sums/train.csv")
    return save_file("question,answer\nThree?,3.0\n", "sums/test.csv").parent


def load_labels(source, options=None):
    return [problem.label for problem in load_problems(source, options)]


def test_dataset_keeps_labels_as_text_and_has_splits(dataset_directory):
    assert load_labels(dataset_directory) == ["025", "NA"]
    assert (
        load_labels(f"{dataset_directory}@test") == load_labels(dataset_directory, DataOptions(split="test")) == ["3.0"]
    )
    assert load_labels(dataset_directory, DataOptions().get_validation_options()) == ["3.0"]
    with pytest.raises(ConfigError, match="has the splits test, train"):
        load_labels(f"{dataset_directory}@dev")


def test_source_name_resolves_to_repository_and_configuration(save_file, monkeypatch):
    save_file([{"question": "One?", "answer": "So.\n#### 1"}], "hub/main.jsonl")
    save_file([{"question": "Two?", "answer": "So.\n#### 2"}], "hub/other.jsonl")
    configs = "".join(f"- config_name: {name}\n  data_files: {name}.jsonl\n" for name in ("main", "other"))
    dataset_directory = save_file(f"---\nconfigs:\n{configs}---\n", "hub/README.md").parent
    monkeypatch.setitem(NAMED_SOURCES, "GSM8K", f"{dataset_directory}:main")
    assert [(problem.source, problem.label) for problem in load_problems("gsm8k")] == [("GSM8K", "1")]
    assert load_labels("GSM8K:other@train") == ["2"]


def test_dataset_saved_to_disk_is_loaded(offline_datasets, tmp_path):
    offline_datasets.Dataset.from_list([{"problem": "One?", "answer": "025"}]).save_to_disk(tmp_path / "saved")
    assert load_labels(tmp_path / "saved") == ["025"]


@pytest.mark.parametrize("source", ["missing.csv", "GSM9K", "sums/trian", "a/b/c"])
def test_mistyped_source_is_not_requested_from_hub(dataset_directory, monkeypatch, source):
    monkeypatch.chdir(dataset_directory.parent)
    with pytest.raises(DataError, match="no such file"):
        load_labels(source)


def test_directory_without_data_is_rejected(tmp_path):
    with pytest.raises(DataError, match="cannot be loaded as a dataset"):
        load_labels(tmp_path)


def test_directory_reads_every_format_and_reports_other_files(save_file, tmp_path):
    save_file("problem;final_answer\nOne?;1\n", "set/a.csv")
    save_file([{"question": "Two?", "answer": 2}], "set/more/b.jsonl")
    save_file("Check these.", "set/notes.txt")
    assert load_labels(tmp_path / "set") == ["1", "2"]
    assert "  files or sheets not read: notes.txt" in prepare(tmp_path / "set", tmp_path / "a.parquet").format_lines()
    save_file([{"frage": "Drei?"}], "set/more/c.jsonl")
    with pytest.raises(DataError, match=r"more/c\.jsonl, row 1: "):
        load_labels(tmp_path / "set")


def test_directory_with_partly_held_out_files_is_rejected(save_file):
    save_file(["One?"], "set/sums.jsonl")
    with pytest.raises(DataError, match=r"sums_test\.jsonl.*sums\.jsonl"):
        load_labels(save_file(["Two?"], "set/sums_test.jsonl").parent)


def test_class_labels_and_float32_are_decoded(offline_datasets, tmp_path):
    types = {"question": "string", "y": "float32"}
    features = {name: offline_datasets.Value(dtype) for name, dtype in types.items()}
    features = offline_datasets.Features(features | {"label": offline_datasets.ClassLabel(names=["odd", "even"])})
    columns = {"question": ["2?", "3?", "4?"], "y": [0.3, 1.1, None], "label": [1, 0, -1]}
    dataset = offline_datasets.Dataset.from_dict(columns, features)
    dataset.to_parquet(tmp_path / "a.parquet")
    dataset.save_to_disk(tmp_path / "saved")
    for source in (tmp_path / "a.parquet", tmp_path / "saved"):
        assert load_labels(source) == ["even", "odd", None]
        assert load_labels(source, DataOptions(answer_column="y")) == ["0.3", "1.1", None]


def test_named_sources_are_rejected_for_uses_that_they_do_not_fit():
    with pytest.raises(ConfigError, match="--task"):
        load_labels("FineMath")
    with pytest.raises(ConfigError, match="Countdown@train"):
        load_labels("Countdown", DataOptions().get_validation_options())
