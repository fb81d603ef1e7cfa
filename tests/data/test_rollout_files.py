import pandas as pd
import pytest

from verl_urlvr.data import load_problems
from verl_urlvr.scoring.rollout_files import read_rollouts


@pytest.mark.parametrize(
    ("cells", "label"),
    [
        ({"answer": "2 * 4 = 8\n#### 8"}, "8"),
        ({"Final Answer": 1e-7}, "0.0000001"),
        ({"reward_model": {"ground_truth": "8"}}, "8"),
        ({"answers": ["tin", "Sn"]}, '{"any_of": ["tin", "Sn"]}'),
        ({"passage": "Ann sings.", "choices": ["Ann", "Bo"], "answer": 0}, "A"),
        ({"nums": [1, 2], "target": 3}, None),
    ],
)
def test_score_reads_question_and_label_as_prepare_does(save_file, cells, label):
    path = save_file([{"question": "One?", "responses": ["x"], **cells}])
    (rollouts,), (problem,) = read_rollouts(path), load_problems(path)
    assert (rollouts.question, rollouts.label) == (problem.question, label)
    assert problem.label == label


@pytest.mark.parametrize("is_chat", [False, True])
def test_completion_log_is_grouped_by_step_and_prompt(tmp_path, is_chat):
    def format_cell(role, text):
        return [{"role": role, "content": text}] if is_chat else text

    rows = [(1, "One?", "a"), (1, "Two?", "b"), (1, "One?", "c"), (2, "One?", "d")]
    cells = [(step, format_cell("user", prompt), format_cell("assistant", text)) for step, prompt, text in rows]
    pd.DataFrame(cells, columns=["step", "prompt", "completion"]).to_parquet(tmp_path / "completions_00001.parquet")
    groups = [(problem.question, problem.responses) for problem in read_rollouts(tmp_path)]
    assert groups == [("One?", ["a", "c"]), ("Two?", ["b"]), ("One?", ["d"])]


@pytest.mark.parametrize(("gts", "label"), [("So.\n#### 8", "8"), ({"numbers": [1, 2], "target": 3}, None)])
def test_dump_label_is_extracted_unless_it_is_another_scorers_input(save_file, gts, label):
    assert read_rollouts(save_file([{"input": "One?", "output": "x", "gts": gts}]))[0].label == label
