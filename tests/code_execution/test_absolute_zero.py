import itertools
import json
import random

import numpy as np
import pytest
from code_execution.scripted_client import ScriptedClient, run_step

from verl_urlvr import Group, Rollout, score
from verl_urlvr.checkers.interpreter import InterpreterOptions
from verl_urlvr.errors import ConfigError, DataError, EmptyStepError
from verl_urlvr.methods.absolute_zero import parse_proposal, whiten_rewards
from verl_urlvr.methods.absolute_zero_options import AbsoluteZeroOptions
from verl_urlvr.methods.program_tasks import ProgramTask, Proposal, TaskBuffers, validate_proposals
from verl_urlvr.rewards.method import Method
from verl_urlvr.rewards.state import load_state, save_state

NAME = "program_self_play"
LIMITS = InterpreterOptions(program_seconds=0.1)


def validate_proposal(program, *inputs):
    return validate_proposals([Proposal(type="deduction", program=program, inputs=inputs or ("3",))], LIMITS)[0]


def score_answers(task_type, program, inputs, outputs, *answers):
    task = {"type": task_type, "program": program, "inputs": inputs, "outputs": outputs}
    responses = [f"<answer>{answer}</answer>" for answer in answers]
    return score("absolute_zero", responses, columns={"program_task": task}, program_seconds=0.1)


def build_groups(token_counts):
    return [
        Group(id=str(i), rollouts=[Rollout(index=0, text="", token_ids=[0] * n)]) for i, n in enumerate(token_counts)
    ]


def write_seed_file(path, *rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def test_valid_proposal_is_renamed_and_gets_its_output():
    source = "import math\ndef fact(n):  # Returns 6.\n    return n * fact(n - 1) if n else math.floor(1.5)"
    task = validate_proposal(source).value
    assert task.program == "import math\n\ndef f(n):\n    return n * f(n - 1) if n else math.floor(1.5)"
    assert task.outputs == ("6",)


@pytest.mark.parametrize(
    ("program", "arguments"),
    [
        ("def f(x) return x", "3"),
        ("f = lambda x: x", "3"),
        ("def f(x): return g(x)\ndef g(x): return x", "3"),
        ("import random\ndef f(x): return x", "3"),
        ("def f(x):\n    from datetime import date\n    return x", "3"),
        ("def f(x):\n    exec('import time; time.time()')\n    return x", "3"),
        ("def f(x): return 1 // x", "0"),
        ("def f(x): pass", "3"),
        ("def f(x): return 'a' * 399", "3"),
        ("def f(x): return range(x)", "3"),
        ("def f(x, seen=[]):\n    seen.append(x)\n    return len(seen)", "3"),
        ("def f(x): return x", "1 + 2"),
        ("def f(): return 1", ""),
    ],
)
def test_invalid_proposal_is_rejected(program, arguments):
    outcome = validate_proposal(program, arguments)
    assert outcome.value is None and not outcome.has_exceeded_limit


def test_endless_proposal_is_rejected_and_counted():
    outcome = validate_proposal("def f(x):\n    while True: pass")
    assert outcome.value is None and outcome.has_exceeded_limit


def test_induction_proposal_needs_hint_and_exact_input_count():
    options, inputs = AbsoluteZeroOptions(), "<input>1</input>"
    assert len(parse_proposal(inputs * 10 + "<hint>h</hint>", "induction", "", options).inputs) == 10
    for response in (inputs * 10, inputs * 9 + "<hint>h</hint>", inputs * 11 + "<hint>h</hint>"):
        assert parse_proposal(response, "induction", "", options) is None
    assert validate_proposal("def f(x): return 1 // x", "1", "0").value is None


def test_deduction_compares_literals_as_values():
    answers = ["{2, 1}", "{1.0, 2}", "[1, 2]", "{1} | {2}", "f(2)", ""]
    assert score_answers("deduction", "def f(x): return {1, x}", ["2"], ["{1, 2}"], *answers) == [
        1,
        1,
        -0.5,
        -1,
        -1,
        -1,
    ]


def test_abduction_accepts_any_input_with_that_output():
    program = "def f(a, b):\n    while a < 0: pass\n    return a // b"
    answers = ["7, 2", "9, b=3", "8, 2", "1, 0", "-1, 1", "3", "3 * 2, 2"]
    assert score_answers("abduction", program, ["7, 2"], ["3"], *answers) == [1, 1, -0.5, -0.5, -0.5, -0.5, -1]


def test_induction_is_checked_on_hidden_pairs_only():
    answers = [
        "```python\ndef double(n):\n    return n + n\n```",
        "def f(n): return 2 * n * (n > 2)",
        "def f(n): return {1: 2, 2: 4}[n]",
        "def f(n): return 6",
        "2 * n",
    ]
    assert score_answers("induction", "", [*"1234"], [*"2468"], *answers) == [1, 1, -0.5, -0.5, -1]


def test_answer_inside_reasoning_is_malformed():
    task = {"type": "deduction", "program": "", "inputs": ["1"], "outputs": ["1"]}
    responses = ["<think><answer>1</answer></think>", "<think><answer>2</answer></think><answer>1</answer>"]
    assert score(NAME, responses, columns={"program_task": task}) == [-1, 1]


def test_solver_prompts_hide_what_must_be_found():
    options, fields = AbsoluteZeroOptions(), {"program": "def f(x): return {x}"}
    single = {"inputs": ("111",), "outputs": ("222",), **fields}
    deduction, abduction = (
        options.build_solver_prompt(ProgramTask(type=t, **single)) for t in ("deduction", "abduction")
    )
    induction = options.build_solver_prompt(
        ProgramTask(type="induction", inputs=("111", "333"), outputs=("222", "444"), **fields)
    )
    visible = [
        [text in p.question for text in ("{x}", "111", "222", "333", "444")] for p in (deduction, abduction, induction)
    ]
    assert visible == [[1, 1, 0, 0, 0], [1, 0, 1, 0, 0], [0, 1, 1, 0, 0]]


def test_whitening_of_one_token_responses():
    advantages = whiten_rewards(build_groups([1] * 4), {"0": [1], "1": [-0.5], "2": [-0.5], "3": [-1]})
    assert np.ravel(list(advantages.values())) == pytest.approx([1.443, -0.289, -0.289, -0.866], abs=5e-4)
    assert whiten_rewards(build_groups([1]), {"0": [0.875]}) == {"0": [0.0]}


def test_whitening_weights_responses_by_length():
    rng = random.Random(0)
    for _ in range(20):
        counts, rewards = [rng.randint(1, 50) for _ in range(6)], [1, *rng.choices([-1, -0.5, 0.375], k=5)]
        advantages = whiten_rewards(build_groups(counts), {str(i): [reward] for i, reward in enumerate(rewards)})
        tokens = np.repeat(np.ravel(list(advantages.values())), counts)
        assert (tokens.mean(), tokens.std(ddof=1)) == pytest.approx((0, 1), abs=1e-6)


def test_full_buffer_drops_oldest_and_ignores_duplicates():
    tasks = [ProgramTask(type="deduction", program="", inputs=(str(i),), outputs=("0",)) for i in range(5)]
    buffers = TaskBuffers()
    assert buffers.add_tasks([tasks[0], tasks[1], tasks[0]], 3) == tasks[:2]
    assert buffers.add_tasks(tasks[1:], 3) == buffers.tasks["deduction"] == tasks[2:]
    assert TaskBuffers().tasks["deduction"] == []


def test_proposer_rewards_follow_solve_counts(tmp_path):
    """The proposal with the input k is solved by k of its 8 solutions."""
    proposals = iter([*(f"<code>def g(k): return 5</code><input>{k}</input>" for k in (0, 1, 4, 7, 8)), "<code>"])

    def respond(prompt, index):
        return next(proposals) if prompt.startswith("Here") else f"<answer>{5 * (index < int(prompt[-1]))}</answer>"

    seed_file = write_seed_file(tmp_path / "seeds.jsonl", {"program": "def f(k): return 0", "input": "9"})
    values = {"seed_tasks_file": seed_file, "deduction_solver_prompt": "{program}{input}"}
    method, client = Method(NAME, values | {"program_tasks": ["deduction"]}), ScriptedClient(respond, batch_size=6)
    groups, result = run_step(method, client)
    assert [row[0] for row in result.scores[:6]] == [-0.5, 0.875, 0.5, 0.125, -0.5, -1]
    assert [group.trainable for group in groups] == [True] * 6 + [False] * 5 + [True] * 6
    assert [group.question[-1] for group in groups[-6:]] == [*"014789"], "the new tasks first"
    assert [row[0] for row in result.scores[-6:]] == [-0.5, 1, 1, 1, 1, -0.5]
    assert result.advantages[groups[-1].id] == pytest.approx([-1 / 0.6**0.5]), "the solver's own baseline"
    assert result.metrics["programs/deduction/valid_rate"] == pytest.approx(5 / 6) and client.metrics["new_tasks"] == 5


def test_policy_writes_seeds_once_and_buffers_survive_saving(tmp_path):
    numbers = itertools.count()

    def respond(prompt, index):
        if "varied inputs" in prompt:
            return f"<input>{next(numbers)}</input>" * 10 + "<hint>Adds.</hint>"
        return f"<code>def f(x): return x + {next(numbers)}</code><input>1</input>"

    method = Method(NAME, {"seed_count": 5, "propose": False})
    groups, _ = run_step(method, ScriptedClient(respond))
    state = method.collector.state
    assert [len(tasks) for tasks in state.tasks.values()] == [5, 5, 5] and len(groups) == 6
    save_state(state, NAME, tmp_path)
    resumed, client = Method(NAME, {"seed_count": 5, "propose": False}), ScriptedClient(respond)
    resumed.collector.state = load_state(TaskBuffers, NAME, tmp_path)
    run_step(resumed, client, step=2)
    assert resumed.collector.state == state
    assert client.prompts == [group.question for group in run_step(method, ScriptedClient(respond), step=2)[0]]


def test_examples_are_dropped_until_prompt_fits():
    values = {"program_tasks": ["abduction"], "abduction_proposer_prompt": "{topic}{examples}", "seed_count": 1}
    client = ScriptedClient(lambda prompt, index: "", max_prompt_length=40)
    run_step(Method(NAME, values | {"abduction_solver_prompt": "{program}{output}"}), client)
    assert client.prompts[:2] == ["strings", "strings"]
    with pytest.raises(EmptyStepError, match="max_prompt_length=4"):
        run_step(Method(NAME, values), ScriptedClient(lambda prompt, index: "", max_prompt_length=4))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"input": "1"}, "Line 1 .* program"),
        ({"program": "def f(x): return x", "input": 1}, "Line 1 .* input"),
        ({"program": "def f(x): return x", "input": "1"}, "no valid task for induction"),
    ],
)
def test_unusable_seed_file_is_rejected_at_startup(row, message, tmp_path):
    options = AbsoluteZeroOptions(seed_tasks_file=write_seed_file(tmp_path / "seeds.jsonl", row), propose=False)
    with pytest.raises(DataError, match=message):
        options.check_dataset([])


def test_invalid_settings_are_rejected():
    with pytest.raises(ConfigError, match=r"it has no \{output\}"):
        Method(NAME, {"abduction_solver_prompt": "{program}"})
    errors = AbsoluteZeroOptions(seed_tasks_file="absent.jsonl").collect_config_errors(
        {"algorithm.use_kl_in_reward": True}.get
    )
    assert [error.partition("=")[0] for error in errors] == ["algorithm.use_kl_in_reward", "urlvr.seed_tasks_file"]
