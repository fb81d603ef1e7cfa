import json

import pytest

from verl_urlvr.data import DataOptions, load_problems, prepare
from verl_urlvr.errors import ConfigError, DataError

USER = {"role": "user", "content": "One?"}
REPLY = {"role": "assistant", "content": "SECRET"}


@pytest.fixture
def load_row(save_file):
    def load_problem(row, **options):
        (problem,) = load_problems(save_file([row]), DataOptions(**options))
        return problem

    return load_problem


@pytest.mark.parametrize(
    ("cells", "label"),
    [
        ({}, None),
        ({"answer": ""}, None),
        ({"answer": float("nan")}, None),
        ({"answer": 0}, "0"),
        ({"answer": 10**30 + 1}, "1" + "0" * 29 + "1"),
        ({"answer": 1e-7}, "0.0000001"),
        ({"answer": ["7"]}, "7"),
        ({"answer": [5, -5]}, "5, -5"),
        ({"answer": "[5, -5]"}, "[5, -5]"),
        ({"answer": [[1, 0], [0, 1]]}, "[[1, 0], [0, 1]]"),
        ({"answers": ["tin", "Sn", "tin"]}, '{"any_of": ["tin", "Sn"]}'),
        ({"answers": "['tin', 'Sn']"}, '{"any_of": ["tin", "Sn"]}'),
        ({"answer": '{"any_of": ["tin", "Sn"]}'}, '{"any_of": ["tin", "Sn"]}'),
        ({"answer": {"aliases": ["Sn", "tin"], "value": "tin", "type": "x"}}, '{"any_of": ["tin", "Sn"]}'),
        ({"answers": {"text": ["9", "9"], "answer_start": [4, 4]}}, "9"),
        ({"answers": {"text": [], "answer_start": []}}, None),
        ({"answers": [{"text": "9", "answer_start": 4}]}, "9"),
        ({"answer": None, "label": "7"}, "7"),
        ({"answer": "\frac{1}{2}"}, r"\frac{1}{2}"),
        ({"answer": "None"}, "None"),
        ({"Final Answer": "7", "answer": "Seven, since..."}, "7"),
        ({"answer": "3 + 4 = <<3+4=7>>7\n#### 7"}, "7"),
        ({"solution": r"So it is $\boxed{\frac{1}{2}}$."}, r"\frac{1}{2}"),
        ({"solution": "First this.\nThen that."}, None),
        ({"reward_model": {"style": "rule", "ground_truth": "025"}}, "025"),
        ({"reward_model": '{"style": "rule", "ground_truth": "025"}'}, "025"),
    ],
)
def test_label_is_parsed_from_cell(load_row, cells, label):
    assert load_row({"problem": "One?", **cells}).label == label


@pytest.mark.parametrize("answer_column", [None, "none"])
@pytest.mark.parametrize(
    "row",
    [
        {"question": "One?", "answer": "SECRET\n#### 1", "solution": "SECRET"},
        {"question": "One?", "Lösung": "SECRET", "steps": ["SECRET"], "meta": {"key": "SECRET"}},
        {"question": "One?", "rephrased_answer": "SECRET", "rephrased": {"text": "1?", "answer": "SECRET"}},
        {"prompt": [USER], "extra_info": {"answer": "SECRET", "working": "SECRET", "target": "SECRET"}},
        {"prompt": [USER], "reward_model": {"ground_truth": "SECRET"}},
        {"messages": [USER, REPLY]},
        {"messages": json.dumps([USER, REPLY])},
        {"problem": "One?", "prompt": [USER, REPLY], "messages": [USER, REPLY]},
    ],
)
def test_no_label_or_solution_reaches_prompt_or_extra_info(save_file, tmp_path, row, answer_column):
    import pyarrow.parquet as pq

    prepare(save_file([row]), tmp_path / "out.parquet", DataOptions(answer_column=answer_column))
    (stored_row,) = pq.read_table(tmp_path / "out.parquet").to_pylist()
    if answer_column is None:
        del stored_row["reward_model"]
    assert "One?" in stored_row["prompt"][0]["content"]
    assert "SECRET" not in json.dumps(stored_row)


def test_known_and_requested_columns_are_kept(load_row):
    row = {"ID": 7, "question": "One?", "Level": 3, "rephrasings": ["1?"], "Test Inputs": [1], "url": "x"}
    assert load_row(row, keep_columns=("test_inputs",)).extra == {
        "source_id": "7",
        "level": "3",
        "rephrasings": ["1?"],
        "test_inputs": [1],
        "split": "train",
    }


def test_label_column_cannot_be_kept(load_row):
    with pytest.raises(ConfigError, match="named like a label"):
        DataOptions(keep_columns=("Solution",))
    assert "y" not in load_row({"question": "One?", "y": "1"}, answer_column="y", keep_columns=("y",)).extra


def test_title_row_above_named_columns_is_skipped(save_file):
    path = save_file("Blatt 1\nFrage;Antwort\nEins?;1,5\n", "a.csv")
    (problem,) = load_problems(path, DataOptions(question_column="frage", answer_column="antwort"))
    assert (problem.question, problem.label, problem.source) == ("Eins?", "1,5", "a")


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ({"frage": "One?"}, {}, r"row 1.*\['frage'\].*--question-column"),
        ({"question": "One?", "problem": "Two?"}, {}, "are ambiguous"),
        ({"question": "One?", "gold": "1"}, {"answer_column": "glod"}, "'glod' is not in.*'gold'"),
        ({"question": "One?"}, {"keep_columns": ("tests",)}, "'tests' is not in"),
        ({"question": "One?"}, {"answer_column": "question"}, "both the question and the label"),
        ({"question": ["One?", "Two?"]}, {}, "neither text nor chat messages"),
        ({"messages": [REPLY]}, {}, "no message has the role 'user'"),
        ({"messages": str([USER, REPLY])}, {}, "not JSON"),
        ({"question": "One?", "images": ["a.png"]}, {}, "only text is supported"),
        ({"question": "\ud83d"}, {}, "unpaired surrogate"),
        ({"question": "x" * 4_000_001}, {}, "limit"),
        ({"question": "One?", "topic": json.loads("[" * 20 + "]" * 20)}, {}, "more than 16 deep"),
        ({"question": "One?", **dict.fromkeys(map(str, range(1000)))}, {}, "more than 1000 columns"),
        ({"nums": "1, two", "target": 3}, {}, "needs integers"),
        ({"question": "One?", "answer": ["red", "blue"]}, {}, "'answer'.*--label-format"),
        ({"question": "One?", "answers": [2, 3]}, {}, "'answers'.*--label-format"),
        ({"question": "One?", "answer": {"x": 1}}, {}, "'answer' has none of the keys"),
        ({"question": "One?", "text": "Ann has one fig."}, {}, "--context-column text"),
        ({"question": "One?", "answer": "1"}, {"context_columns": ("answer",)}, "both a passage and the label"),
        ({"question": "One?"}, {"context_columns": ("story",)}, "'story' is not in"),
        ({"question": "<s>[INST] One? [/INST]"}, {}, "chat markup"),
        ({"question": " "}, {}, "has no questions"),
    ],
)
def test_invalid_row_raises_data_error(load_row, row, options, message):
    with pytest.raises(DataError, match=message):
        load_row(row, **options)


def test_question_text_is_never_interpolated(load_row):
    text = "{question} {0.__class__} {{ 1 + 1 }} ${oc.env:HOME} \\1"
    problem = load_row({"question": text, "answer": "1+1"}, template="Q: {question} \\boxed{}")
    assert problem.messages == [{"role": "user", "content": f"Q: {text} \\boxed{{}}"}]
    assert problem.label == "1+1"


def test_template_depends_on_style_and_question(load_row):
    def render_prompt(question, **options):
        return load_row({"question": question}, **options).messages[0]["content"]

    assert render_prompt("One?") == "One?\n\nShow your working, then give the final answer in \\boxed{}."
    assert render_prompt("One?", style="base") == f"Problem: {render_prompt('One?')}\n\nSolution:"
    assert render_prompt("One? Use \\boxed{}.") == "One? Use \\boxed{}."
    with pytest.raises(ConfigError, match="boxed, answer"):
        DataOptions(template="boxd")


def test_messages_are_kept_unless_template_is_set(load_row):
    system = {"role": "system", "content": "Be brief."}
    wrapped = 'Solve the following task. End with Answer: $Answer.\n\nOne?\n\nRemember the word "Answer:".'
    row = {"data_source": "any/thing", "prompt": [system, {"role": "user", "content": wrapped}]}
    problem = load_row(row)
    assert (problem.messages, problem.question, problem.source) == (row["prompt"], "One?", "any/thing")
    assert load_row(row, template="none").messages == [system, USER]
    base_problem = load_row(row, style="base")
    assert (base_problem.id, base_problem.messages[1]["content"]) == (problem.id, f"Problem: {wrapped}\n\nSolution:")


@pytest.mark.parametrize("nums", [[44, 19, 35], "[44, 19, 35]", "44 19 35"])
def test_countdown_row_has_target_and_no_label(load_row, nums):
    problem = load_row({"target": "98", "nums": nums})
    assert "equals 98 from the numbers 44, 19, 35" in problem.question
    assert "<answer>" in problem.messages[0]["content"]
    assert (problem.label, problem.extra["nums"], problem.extra["target"]) == (None, [44, 19, 35], 98)


@pytest.mark.parametrize(("label_format", "label"), [("any", '{"any_of": ["red", "blue"]}'), ("all", "red, blue")])
def test_label_format_resolves_list(load_row, label_format, label):
    assert load_row({"question": "One?", "answer": ["red", "blue"]}, label_format=label_format).label == label


@pytest.mark.parametrize(
    ("cells", "options", "question"),
    [
        ({"Passage": "Ann sings."}, {}, "Ann sings.\n\nWho?"),
        ({"context": ["Ann sings.", "Bo hums."]}, {}, "Ann sings.\nBo hums.\n\nWho?"),
        ({"context": {"title": ["A", "B"], "sentences": [["x.", "y."], ["z."]]}}, {}, "A\nx. y.\nB\nz.\n\nWho?"),
        ({"context": {"contexts": ["Ann sings."], "prediction": ["SECRET"]}}, {}, "Ann sings.\n\nWho?"),
        ({"table": [["name", "age"], ["Ann", 3]]}, {}, "name | age\nAnn | 3\n\nWho?"),
        ({"text": "Ann sings a long song."}, {"context_columns": ("text",)}, "Ann sings a long song.\n\nWho?"),
        ({"context": "Ann sings.", "text": "a b c d"}, {"context_columns": ("none",)}, "Who?"),
        ({"text": "Who? It is SECRET, of course.", "article": "a17.html", "passage": None}, {}, "Who?"),
        ({"gold_passage": "It is SECRET.", "support": "It is SECRET."}, {}, "Who?"),
    ],
)
def test_passage_precedes_question(load_row, cells, options, question):
    assert load_row({"question": "Who?", **cells}, **options).question == question


def test_input_follows_instruction(load_row):
    assert load_row({"instruction": "Reverse it.", "input": "abc", "output": "cba"}).question == "Reverse it.\n\nabc"


@pytest.mark.parametrize(
    "cell",
    [
        [{"from": "system", "value": "Be brief."}, {"from": "human", "value": "One?"}, {"from": "gpt", "value": "1"}],
        [{"role": "system", "content": "Be brief."}, {"role": "user", "content": [{"type": "text", "text": "One?"}]}],
        "<|im_start|>system\nBe brief.<|im_end|>\n<|im_start|>user\nOne?<|im_end|>\n<|im_start|>assistant\nSECRET",
        "<|begin_of_text|><|start_header_id|>system<|end_header_id|>\n\nBe brief.<|eot_id|>"
        "<|start_header_id|>user<|end_header_id|>\n\nOne?<|eot_id|>",
        [{"role": "user", "content": "<｜begin▁of▁sentence｜>Be brief.<｜User｜>One?<｜Assistant｜><think>\n"}],
    ],
)
def test_other_chat_formats_become_messages(load_row, cell):
    assert load_row({"prompt": cell}).messages == [{"role": "system", "content": "Be brief."}, USER]


@pytest.mark.parametrize("text", ["<|user|> has how many bars?", "if x:\n\tan = 1\neq = 2", "$$\nu = 1$$", "a\tb"])
def test_text_that_resembles_markup_or_decoded_latex_is_unchanged(load_row, text):
    assert load_row({"question": text}).question == text


def test_decoded_latex_is_restored_and_counted(save_file, tmp_path):
    question = r"Is $\beta \times \tan x \neq \frac{\theta}{2}$?"
    path = save_file(f'{{"question": "{question}"}}')
    assert load_problems(path)[0].question == question
    assert prepare(path, tmp_path / "a.parquet").latex_repairs == 1
