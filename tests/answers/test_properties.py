"""Property-based tests. The seed is fixed. Set URLVR_FUZZ=N for a random run with N times as many examples."""

import os
from contextlib import suppress
from unittest import mock

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from verl_urlvr.answers import _math_verify, equivalent, evaluation, find, grade, grammar, key
from verl_urlvr.answers.extraction import FORMS
from verl_urlvr.answers.normalization import normalize_answer
from verl_urlvr.answers.tree import ParseError
from verl_urlvr.answers.worker import LimitError


def limit_examples(count):
    factor = int(os.environ.get("URLVR_FUZZ", 0))
    return settings(max_examples=count * (factor or 1), derandomize=not factor, database=None, deadline=None)


def compose_templates(leaves, templates, size):
    def extend_strategy(inner):
        return st.builds(lambda template, a, b: template.replace("@", a).replace("#", b), templates, inner, inner)

    return st.recursive(leaves, extend_strategy, max_leaves=size)


def sample_words(text):
    return st.sampled_from(text.split())


ARITHMETIC = r"(@+#) (@-#) (@)\cdot(#) \frac{@}{#} (@)^{2} (-@) \sqrt{2}(@) \sin(@)"
FORMULAS = compose_templates(sample_words(r"1 2 3 7 12 0.25 x y \pi \sqrt{3} \ln(5) 4!"), sample_words(ARITHMETIC), 5)
EDGE_CASE_FORMULAS = compose_templates(
    sample_words(
        r"0 1 -1 2 0.5 99999 10^{50} 1e400 x y_1 e i \pi \infty \mathbb{R} \{\} \text{cm} cat 1,000 101_2 f(x)"
    ),
    sample_words(
        ARITHMETIC + r" @^{#} @# @,# (@,#) [@,#) \{@,#\} @=# @<# @\ge# @\ne# @<x<# x=@ x\in@ @\cup# @\cap# @\setminus# "
        r"@\pm# @\mp# @! @!! @\% @^\circ @:# |@| \lfloor@\rfloor \binom{@}{#} \sqrt[@]{#} \log_{@}# \tan@ \exp@ "
        r"\arcsin(@) \arctan(@) \max(@,#) \gcd(@,#) \min\{@\} f(@) @\text{or}# @\approx# \{@|#\} \{@:#\} <@ "
        r"\begin{pmatrix}@\\#\end{pmatrix}"
    ),
    8,
)
FRAGMENTS = sample_words(
    r"\boxed \boxed{ { } \{ \} ( ) [ ] $ \ \\ ^ _ | , . : = < > + - / ! % & 0 12 x A e \frac \sqrt \sin \log \text{ "
    r"\left \right \overline \begin{pmatrix} \end{pmatrix} <think> </think> <answer> </answer> #### Answer: ** and "
    "or for all cm is « » ² ½ √ ° ٣"
)
RANDOM_TEXTS = st.lists(FRAGMENTS | st.sampled_from([" ", "\n"]) | st.characters(), max_size=14).map("".join)

PHRASES = st.lists(
    sample_words(
        r"1 12 0 2.5 , ; : = < ( ) (1) a) (1,2) [ ] $ \$ % ° x n k i j f(x) |x| C_n^k \pi \dots \equiv \pmod{0} mod is "
        r"The are and or not for when to between all two half fıve mıllion first Yes no wins cm m hours per square pm "
        r"permutations \boxed{1} \lfloor \rfloor \begin{cases} \end{cases} & \\ final answer"
    ),
    max_size=7,
).map(" ".join)


def evaluate_text(text):
    return evaluation.evaluate_tree(grammar.parse_latex(normalize_answer(text)))


def is_parsable(text):
    with suppress(ParseError, LimitError):
        return bool(evaluate_text(text))
    return False


@limit_examples(1200)
@given(EDGE_CASE_FORMULAS | RANDOM_TEXTS)
def test_parser_raises_only_parse_and_limit_errors(text):
    is_parsable(text)


@limit_examples(400)
@given(EDGE_CASE_FORMULAS | RANDOM_TEXTS, EDGE_CASE_FORMULAS | RANDOM_TEXTS)
def test_grade_never_raises_and_accepts_identical_text(a, b):
    assert isinstance(grade(a, b), bool)
    assert grade(a, a) == grade(a, f" {a} ") == bool(a.strip())


@limit_examples(150)
@given(PHRASES, PHRASES)
def test_grade_never_raises_on_words_and_units(a, b):
    assert isinstance(grade(a, b), bool)


@limit_examples(20)
@given(st.integers(1, 10**6), st.sampled_from([("m", "cm", 100), ("hours", "s", 3600), ("ft^2", "sq in", 144)]))
def test_units_are_converted(n, units):
    large, small, factor = units
    assert grade(rf"{n * factor} \text{{ {small}}}", rf"{n} \text{{ {large}}}")
    assert not grade(rf"{n} \text{{ {small}}}", rf"{n} \text{{ {large}}}")


@limit_examples(600)
@given(RANDOM_TEXTS, st.sampled_from(FORMS), st.booleans())
def test_span_is_stripped_and_lies_within_response(response, form, truncated):
    if span := find(response, form=form, truncated=truncated):
        assert span.text == span.text.strip() != ""
        assert 0 <= span.start < span.end <= len(response)
        if span.text in response[span.start : span.end]:
            assert response[span.start : span.end] == span.text


@limit_examples(200)
@given(st.fractions(max_denominator=10**30), st.fractions(max_denominator=10**30), st.integers(1, 10**9))
def test_rationals_are_exact(a, b, scale):
    latex = rf"\frac{{{a.numerator * scale}}}{{{a.denominator * scale}}}"
    assert equivalent(latex, str(a))
    assert equivalent(latex, str(b)) == (a == b)


@limit_examples(150)
@given(FORMULAS, FORMULAS, FORMULAS)
def test_key_survives_expansion_and_detects_small_change(a, b, c):
    left = rf"({a})\cdot({b}+{c})"
    assume(is_parsable(left))
    assert key(left) == key(rf"({c})\cdot({a})+({b})\cdot({a})")
    assert not equivalent(left, left + "+10^{-20}")


@limit_examples(100)
@given(st.lists(st.tuples(st.integers(0, 3), st.integers(1, 3), sample_words("() (] [) []")), min_size=4, max_size=4))
def test_unions_of_same_points_are_equivalent(parts):
    def format_union(intervals):
        return r"\cup".join(f"{brackets[0]}{low},{low + size}{brackets[1]}" for low, size, brackets in intervals)

    def collect_half_integers(intervals):
        spans = (
            range(2 * low + (brackets[0] == "("), 2 * (low + size) + (brackets[1] == "]"))
            for low, size, brackets in intervals
        )
        return {point for span in spans for point in span}

    for other in (parts[1:], parts[2:]):
        assert equivalent(format_union(parts), format_union(other)) == (
            collect_half_integers(parts) == collect_half_integers(other)
        )


@limit_examples(150)
@given(compose_templates(FORMULAS, sample_words(r"@ @ (@,#,1) [@,9999] \{@,#,z\} z+u=@"), 1) | FORMULAS)
def test_grammar_and_math_verify_give_same_key(text):
    assume(is_parsable(text))
    tree = _math_verify.parse_latex(normalize_answer(text))
    assume(tree is not None)
    assert evaluation.evaluate_tree(tree).text == evaluate_text(text).text


@limit_examples(100)
@given(
    sample_words(r"\int@dx \sum_{k=1}^{2}@ \lim_{x\to@}x \det@ @\mod2 \frac{d}{dx}@ \begin{pmatrix}@\end{pmatrix}^2"),
    sample_words(r"print(1) x_{print(1)} \text{print(1)} \operatorname{exec}(1) \variable{exit} __import__('os') 1e5 E")
    | EDGE_CASE_FORMULAS,
)
def test_math_verify_never_evaluates_text_as_python(template, payload):
    assume("!" not in payload and "^" not in payload and "binom" not in payload and "1e400" not in payload)
    with mock.patch("sympy.parsing.sympy_parser.eval_expr") as evaluate:
        _math_verify.parse_latex(template.replace("@", f" {payload} "))
    evaluate.assert_not_called()
