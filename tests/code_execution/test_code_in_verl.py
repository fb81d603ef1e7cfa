"""The methods for code through verl. The expected rewards come from a table of functions, and execute nothing."""

import json
import re
from collections import Counter, defaultdict

import harness
import numpy as np
import pytest
from code_execution import code_models
from selfplay import run_helpers

from verl_urlvr.monitor.metrics_file import read_metrics

pytestmark = [pytest.mark.training, pytest.mark.extended]

TIME_LIMIT = "++urlvr.program_seconds=0.05"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return code_models.write_code_model(tmp_path_factory.mktemp("code-model"))


@pytest.fixture(scope="module")
def read_groups(model):
    """Returns a run's recorded groups, with each row's `prompt` and `text` decoded."""
    reference = harness.Reference(model)

    def read_decoded_groups(out, name="trained", step=None):
        groups = list(harness.read_recorded_rows(out, name, step).values())
        for row in (row for rows in groups for row in rows):
            row.update(prompt=reference.decode_text(row["prompts"]), text=reference.decode_text(row["responses"]))
        return groups

    return read_decoded_groups


def run_training(out, model, *arguments):
    run_helpers.run_training(out, "--model", model, "--template", "{question}S", "++urlvr.answer_form=auto", *arguments)
    return read_metrics(out / "metrics.jsonl")


def find_fields(text, tag):
    return re.findall(f"<{tag}>([^<]*)</{tag}>", text)


def find_last_field(text, tag):
    return [None, *find_fields(text, tag)][-1]


def call_function(source, argument):
    """Return None for a call that fails."""
    expression = (source or "").partition("return ")[2]
    if expression == "x":
        return argument
    is_valid = expression in code_models.FUNCTIONS and isinstance(argument, int)
    return code_models.FUNCTIONS[expression](argument) if is_valid and (expression, argument) != ("2 // x", 0) else None


def parse_value(text):
    return int(text) if text.isdigit() else text


def test_absolute_zero_trains_both_roles_and_resumes_its_buffers(model, read_groups, tmp_path):
    out = tmp_path / "run"
    prompts = {
        "deduction_proposer": "aP",
        "abduction_proposer": "bP",
        "induction_proposer": "{program}=I",
        "deduction_solver": "a{program}={input}V",
        "abduction_solver": "b{program}={output}V",
        "induction_solver": "c{pairs}S",
    }
    arguments = [f"++urlvr.{name}_prompt='{template}'" for name, template in prompts.items()]
    arguments += ["--method", "absolute_zero", "--topic", "numbers", "data.train_batch_size=6", TIME_LIMIT]
    arguments += ["++urlvr.seed_count=3", "++urlvr.attempts=2", "++urlvr.induction_inputs=2", "trainer.save_freq=1"]

    def read_buffers(step):
        (path,) = (out / "checkpoints" / f"global_step_{step}").rglob("urlvr_state_program_self_play.json")
        return json.loads(path.read_text())["tasks"]

    run_training(out, model, *arguments, "--steps", 1)
    buffers, first_run_count = {1: read_buffers(1)}, len(read_groups(out, "sampled_train"))
    metrics = run_training(out, model, *arguments, "--steps", 3)
    buffers |= {step: read_buffers(step) for step in (2, 3)}
    assert all(buffers[3][name][: len(tasks)] == tasks for name, tasks in buffers[1].items())
    sampled = read_groups(out, "sampled_train")
    assert sum(len(rows) == 1 for rows in sampled[first_run_count:]) == 2 * 36, "no seeding after the resume"

    def check_response(prompt, text, hidden_pair=None):
        """Return None for a malformed response."""
        answer = find_last_field(text, "answer")
        if answer is None or answer.isdigit() == (prompt[0] == "c"):
            return None
        if prompt[0] == "c":
            return call_function(answer, hidden_pair[0]) == hidden_pair[1]
        source, value = prompt[1:-1].split("=")
        if prompt[0] == "a":
            return call_function(source, parse_value(value)) == int(answer)
        return call_function(source, int(answer)) == parse_value(value)

    def parse_proposal(row):
        """Return the solver's prompt and the hidden pair, or None if the proposal is invalid."""
        inputs = list(map(int, find_fields(row["text"], "input")))
        if row["prompt"].endswith("I"):
            outputs = [call_function(row["prompt"][:-2], argument) for argument in inputs]
            is_valid = len(inputs) == 2 and None not in outputs and find_fields(row["text"], "hint")
            return (f"cf({inputs[0]}) = {outputs[0]}S", (inputs[1], outputs[1])) if is_valid else None
        source = find_last_field(row["text"], "code")
        if not inputs or (output := call_function(source, inputs[-1])) is None:
            return None
        program = source.replace("g(x): ", "f(x):\n    ")
        return (f"a{program}={inputs[-1]}V" if row["prompt"] == "aP" else f"b{program}={output}V"), None

    # Each valid proposal's 8 solutions are found by their prompt. Equal prompts are interchangeable.
    estimators, proposed_prompts, nonzero_batches = defaultdict(list), set(), set()
    for rows in sampled:
        estimators[rows[0]["prompt"]] += [rows] * (len(rows) == 8)
    for step in (1, 2, 3):
        batches = defaultdict(list)
        for (row,) in read_groups(out, step=step):
            batches["I" if row["prompt"][-1] == "I" else row["prompt"][0] + row["prompt"][-1]].append(row)
        assert {name: len(rows) for name, rows in batches.items()} == dict.fromkeys(
            ["aP", "bP", "I", "aV", "bV", "cS"], 6
        )
        for name, rows in batches.items():
            rewards = np.array([harness.get_reward(row) for row in rows])
            for row, reward in zip(rows, rewards, strict=True):
                if name in ("aV", "bV", "cS"):
                    hidden_pairs = [
                        (int(task["inputs"][1]), int(task["outputs"][1]))
                        for task in buffers[step]["induction"]
                        if row["prompt"] == f"cf({task['inputs'][0]}) = {task['outputs'][0]}S"
                    ]
                    verdicts = [check_response(row["prompt"], row["text"], pair) for pair in hidden_pairs or [None]]
                    assert reward in [{True: 1, False: -0.5, None: -1}[verdict] for verdict in verdicts]
                elif proposal := parse_proposal(row):
                    prompt, hidden_pair = proposal
                    proposed_prompts.add(prompt)
                    counts = [
                        sum(bool(check_response(prompt, solution["text"], hidden_pair)) for solution in solutions)
                        for solutions in estimators[prompt]
                    ]
                    assert reward in [1 - count / 8 if 0 < count < 8 else -0.5 for count in counts]
                else:
                    assert reward == -1
            tokens = np.repeat(rewards, [len(row["responses"]) for row in rows])
            expected = (tokens - tokens.mean()) / np.sqrt(tokens.var(ddof=1) + 1e-8)
            assert np.concatenate([row["advantages"] for row in rows]) == pytest.approx(expected, abs=1e-4)
            nonzero_batches |= {name} if expected.any() else set()
        assert any(row["prompt"] in proposed_prompts for row in batches["aV"] + batches["bV"])
        assert metrics[step]["urlvr/programs/deduction/buffer_size"] == len(buffers[step]["deduction"])
    assert len(nonzero_batches) == 6
    assert sum(metrics[step]["urlvr/interpreter/proposal_limit_rate"] for step in (1, 2, 3)) > 0
    assert harness.Reference(out / "model").has_other_weights(harness.Reference(model))


def test_erpo_votes_on_inputs_that_are_written_once(model, read_groups, tmp_path):
    out = tmp_path / "run"
    code_models.write_problems(data := tmp_path / "problems.jsonl")
    arguments = ["--method", "erpo", "--data", data, "--steps", 3, "actor_rollout_ref.rollout.n=6", TIME_LIMIT]
    arguments.append("++urlvr.guard.anchors=0")  # Their requests would be recorded with those for inputs.
    metrics = run_training(out, model, *arguments, "++urlvr.input_prompt='{question}I'", "++urlvr.entropy_target=0.1")
    reference, inputs, nonzero_count = harness.Reference(model), {}, 0
    requests = {entry["step"]: entry["rows"] for entry in run_helpers.read_lines(out / "asked.jsonl")}
    assert len(requests[1]) == 4
    for step in (1, 2, 3):
        for row in requests.get(step, ()):
            question = reference.decode_text(row["prompts"])[0]
            assert not inputs.get(question)
            inputs[question] = set(map(int, find_fields(reference.decode_text(row["responses"]), "input")))
        groups, endless_count = read_groups(out, step=step), 0
        for rows in groups:
            sources, arguments = [find_last_field(row["text"], "answer") for row in rows], inputs[rows[0]["prompt"][0]]
            endless_count += sum(code_models.ENDLESS_EXPRESSION in (s or "") for s in sources) * bool(arguments)
            rewards = np.zeros(6)
            for argument in arguments:
                outputs = [call_function(source, argument) for source in sources]
                votes = Counter(output for output in outputs if output is not None)
                rewards += [output in votes and votes[output] == max(votes.values()) for output in outputs]
            rewards /= max(1, len(arguments))
            assert [harness.get_reward(row) for row in rows] == pytest.approx(rewards)
            expected = (rewards - rewards.mean()) / (rewards.std(ddof=1) + 1e-6)
            expected[sorted(range(6), key=lambda index: -rewards[index])[:3]] = 0
            assert [row["advantages"][0] for row in rows] == pytest.approx(expected, abs=1e-4)
            nonzero_count += np.count_nonzero(expected)
        assert metrics[step]["urlvr/interpreter/limit_rate"] == pytest.approx(endless_count / (6 * len(groups)))
    assert nonzero_count
    assert harness.Reference(out / "model").has_other_weights(reference)

    rows = [row for rows in read_groups(out, step=1) for row in rows]
    distributions = (reference.compute_log_distributions(row["prompts"], row["responses"]) for row in rows)
    entropies = np.concatenate([-(values.exp() * values).sum(-1) for values in distributions])
    mask, advantages = (np.concatenate([row[name] for row in rows]) for name in ("response_mask", "advantages"))
    excess = entropies.mean() - 0.1
    # A skipped group has no loss, but its tokens count in H.
    losses = 0.5 * excess**2 + excess * (entropies - entropies.mean()) - advantages
    assert excess > 0.05 and metrics[1]["actor/loss"] == pytest.approx((mask * losses).mean(), abs=1e-5)


def test_sqlm_code_rewards_passed_tests_and_masks_malformed_proposals(model, read_groups, tmp_path):
    out = tmp_path / "run"
    arguments = [
        "--method",
        "sqlm_code",
        "--topic",
        "a",
        "data.train_batch_size=16",
        TIME_LIMIT,
        "++urlvr.proposer_every=1",
    ]
    arguments += ["++urlvr.proposer_prompt='{topic}Q'", "++urlvr.solver_prompt='{question}S'", "++urlvr.test_count=2"]
    first_metrics = run_training(out, model, *arguments, "--steps", 1)
    metrics = run_training(out, model, *arguments, "--steps", 2)
    assert metrics[1]["timing_s/step"] == first_metrics[1]["timing_s/step"], "step 1 ran again"
    sampled_proposals = [row for rows in read_groups(out, "sampled_train") for row in rows if row["prompt"] == "aQ"]

    def parse_tests(text):
        tests_text = text.rpartition("</question>")[2]
        inputs, outputs = (list(map(int, find_fields(tests_text, tag))) for tag in ("input", "output"))
        is_well_formed = "</question>" in text and len(inputs) == len(outputs) == 2
        return list(zip(inputs, outputs, strict=True)) if is_well_formed else None

    trained_count = 0
    for step in (1, 2):
        groups = read_groups(out, step=step)
        proposals = [row for rows in groups for row in rows if row["prompt"] == "aQ"]
        solvers = [rows for rows in groups if rows[0]["prompt"] != "aQ"]
        assert len(solvers) == len(proposals) == 16 * metrics[step]["urlvr/questions/well_formed"]
        for proposal in proposals:
            tests, matches = parse_tests(proposal["text"]), []
            for rows in solvers:
                sources = [find_last_field(row["text"], "answer") for row in rows]
                rewards = [np.mean([call_function(source, x) == y for x, y in tests]) for source in sources]
                is_same_question = rows[0]["prompt"] == find_last_field(proposal["text"], "question") + "S"
                if is_same_question and rewards == [harness.get_reward(row) for row in rows]:
                    matches.append(float(0 < np.mean(rewards) < 1))
            assert harness.get_reward(proposal) in matches
        assert any(harness.get_reward(row) for row in proposals) and any(any(r["advantages"]) for r in proposals)
        assert any(0 < harness.get_reward(row) < 1 and any(row["advantages"]) for rows in solvers for row in rows)
        trained_count += len(proposals)
    assert trained_count == sum(parse_tests(row["text"]) is not None for row in sampled_proposals) < 32
    assert len(run_helpers.read_lines(out / "questions.jsonl")) == trained_count


def test_verifier_runs_unit_tests(model, read_groups, tmp_path):
    out = tmp_path / "run"
    problems = code_models.write_problems(data := tmp_path / "problems.jsonl")
    tests = {row["question"]: list(map(int, re.findall(r"\d", row["unit_tests"]))) for row in problems}
    metrics = run_training(out, model, "--method", "verifier", "--data", data, "--steps", 1)
    nonzero_count = endless_count = 0
    for rows in read_groups(out):
        argument, expected = tests[rows[0]["prompt"][0]]
        sources = [find_last_field(row["text"], "answer") for row in rows]
        nonzero_count += run_helpers.assert_grpo(rows, [call_function(s, argument) == expected for s in sources])
        endless_count += sum(code_models.ENDLESS_EXPRESSION in (source or "") for source in sources)
    assert nonzero_count and metrics[1]["urlvr/checker/limit_rate"] == pytest.approx(endless_count / 32)
