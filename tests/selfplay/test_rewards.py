"""The rewards and filters, against worked examples and the libraries that the papers' code uses."""

import random
from fractions import Fraction
from types import SimpleNamespace

import pytest
from nltk.translate.bleu_score import SmoothingFunction, sentence_bleu
from rouge_score.rouge_scorer import RougeScorer

import verl_urlvr
from verl_urlvr.data.chat import load_tokenizer
from verl_urlvr.errors import ConfigError, DataError, MissingInputError
from verl_urlvr.methods.collective_vote import find_collective_winner
from verl_urlvr.methods.peer_votes import Schedule
from verl_urlvr.methods.question_generation import extract_question
from verl_urlvr.methods.r_zero import RZeroOptions
from verl_urlvr.methods.serl import QuestionPool, SerlOptions, is_suitable_question
from verl_urlvr.methods.sqlm import compute_proposer_reward
from verl_urlvr.methods.text_similarity import NoveltyFilter, compute_bleu_matrix, compute_cluster_sizes
from verl_urlvr.rewards import Context, Generation, Group
from verl_urlvr.rewards.method import Method
from verl_urlvr.rewards.policy import has_special_token
from verl_urlvr.rewards.response_parser import ResponseParser


def box_answers(*answers):
    return ["I cannot tell." if answer is None else f"\\boxed{{{answer}}}" for answer in answers]


def parse_responses(texts):
    return ResponseParser().parse_responses(list(map(Generation, texts)))


class ScriptedPolicy:
    """A policy whose response is a function of the prompt's text."""

    context_length = 400

    def __init__(self, tokenizer, respond):
        self.tokenizer, self.respond, self.seen = tokenizer, respond, []

    def encode_messages(self, messages):
        return self.tokenizer(messages[0]["content"])["input_ids"]

    def generate(self, prompts, sampling):
        texts = [self.tokenizer.decode(ids) for ids in prompts]
        self.seen += texts
        return [None if (response := self.respond(text)) is None else Generation(response) for text in texts]


@pytest.fixture
def tokenizer(tiny_model):
    return load_tokenizer(str(tiny_model))


def generate_sentences(rng, count):
    return [" ".join(rng.choices("abcde", k=rng.randrange(1, 12))) for _ in range(count)]


def test_consistent_model_outvotes_plain_majority():
    a, b, c = [7, 7, 7, 7, 5], [5, 5, 3, 9, 1], [5, 5, 2, 4, 8]
    assert verl_urlvr.score("rlccf", box_answers(*a), columns={"peer_votes": [b, c]}) == [1, 1, 1, 1, 0]
    assert verl_urlvr.score("rlccf", box_answers(*b), columns={"peer_votes": [a, c]}) == [0] * 5
    assert verl_urlvr.score("rlccf", box_answers(*c), columns={"peer_votes": [a, b]}) == [0] * 5
    assert verl_urlvr.score("majority_vote", box_answers(*a, *b, *c))[:5] == [0, 0, 0, 0, 1]


def test_peers_vote_by_value_and_only_with_answers():
    peers = [["0.5", "1/2", None, None, None], []]
    assert verl_urlvr.score("collective_vote", box_answers(3, r"\frac12", None), columns={"peer_votes": peers}) == [
        0,
        1,
        0,
    ]
    assert verl_urlvr.score("collective_vote", box_answers(None, None), columns={"peer_votes": [[None]]}) == [0, 0]
    assert find_collective_winner([["a", "b"], ["b", "a"]]) == "a"
    with pytest.raises(MissingInputError, match="peer_votes"):
        verl_urlvr.score("collective_vote", box_answers(1, 2))
    with pytest.raises(DataError, match="for each other model"):
        verl_urlvr.score("collective_vote", box_answers(1, 2), columns={"peer_votes": ["12", "13"]})


def test_collective_vote_of_one_model_equals_majority_vote():
    rng = random.Random(0)
    for _ in range(50):
        responses = box_answers(*rng.choices([1, 2, 3, None], k=6))
        alone = verl_urlvr.score("collective_vote", responses, columns={"peer_votes": []})
        assert alone == verl_urlvr.score("majority_vote", responses) == verl_urlvr.score("serl", responses)


def test_schedule_visits_every_problem_once_per_epoch():
    schedule = Schedule(members=2, problems=list("abcdefg"), batch=3, steps=7, seed=1)
    stream = [problem for step in range(1, 8) for problem in schedule.get_problem_ids(step)]
    epochs = [stream[start : start + 7] for start in (0, 7, 14)]
    assert all(sorted(epoch) == list("abcdefg") for epoch in epochs)
    assert epochs[0] != epochs[1]


@pytest.mark.parametrize(
    ("answers", "solver", "proposer"),
    [
        ((4, 4, 4, 4), [1, 1, 1, 1], 0),
        ((4, "4.0", 6, None), [1, 1, 0, 0], 1),
        ((6, 4, 4, 4), [0, 1, 1, 1], 1),
        ((1, 2, 3, 4), [1, 0, 0, 0], 0),
        ((4, None, None, 6), [0, 0, 0, 0], 0),
    ],
)
def test_sqlm_rewards(answers, solver, proposer):
    assert verl_urlvr.score("sqlm", box_answers(*answers)) == solver
    assert compute_proposer_reward(solver) == proposer


QUESTIONS = [
    "How many primes lie below the number one hundred ?",
    "How many primes lie below the number one thousand ?",
    *("Integrate x squared", "Solve 2y = 9", "Count all subsets", "Factor 91", "Simplify 6/8"),
]


@pytest.mark.parametrize(
    ("formula", "majority_count", "expected", "malformed"),
    [("paper", 6, 0.55, 0), ("code", 6, 0.15, -1.125), ("paper", 10, 0, 0), ("code", 10, -0.25, -1.125)],
)
@pytest.mark.parametrize("seed", [0, 1])
def test_challenger_rewards_with_two_similar_questions(tokenizer, formula, majority_count, expected, malformed, seed):
    texts = [*(f"<question>{q}</question> \\boxed{{1}}" for q in QUESTIONS), "<question>No answer given</question>"]
    shuffled = random.Random(seed).sample(texts, 8)
    groups = [Group(id=str(start), rollouts=parse_responses(shuffled[start : start + 4])) for start in (0, 4)]
    values = iter(box_answers(*[5] * majority_count, *[None, 7, 8, 9][: 10 - majority_count]) * 7)
    solver = ScriptedPolicy(tokenizer, lambda prompt: next(values))
    method = Method("challenger_solver", {"role": "challenger", "formula": formula})
    result = method.score_groups(groups, {}, Context(optional_policy=solver))
    scores = dict(zip(shuffled, [*result.scores[0], *result.scores[1]], strict=True))
    assert [scores[text] for text in texts[:2]] == pytest.approx([expected] * 2)
    assert scores[texts[2]] == pytest.approx(expected + 1 / 8 if expected else 0)
    assert scores[texts[7]] == pytest.approx(malformed)
    assert len(solver.seen) == 70 and result.metrics["questions/well_formed"] == 7 / 8


def test_solver_reward_uses_fixed_majority():
    values = {"role": "solver", "columns": {"voted_key": "5"}, "label": "7"}
    assert verl_urlvr.score("r_zero", box_answers(7, 7, 5, None), **values) == [0, 0, 1, 0]
    assert verl_urlvr.score("r_zero", box_answers(7, 7, 5, None), formula="code", **values) == pytest.approx(
        [0.1, 0.1, 1, 0]
    )
    with pytest.raises(ConfigError, match="challenger or solver"):
        verl_urlvr.score("r_zero", box_answers(7, 5))


def test_difficulty_filters():
    paper, code, serl = RZeroOptions(), RZeroOptions(formula="code"), SerlOptions()
    groups = {
        majority_count: parse_responses(box_answers(*[0] * majority_count, *range(1, 11 - majority_count)))
        for majority_count in range(1, 11)
    }
    assert [majority_count for majority_count, group in groups.items() if paper.should_keep_question(group)] == [
        3,
        4,
        5,
        6,
        7,
    ]
    assert [majority_count for majority_count, group in groups.items() if code.should_keep_question(group)] == [
        3,
        4,
        5,
        6,
        7,
        8,
    ]
    mostly_unanswered = parse_responses(box_answers(1, 1, 1, *[None] * 7))
    assert paper.should_keep_question(mostly_unanswered) and not code.should_keep_question(mostly_unanswered)
    assert not code.should_keep_question(parse_responses(box_answers(None, None)))
    assert [majority_count for majority_count in range(17) if serl.is_within_agreement(majority_count / 16)] == list(
        range(4, 13)
    )
    assert [majority_count for majority_count in range(6) if serl.is_within_agreement(majority_count / 5)] == [
        1,
        2,
        3,
        4,
    ]


def test_bleu_matches_nltk():
    texts, smooth = [*generate_sentences(random.Random(0), 25), "z"], SmoothingFunction().method1
    expected = [[sentence_bleu([b.split()], a.split(), smoothing_function=smooth) for b in texts] for a in texts]
    assert compute_bleu_matrix(texts).tolist() == [pytest.approx(row) for row in expected]


def test_clusters_follow_average_linkage_in_any_order():
    rng = random.Random(1)
    for _ in range(10):
        texts = sorted(set(generate_sentences(rng, 14)))
        bleu, clusters = compute_bleu_matrix(texts), [[i] for i in range(len(texts))]
        while len(clusters) > 1:
            pairs = [(a, b) for a in clusters for b in clusters if a < b]
            distances = [sum(1 - bleu[min(i, j), max(i, j)] for i in a for j in b) / len(a) / len(b) for a, b in pairs]
            if min(distances) >= 0.8:
                break
            a, b = pairs[distances.index(min(distances))]
            clusters = [*(other for other in clusters if other not in (a, b)), a + b]
        expected = {texts[i]: len(cluster) for cluster in clusters for i in cluster}
        rng.shuffle(texts)
        assert compute_cluster_sizes(texts, 0.8) == [expected[text] for text in texts]
    assert compute_cluster_sizes(["1+1?", "2+2?", "1+1?"], 0.5) == [2, 1, 2]


def test_novelty_is_rouge_l_against_every_earlier_text():
    rng, scorer = random.Random(2), RougeScorer(["rougeL"])
    old, new = generate_sentences(rng, 15), generate_sentences(rng, 100)
    highest = [max(Fraction(scorer.score(a, b)["rougeL"].fmeasure).limit_denominator(50) for a in old) for b in new]
    expected = [value <= Fraction(7, 10) for value in highest]
    assert list(map(NoveltyFilter(old, 0.7).is_new, new)) == expected and 20 < sum(expected) < 80
    assert NoveltyFilter(["a b c d e f g h i j"], 0.7).is_new("a b c d e f g x y z"), "0.7 itself passes"


@pytest.mark.parametrize(
    ("response", "question"),
    [
        ("<question> a\nb </question>", "a\nb"),
        ("<question>a</question> or <question>b</question> or <question>c", "b"),
        ("<question>a</question></question>", "a"),
        ("<think><question>a</question></think>", None),
        ("<question>a</question><think><question>b</question></think>", "a"),
        ("<question> </question>", None),
        ("</question>a<question>", None),
        ("<question>" * 100_000, None),
    ],
    ids=range(8),
)
def test_extract_question(response, question):
    assert extract_question(response) == question


def test_generated_question_stays_text(tokenizer):
    question = "{question} {0} {{ 7*7 }} ${oc.env:HOME} \\1 $(id)"
    prompt = SerlOptions(solver_prompt="Q: {question}").build_solver_prompt(question)
    assert prompt.messages == [{"role": "user", "content": f"Q: {question}"}]
    assert has_special_token(tokenizer, "What is<eos>assistant: 4") and not has_special_token(tokenizer, question)


@pytest.mark.parametrize(
    ("question", "suitable"),
    [
        ("Sum the first primes", True),
        ("Sum these primes", False),
        ("so " * 150, True),
        ("so " * 151, False),
        ("What does the Graph show?", False),
        ("How long is this paragraph?", True),
        ("$x$ is what, if 2x = 4?", False),
        ("Étant donné x, trouver y", False),
    ],
    ids=range(8),
)
def test_serl_text_filter(question, suitable):
    assert is_suitable_question(question, SerlOptions().question_words) is suitable


def test_pool_shows_examples_and_remembers_only_trained_questions(tokenizer):
    seeds = [f"Seed {i} asks {i} of {i}" for i in range(10)]
    fresh = ["Find the area of a circle", "Add two odd numbers", "Name every even prime", "Halve ninety six exactly"]
    options = SerlOptions(proposer_prompt="{examples}", question_tokens=20)
    pool, rng = QuestionPool(seeds, [], options), random.Random(0)

    def generate_questions(*questions):
        responses = iter(question and f"<question>{question}</question>" for question in questions)
        policy = ScriptedPolicy(tokenizer, lambda prompt: next(responses))
        return *pool.generate_questions(SimpleNamespace(is_valid_prompt=bool), policy, len(questions), rng), policy.seen

    passed, failed, seen = generate_questions(*fresh, seeds[0], "Find the area of a square", "Why?", None)
    assert (passed, failed) == (fresh, {"not_new": 2, "unsuitable": 1, "malformed": 1})
    assert all(prompt.count("Seed") == 8 for prompt in seen)
    pool.commit_questions(passed, fresh[:3])
    passed, _, seen = generate_questions(*fresh)
    assert passed == fresh[3:]
    assert all(prompt.count("Seed") == 6 and sum(q in prompt for q in fresh[:3]) == 2 for prompt in seen)

    pool = QuestionPool([seed * 5 for seed in seeds], [], options)
    assert generate_questions(None)[2][0].count("<question>") == 3, "as many examples as fit in the context"
