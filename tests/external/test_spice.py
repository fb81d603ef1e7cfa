import itertools
import json
import random
import re
from collections import Counter

import pytest
from external.scripted import ScriptedClient, ScriptedPolicy, run_step

from verl_urlvr import Prompt
from verl_urlvr.errors import ConfigError, DataError, EmptyStepError
from verl_urlvr.methods import spice
from verl_urlvr.rewards.method import Method
from verl_urlvr.rewards.state import load_state, save_state

PASSAGE = "The Orla bridge has 14 arches."
PROPOSAL = "<question>How many arches has the Orla bridge?</question><answer>14</answer>"
DISTRACTORS = "<wrong>9</wrong><wrong>11</wrong><wrong>20</wrong>"


def run_spice(proposals, answers, batch_size=1, **options):
    proposals, answers = itertools.cycle(proposals), itertools.cycle(answers)
    policy = ScriptedPolicy(lambda text: next(proposals) if "<passage>" in text else rf"\boxed{{{next(answers)}}}")
    client = ScriptedClient(policy, [Prompt(messages=[], question=PASSAGE)], batch_size=batch_size)
    method = Method("document_questioning", options)
    return *run_step(method, client), client, method


@pytest.mark.parametrize(
    ("correct_count", "expected"), list(enumerate([0.044, 0.372, 0.823, 0.988, 1, 0.988, 0.823, 0.372, 0.044]))
)
def test_challenger_reward_peaks_where_half_of_the_answers_agree(correct_count, expected):
    answers = ["14.0"] * correct_count + ["3"] * (8 - correct_count)
    _, result, *_ = run_spice([PROPOSAL, "No question."], answers)
    assert result.scores[0] == pytest.approx([expected, -0.1] * 4, abs=5e-4)
    assert result.scores[1:] == [[1] * correct_count + [0] * (8 - correct_count)] * 4


@pytest.mark.parametrize(
    ("proposal", "answers", "is_corrected", "expected"),
    [
        (PROPOSAL + DISTRACTORS, "ABCD", True, 0.044),
        (PROPOSAL + DISTRACTORS, "ABCD", False, 0.823),
        (PROPOSAL + DISTRACTORS, ["14"] * 5 + ["9"] * 3, True, 1),
        ("<question>Is the Orla bridge old?</question><answer>Yes</answer>", ["yes", "no"], True, 0.044),
    ],
)
def test_guessing_does_not_pay_the_challenger(proposal, answers, is_corrected, expected):
    _, result, *_ = run_spice([proposal], answers, correct_for_guessing=is_corrected)
    assert result.scores[0] == pytest.approx([expected] * 8, abs=5e-4)


def test_options_are_shuffled_and_the_label_follows():
    proposal, rng, letters = spice.parse_proposal(PROPOSAL + DISTRACTORS), random.Random(0), Counter()
    for _ in range(400):
        prompt = spice.build_reasoner_prompt(proposal, spice.SpiceOptions(), rng)
        letters[letter := prompt.columns["challenger_answer"]] += 1
        assert f"{letter}. 14" in prompt.question.splitlines()
    assert letters.keys() == set("ABCD") and min(letters.values()) > 70


def test_reasoner_sees_neither_passage_nor_answer_and_one_question_per_passage_is_trained(tmp_path):
    groups, _, client, method = run_spice([PROPOSAL], ["1"], batch_size=2)
    assert [group.role for group in groups if group.trainable] == ["challenger", "solver"] * 2
    assert len(groups) == 2 * 9 and client.metrics == {"questions/answer_in_passage": 1, "questions/well_formed": 1}
    assert [text for text in client.policy.prompts if "14" in text] == client.policy.prompts[:16]
    state = method.collector.state
    save_state(state, method.name, tmp_path)
    assert load_state(type(state), method.name, tmp_path).entries == state.entries
    assert state.entries == [{"step": 1, "question": "How many arches has the Orla bridge?", "answer": "14"}] * 2


def test_passage_is_sampled_again_until_a_question_is_valid():
    groups, result, client, _ = run_spice(["No."] * 23 + [PROPOSAL], ["14"])
    assert result.scores[0] == pytest.approx([-0.1] * 7 + [0.044], abs=5e-4)
    assert len(groups) == 2 and len(client.policy.prompts) == 4 * 8
    with pytest.raises(EmptyStepError, match="In 2 attempts"):
        run_spice(["No."] * 23 + [PROPOSAL], ["14"], attempts=2)


def test_answer_that_is_not_in_the_passage_is_logged_or_rejected():
    proposals = [PROPOSAL, PROPOSAL.replace("14", "4")]
    assert run_spice(proposals, ["1"])[2].metrics == {"questions/answer_in_passage": 0.5, "questions/well_formed": 1}
    assert run_spice(proposals, ["1"], require_answer_in_passage=True)[1].scores[0][1::2] == [-0.1] * 4


@pytest.mark.parametrize(
    "response",
    [
        "<question>Q?</question>",
        "<question>Q?</question><answer>1",
        "<question> </question><answer>1</answer>",
        f"<think>{PROPOSAL}",
        f"{PROPOSAL}<question>Another?</question>",
        f"{PROPOSAL}<answer>15</answer>",
        f"{PROPOSAL}<wrong>9</wrong>",
        PROPOSAL + DISTRACTORS.replace("20", "14.0"),
        "<question>Which?\nA. red\nB. blue\nC. green</question><answer>A</answer>",
        PROPOSAL.replace("14", "word " * 50),
    ],
)
def test_invalid_proposals(response):
    assert spice.parse_proposal(response) is None


def prepare_passages(model, source, *overrides, **fields):
    from verl_urlvr.runs.request import TrainRequest
    from verl_urlvr.runs.training import validate_run

    overrides = ["++urlvr.proposer_prompt='Read: {passage}'", "data.max_prompt_length=64", *overrides]
    request = TrainRequest(
        method="spice",
        model=str(model),
        data=str(source),
        out=source.with_name("run"),
        cpu=True,
        overrides=[*overrides, "data.max_response_length=8"],
        **fields,
    )
    return validate_run(request)


def test_documents_are_cut_to_the_prompt_limit_without_losing_text(tiny_model, tmp_path):
    words = [f"word{index}" for index in range(60)]
    (path := tmp_path / "book.txt").write_text(" ".join(words[:30]) + "<eos>" + " ".join(words[30:]))
    run = prepare_passages(tiny_model, path)
    assert [word for problem in run.problems for word in problem.question.split()] == words
    assert all(problem.messages[0]["content"] == f"Read: {problem.question}" for problem in run.problems)
    # One token per character, and 24 for the request and the chat template.
    assert 30 < max(len(problem.question) for problem in run.problems) <= 40
    assert run.command.config.data.train_batch_size == 128
    assert len(prepare_passages(tiny_model, path, "++urlvr.max_passages=3").problems) == 3
    with pytest.raises(ConfigError, match="Set it to 40 or more"):
        prepare_passages(tiny_model, path, "data.max_prompt_length=30")


def test_table_of_documents_gives_only_its_text_column(tiny_model, tmp_path):
    (path := tmp_path / "notes.jsonl").write_text(json.dumps({"note": "Ash is grey.", "answer": "secret"}))
    with pytest.raises(DataError, match=re.escape("--text-column")):
        prepare_passages(tiny_model, path)
    (problem,) = prepare_passages(tiny_model, path, text_column="note").problems
    assert (problem.question, problem.label, "secret" in repr(problem)) == ("Ash is grey.", None, False)
