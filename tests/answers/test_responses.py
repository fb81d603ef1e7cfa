"""Whole responses through the public API. The cases in responses.jsonl are model-labelled."""

import json
import random
from pathlib import Path

import pytest

from benchmarks.answers.cases import run_case
from verl_urlvr import score
from verl_urlvr.answers import canonical_keys, extract, extraction, find, grade, key, worker
from verl_urlvr.answers.choices import parse_options
from verl_urlvr.errors import DataError
from verl_urlvr.judges.verdicts import parse_verdict
from verl_urlvr.rewards import Generation
from verl_urlvr.rewards.response_parser import ResponseParser
from verl_urlvr.rewards.voting import AdaptiveVote, matches_stored_key
from verl_urlvr.scoring import scorer

CASES = list(map(json.loads, Path(__file__).with_name("responses.jsonl").read_text(encoding="utf-8").splitlines()))
QUESTION = "Which is longest?\nA. 40 cm\nB. 2 m\nC. the Nile\nD. 40 mm"


def format_boxes(*answers):
    return [f"So $\\boxed{{{answer}}}$." for answer in answers]


def parse_texts(*texts, **arguments):
    return ResponseParser().parse_responses(list(map(Generation, texts)), **arguments)


@pytest.mark.parametrize("kind", dict.fromkeys(case["kind"] for case in CASES))
def test_cases_pass(kind):
    results = [(case, *run_case(case)) for case in CASES if case["kind"] == kind]
    assert [(case, actual) for case, has_passed, actual in results if not has_passed] == []


@pytest.mark.parametrize("marker", ["{}. ", "({}) ", "{}) ", "{}: ", "[{}] ", "**{}.** ", r"\textbf{{({})}}\ "])
@pytest.mark.parametrize("separator", ["\n", " "])
def test_options_are_parsed_in_each_style(marker, separator):
    options = {"A": "vitamin C", "B": "2.5", "C": "none of these"}
    listing = separator.join(marker.format(letter) + text for letter, text in options.items())
    assert parse_options(f"Points A and B are given. Which?{separator}{listing}\n\nThink first.") == options


@pytest.mark.parametrize("question", ["Find P(A) + P(B).", "Q: 2+2\nA: 4\nQ: 3+3\nA:", "A. Lincoln was born when?"])
def test_question_without_options_has_none(question):
    assert parse_options(question) == {}


def test_letter_text_and_both_are_one_vote():
    answers = ["B", "2 m", r"200\text{ cm}", "(B) 2 m", "b", "2", "Nile", "40", "2 kg", "C and A", "40 cm, the Nile"]
    rollouts = parse_texts(*format_boxes(*answers), question=QUESTION)
    expected = [*"BBBBBBC", "40", "2 kg", "A, C", "A, C"]
    assert [rollout.answer for rollout in rollouts] == expected
    assert [rollout.key for rollout in rollouts] == [key(answer).text for answer in expected]


@pytest.mark.parametrize("label", ["B", "2 m", "2"])
def test_option_is_graded_against_its_letter_or_text(label):
    assert score("ground_truth", format_boxes("B", "2 m", "A"), question=QUESTION, label=label) == [1, 1, 0]


@pytest.mark.parametrize(
    ("answer_type", "responses", "expected"),
    [
        ("choice", [*format_boxes("7", "7", "7"), "b", "Answer: B"], [0, 0, 0, 1, 1]),
        ("math", format_boxes("B", "(B) 4", "(B) 4"), [0, 1, 1]),
        ("text", ["Lyon", "The cat sat on the old mat.", "cat sat on the old mat"], [0, 1, 1]),
        ("text", format_boxes("0.5", "1/2", "1/2"), [0, 1, 1]),
        ("exact", ["<answer>ab</answer>", "<answer>Ab</answer>", "Ab\n", "A b"], [0, 1, 1, 0]),
    ],
)
def test_answer_type_determines_votes(answer_type, responses, expected):
    assert score("majority_vote", responses, answer_type=answer_type) == expected


def test_programs_that_differ_in_indentation_vote_apart():
    inside, outside = (f"for x in xs:\n    f(x)\n{indent}g(x)" for indent in ("    ", ""))
    responses = [f"<answer>\n{inside}\n</answer>", f"<answer>{outside}</answer>", f"Answer:\n```python\n{outside}\n```"]
    assert score("majority_vote", responses) == [0, 1, 1]
    assert not grade(inside, outside)


def test_unmarked_answer_counts_only_if_no_format_is_requested():
    assert extract("Paris.") == "Paris"
    assert extract("Paris.", truncated=True) is None
    assert extract("Paris.", question=r"Capital? Put it in \boxed{}.") is None


def test_percent_sign_is_optional_if_the_question_asks_for_a_percentage():
    assert score("majority_vote", format_boxes("9", "50", r"50\%"), question="What percent is red?") == [0, 1, 1]


def test_vote_classes_ignore_order_and_never_join_two_units():
    rng = random.Random(0)
    for _ in range(50):
        answers = [f"{rng.choice('57')}{rng.choice(['', ' cm', ' km', ' kg'])}" for _ in range(6)]
        keys, reversed_keys = (
            [r.key for r in parse_texts(*format_boxes(*order))] for order in (answers, answers[::-1])
        )
        assert keys == reversed_keys[::-1]
        with_units = {(answer, text) for answer, text in zip(answers, keys, strict=True) if " " in answer}
        assert len(with_units) == len(dict(with_units)) == len({text for _, text in with_units})


def test_extra_votes_and_stored_keys_may_omit_the_unit():
    vote = AdaptiveVote(parse_texts(*format_boxes("5", "6")), 1)
    vote.add_votes(parse_texts(*format_boxes("5 cm")))
    (extra,) = vote.extra_rollouts
    assert vote.rollouts[0].key == extra.key != vote.rollouts[1].key
    assert matches_stored_key(extra, "5")
    assert not matches_stored_key(extra, "6")


def test_reasoning_that_the_template_opened_never_counts():
    parser = ResponseParser(pattern=r"(\d+)")
    rollouts = parser.parse_responses([Generation("Try 3 or"), Generation("3</think>4")], prompt_end="<think>\n")
    assert [rollout.answer for rollout in rollouts] == [None, "4"]
    group = [r"Maybe \boxed{3}, but", r"Maybe \boxed{3}, or", r"Hm.</think>\boxed{4}"]
    assert score("majority_vote", [group, group[:2]]) == [[0, 0, 1], [0, 0]]
    assert parse_verdict(r"So \boxed{True}", opening="<think>") is None
    assert parse_verdict(r"No.</think>\boxed{True}", opening="<think>").start == len(r"No.</think>\boxed{")


@pytest.mark.parametrize(
    ("opening", "closing"),
    [
        (["<think>"], ["</think>"]),
        (["[THINK]"], ["[/THINK]"]),
        (["<|channel|>", "analysis", "<|message|>"], ["<|end|>", "<|channel|>", "final", "<|message|>"]),
    ],
)
def test_reasoning_markers_that_are_special_tokens_are_decoded(opening, closing):
    transformers, tokenizers = pytest.importorskip("transformers"), pytest.importorskip("tokenizers")
    words = [r"\boxed{1}", r"\boxed{2}", "analysis", "final"]
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: index for index, word in enumerate(words)}))
    backend.decoder = tokenizers.decoders.Fuse()
    backend.add_special_tokens([token for token in [*opening, *closing, "<answer>", "</answer>"] if token not in words])
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<eos>")
    reasoning = [*opening, words[0]]
    sequences = [reasoning, [*reasoning, *closing, words[1], "<eos>"], ["<answer>", "final", "</answer>"]]
    token_ids = list(map(tokenizer.convert_tokens_to_ids, sequences))
    responses = [Generation.from_token_ids(ids, tokenizer, {tokenizer.eos_token_id}) for ids in token_ids]
    rollouts = ResponseParser(tokenizer=tokenizer).parse_responses(responses)
    assert [rollout.answer for rollout in rollouts] == [None, "2", "final"]
    assert rollouts[1].text.endswith(words[1])
    assert sequences[1][slice(*rollouts[1].answer_tokens)] == [words[1]]


def test_single_box_shortcut_changes_no_answer(monkeypatch):
    rng = random.Random(0)
    pieces = [r"\boxed{3}", r"\boxed{4", "}", " and ", "\nAnswer: 7", "\n\nQuestion: x?\n", "<answer>", "</answer>"]
    pieces += ["<think>", "</think>", " Wait, the answer is 9.", " some more text ", "#### 2", "答案是B"]
    responses = ["".join(rng.choices(pieces, k=rng.randint(1, 6))) for _ in range(2000)]
    expected = list(map(find, responses))
    monkeypatch.setattr(extraction, "_match_only_box", lambda *_: None)
    assert list(map(find, responses)) == expected


@pytest.mark.parametrize("answer_type", ["auto", "text"])
def test_boolean_label_accepts_yes_and_no(answer_type):
    group = format_boxes("Yes", "true", "no", "False")
    rewards = score("ground_truth", [group, group], label=[True, False], answer_type=answer_type)
    assert rewards == [[1, 1, 0, 0], [0, 0, 1, 1]]


@pytest.mark.parametrize("options", [{}, {"answer_type": "exact"}, {"grader": "math_verify"}])
def test_score_accepts_alternative_labels(options):
    assert score("ground_truth", format_boxes("2", "7", "9"), label={"any_of": [2, "7"]}, **options) == [1, 1, 0]


def test_math_verify_grades_whole_responses():
    responses = ["Adding them, we reach 12 in the end.", r"\boxed{12}", r"\boxed{13}"]
    assert score("ground_truth", responses, label=12) == [0, 1, 0]
    assert score("ground_truth", responses, label=12, grader="math_verify") == [1, 1, 0]


def test_worker_cost_is_the_same_in_every_call():
    parse = worker.LazyFunction("verl_urlvr.answers._math_verify:parse_within_budget")
    text, budget = r"\int_0^1 x^2 dx", canonical_keys.MAX_ANSWER_CALLS
    tree, call_count = worker.call(parse, text, budget, seconds=20)
    assert tree
    assert worker.call(parse, text, call_count, seconds=20) == (tree, call_count)
    assert worker.call(parse, text, call_count - 1, seconds=20)[0] is None


def test_score_accepts_chat_completions_and_batches():
    completions = [[{"role": "assistant", "content": text}] for text in format_boxes("1", "2", "2")]
    completions.append([{"role": "assistant", "content": None, "reasoning_content": r"\boxed{1}"}])
    assert score("majority_vote", completions) == [0, 1, 1, 0]
    assert score("ground_truth", [completions, format_boxes("5")], label=[1, 5]) == [[1, 0, 0, 0], [1]]
    assert scorer.find_majority(completions) == ("2", 0.5)
    with pytest.raises(DataError, match="label has 1 items"):
        score("ground_truth", [completions, completions], label=[1])
    with pytest.raises(DataError, match="assistant message"):
        score("majority_vote", [[{"role": "user", "content": "1"}]])


def test_score_without_answers_names_the_settings(capsys):
    assert scorer.find_majority(["It depends on many things that the problem does not state."]) == (None, 0)
    assert "urlvr.answer_type=text" in capsys.readouterr().err
    score("majority_vote", format_boxes("1", "1"))
    assert capsys.readouterr().err == ""
