"""Load prepared files with verl's dataset class."""

import pytest
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf
from verl.utils.dataset.rl_dataset import RLHFDataset

from verl_urlvr.data import PLAIN_CHAT_TEMPLATE, DataOptions, prepare

pytestmark = pytest.mark.usefixtures("offline_datasets")

SOURCES = {
    "labelled": ([{"id": 1, "question": "One?", "answer": "025", "level": 1}], ["025"]),
    "unlabelled": (["Two?"], [None]),
    "partly_labelled": ([{"problem": "Three?", "level": "Level 2"}, {"problem": "Four?", "answer": 4}], [None, "4"]),
    "countdown": ([{"nums": [1, 2], "target": 3}], [None]),
}


def load_dataset_rows(files, tokenizer, **config):
    config = OmegaConf.create({"filter_overlong_prompts_workers": None, **config})
    dataset = RLHFDataset([str(file) for file in files], tokenizer, config)
    return [dataset[index] for index in range(len(dataset))]


@pytest.mark.parametrize(
    "names",
    [["labelled"], ["unlabelled"], ["partly_labelled"], ["unlabelled", "labelled"], list(SOURCES)],
    ids="+".join,
)
def test_files_load_separately_and_together(save_file, tmp_path, make_tokenizer, names):
    files = [prepare(save_file(SOURCES[name][0], f"{name}.jsonl"), tmp_path / f"{name}.parquet").out for name in names]
    rows = load_dataset_rows(files, make_tokenizer())
    expected = [(name, label) for name in names for label in SOURCES[name][1]]
    assert [(row["data_source"], row["reward_model"]["ground_truth"]) for row in rows] == expected
    assert all(row["raw_prompt"][0]["content"].startswith(row["extra_info"]["question"]) for row in rows)


@pytest.mark.parametrize("style", ["chat", "base"])
def test_verl_filters_same_overlong_prompts(save_file, tmp_path, make_tokenizer, model_directory, style):
    source = save_file(["x" * length for length in range(1, 40)])
    unfiltered = prepare(source, tmp_path / "all.parquet", DataOptions(style=style))
    filtered = prepare(
        source, tmp_path / "filtered.parquet", DataOptions(style=style, model=model_directory, max_prompt_tokens=95)
    )
    template = {"chat_template": filtered.chat_template}
    verl_rows = load_dataset_rows(
        [unfiltered.out], make_tokenizer(), max_prompt_length=95, apply_chat_template_kwargs=template
    )
    assert 0 < len(verl_rows) == filtered.written < 39


def test_plain_template_round_trips_through_hydra(make_tokenizer):
    template = OverridesParser.create().parse_override(f"+key='{PLAIN_CHAT_TEMPLATE}'").value()
    messages = [{"role": "system", "content": "A"}, {"role": "user", "content": "{{ 1 + 1 }}"}]
    assert make_tokenizer().apply_chat_template(messages, chat_template=template, tokenize=False) == "A\n\n{{ 1 + 1 }}"
