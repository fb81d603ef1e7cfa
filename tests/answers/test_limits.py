import time

import pytest
from answers.pathological_inputs import FAMILIES, ORDINARY, build_group

from verl_urlvr.answers import canonical_keys, extract, grades, key, keys, worker


@pytest.mark.parametrize("family", FAMILIES)
def test_pathological_inputs_are_fast_isolated_and_not_executed(family, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected = keys(map(extract, ORDINARY))
    responses = build_group(family)
    canonical_keys.clear_caches()
    start = time.process_time()
    answers = [answer for response in responses if (answer := extract(response))]
    result = keys(answers)
    assert time.process_time() - start < 2
    assert result[-len(ORDINARY) :] == expected
    assert len({answer_key.text for answer_key in result[: -len(ORDINARY)]}) == len(set(answers[: -len(ORDINARY)]))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("answer", ["9^{9^{9^9}}", "100000!", "{" * 2000 + "1" + "}" * 2000, r"\sum_{k=1}^{9^{9^9}} k"])
def test_answer_over_limit_gets_stable_fallback_key(answer):
    assert key(answer).fallback
    assert key(answer).text == key(f" {answer} ").text


def test_group_budget_limits_worker_calls_and_skipped_answers_are_not_cached(monkeypatch):
    calls = []

    def raise_limit_error(_, text, max_calls, seconds):
        calls.append(text)
        raise worker.LimitError

    answers = [rf"\sum_{{k=1}}^{{3}} {i}k" for i in range(10, 74)]
    canonical_keys.clear_caches()
    with monkeypatch.context() as patch:
        patch.setattr(worker, "call", raise_limit_error)
        assert all(answer_key.fallback for answer_key in keys(answers))
        assert grades([*answers, None, "1.0"], "1") == [False] * 65 + [True]
    assert len(calls) <= 2
    assert key(answers[-1]) == ("438", False)
    canonical_keys.clear_caches()


def test_cache_size_is_bounded():
    keys(f"{i}+1" for i in range(canonical_keys.CACHE_SIZE + 10))
    assert canonical_keys._parse_in_process.cache_info().currsize == canonical_keys.CACHE_SIZE
