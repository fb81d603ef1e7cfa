import json
from pathlib import Path

import pytest

from verl_urlvr.answers import equivalent, grade


@pytest.mark.parametrize(
    ("answer", "label"),
    [
        ("0.667", r"\frac23"),
        ("3.14", r"\pi"),
        ("3.1415", r"\pi"),
        (r"\frac{600}{7}", "85.71"),
        ("12.38", "12.375"),
        ("(0.333, 1.414)", r"(\frac13, \sqrt2)"),
        (r"33.33\%", r"\frac13"),
        (r"135^\circ", r"\frac{3\pi}{4}"),
        ("3:4", "0.75"),
        ("52", "52_8"),
        ("1,25", "1.25"),
        ("100,200", "200, 100"),
        ("5 m", "5"),
        ("4:30", r"4:30 \text{ p.m.}"),
        (r"\ln 3", r"\log 3"),
        ("(1,2)", r"\begin{pmatrix}1\\2\end{pmatrix}"),
        ("y=2x+1", "2x-y+1=0"),
        ("|AB|=1", "1"),
        ("a=1, b=2", "2, 1"),
        ("f(t)=t^2", "f(x)=x^2"),
        (r"n\pi", r"x=k\pi"),
        ("(B) 12", "12"),
        ("b", "B"),
        ("The largest $n$ is 34.", "34"),
        (r"So \boxed{1} and \boxed{-2}.", "-2, 1"),
        ("Ann: 3, Bob: 4", "4, 3"),
        (r"2\ln x", r"\ln x^2"),
        ("P(X=1) = 0.3", "0.3"),
        ("A(1,2)", "(1,2)"),
        ("Yes, it can.", "yes"),
        ("Petya", "Petya wins the game."),
        (r"4\pi", "12.6"),
        ("3.214", "3.21"),
        ("2 hours 30 minutes", "150"),
        ("6:8:10", "3:4:5"),
        (r"\lceil n/2 \rceil", r"\lfloor (n+1)/2 \rfloor"),
        (r"\lfloor n^2/4 \rfloor", "[n^2/4]"),
        (r"\binom{2n}{n}", "C_{2n}^n"),
        ("x^2+C", "x^2+c"),
        (r"f(t)=ct+d \text{ where } c, d \text{ are constants}", "f(x)=ax+b"),
        ("4k+1", r"n \equiv 1 \pmod 4"),
        ("|m|>2", "m<-2 or m>2"),
        (r"2x+1 \le 7", r"x \le 3"),
        ("(1,1,1)", "a=b=c=1"),
        ("(1,2),(2,1)", r"(1,2) \text{ and permutations}"),
        ("1,2,3,4,5", r"1,2,\ldots,5"),
        ("5, 12", "(1) 5; (2) 12"),
        ("-3, 5", "Maximum 5, minimum -3"),
        ("(2,-1,1)", r"2\mathbf{i}-\mathbf{j}+\mathbf{k}"),
        ("[[1,2],[0,1]]", r"\begin{pmatrix}1&2\\0&1\end{pmatrix}"),
        ("3:20 PM", "15:20"),
        ("two thirds", "2/3"),
        ("n is even", "All even $n$"),
        ("Impossible", "No"),
        ("25", r"By 25\%"),
        ("n is divisible by 3", "all multiples of 3"),
        ("n=2^k", "All powers of 2"),
        ("The maximum is $4$ when $x = 1$.", "4"),
        ("There are $9$ values of $n$.", "9"),
        (r"the result is \frac{2}{4}", "0.5"),
        (r"So far $\boxed{2}$. Final Answer: The final answer is $3$. I hope it is correct.", "3"),
    ],
)
def test_grade_accepts_lenient_match(answer, label):
    assert grade(answer, label)
    assert not equivalent(answer, label)


@pytest.mark.parametrize(
    ("answer", "label"),
    [
        (None, "1"),
        ("", ""),
        ("0.3", r"\frac13"),
        ("0.666", r"\frac23"),
        ("26.999", "27.0"),
        (r"\sqrt{728}", "27.0"),
        ("27.00", r"\sqrt{728.9}"),
        (r"\sqrt{156}", "12.5"),
        ("3.216", "3.21"),
        ("3", r"\pi"),
        (r"0.1\%", r"10\%"),
        ("500", "5"),
        ("52_7", "52_8"),
        ("4:30", "2:15"),
        ("4:30 am", "4:30 pm"),
        ("2x+z=1", "1"),
        ("x<5", "5"),
        ("a=1, b=2", "a=2, b=1"),
        ("b=1, a=2", "(1,2)"),
        ("3,2,1", "(1,2,3)"),
        (r"\begin{pmatrix}1&2\\3&4\end{pmatrix}", "(1,2,3,4)"),
        (r"\begin{pmatrix}1&2\end{pmatrix}", r"\begin{pmatrix}1\\2\end{pmatrix}"),
        ("(B) 12", "(C) 12"),
        ("(A) and (B)", "A"),
        ("1, 2, 3", "3"),
        ("The answer is 5 or 6", "6"),
        ("It is not 5", "5"),
        ("at least 5", "5"),
        ("5 squared", "5"),
        ("2 hours 30 minutes", "30"),
        ("The function is not odd", "odd"),
        (r"\sqrt{x^2}", "x"),
        (r"\sin x = 0", "0"),
        ("2abxy", "2"),
        ("5k", "5"),
        ("1/0", "2/0"),
        ("5 kg", "5 cm"),
        ("25 m^3", "25 square meters"),
        ("60 km/h", "60 mph"),
        (r"30\%", r"30^\circ"),
        ("y=2", "x=2"),
        ("May 15", "March 15"),
        (r"20\% \text{ decrease}", r"increases by 20\%"),
        ("Ann: 4, Bob: 3", "Ann: 3, Bob: 4"),
        ("(1) 12; (2) 5", "(1) 5; (2) 12"),
        ("(0,0),(1, 5)", "(0,0),(1, 4)"),
        ("Player B wins", "Player A wins"),
        ("Bob loses", "Bob"),
        ("Yes, 6", "Yes, 5"),
        ("odd", "The function is neither even nor odd."),
        ("isosceles right triangle", "right triangle"),
        ("all integers except 5 and 7", "5, 7"),
        (r"n \text{ for even } n, n-1 \text{ for odd } n", "n"),
        (r"x>0 \text{ with } x \ne 1", "x>0"),
        ("The maximum is $1$ when $x = 4$.", "4"),
        ("1, 2", "(1,2)"),
        ("2^k", "2^n"),
        (r"\pi R^2", r"\pi r^2"),
        (r"\lfloor n^2/4 \rfloor", "n^2/4"),
        ("x", r"\lfloor x \rfloor"),
    ],
)
def test_grade_rejects_incorrect_answer(answer, label):
    assert not grade(answer, label)


@pytest.mark.parametrize(
    ("answer", "label"),
    [
        ("0.1", r"10\%"),
        (r"33\frac13\%", r"\frac13"),
        (r"\textbf{(B)}\ 12", "B"),
        ("ACD", "A, C, D"),
        ("90 minutes", r"1.5 \text{ hours}"),
        ("50 cents", r"\$0.50"),
    ],
)
def test_grade_and_keys_both_accept_other_notation(answer, label):
    assert grade(answer, label)
    assert equivalent(answer, label)


def read_pairs(*, equal):
    lines = (
        line for path in sorted(Path(__file__).parent.glob("pairs/*.jsonl")) for line in path.open(encoding="utf-8")
    )
    return [pair for pair in map(json.loads, lines) if pair["equal"] == equal]


def test_grade_rejects_all_unequal_pairs():
    pairs = read_pairs(equal=False)
    assert len(pairs) == 75
    assert [pair for pair in pairs if grade(pair["b"], pair["a"])] == []


def test_grade_rejects_at_most_six_equal_pairs():
    pairs = read_pairs(equal=True)
    assert len(pairs) == 75
    rejected = [pair for pair in pairs if not grade(pair["b"], pair["a"])]
    assert len(rejected) <= 6, rejected
