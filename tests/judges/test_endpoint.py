"""Test the endpoint judge against a mock server on loopback."""

import json
import math
import socket
import subprocess
import sys
import threading
import time
import traceback
from collections import Counter
from email.utils import formatdate

import pytest
from external.support import NO, YES, box_answers, make_completion, score_group, serve_judge

from verl_urlvr.errors import ConfigError, RunError
from verl_urlvr.judges import endpoint
from verl_urlvr.judges.api_client import parse_retry_after
from verl_urlvr.rewards import RunLimits
from verl_urlvr.rewards.method import Method
from verl_urlvr.scoring.rephrasing import Rephraser


@pytest.fixture(autouse=True)
def isolate_environment(monkeypatch):
    monkeypatch.delenv("URLVR_JUDGE_API_KEY", raising=False)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")


def score_answers(url, *answers, **options):
    return score_group("self_verify", box_answers(*answers), judge_url=url, judge_prompt="{answer}", **options)


def check_endpoint(url, **values):
    options = Method("self_verify", {"judge_url": url, **values}).parts[0].options
    endpoint.Endpoint(options).check_endpoint(
        RunLimits(rollouts=2, prompt_length=9, response_length=9, context_length=18)
    )


def make_error(status, message, headers=(), **fields):
    return status, {"error": {"message": message, **fields}}, headers


def count_prompts(requests):
    return Counter(request["messages"][0]["content"] for request in requests)


def test_transient_failures_are_retried_and_counted():
    released = threading.Event()
    failures = {
        "3": lambda: (500, "busy"),
        "4": lambda: (408, "timeout"),
        "5": lambda: (200, b"<html>"),
        "6": lambda: (200, {"choices": []}),
        "7": lambda: None,
        "8": lambda: make_completion(None, "length"),
    }

    def build_reply(prompt):
        if prompt == "9":
            released.wait()
        if prompt == "10":
            return 200, {"choices": [{"message": {"content": 7}}]}
        return failures.pop(prompt)() if prompt in failures else make_completion(NO if prompt == "2" else YES)

    with serve_judge(build_reply) as (url, requests):
        result = score_answers(url, *range(1, 11), judge_timeout=1.5, judge_retries=1, judge_tokens=77)
        released.set()
    assert result.scores == [[1, 0, 1, 1, 1, 1, 1, 1, 7 / 8, 7 / 8]]
    assert result.metrics["judge/requests"] == len(requests) == 18
    assert (result.metrics["judge/failed_rate"], result.metrics["judge/unjudged_rate"]) == (9 / 18, 2 / 10)
    assert {(r["model"], r["max_completion_tokens"], r["temperature"]) for r in requests} == {("judge", 77, 0.5)}


def test_unreachable_server_raises():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(RunError, match=r"Every request to the judge failed \(ConnectError"):
            score_answers(f"http://127.0.0.1:{unused.getsockname()[1]}/v1", 1, 2)


def test_circuit_breaker_limits_requests_to_failing_server():
    with serve_judge(lambda prompt: (503, "")) as (url, requests), pytest.raises(RunError, match="HTTP 503"):
        score_answers(url, *range(100), judge_retries=0, judge_concurrency=1)
    assert len(requests) == 16


def test_api_key_is_read_from_environment_or_file_and_redacted(tmp_path, monkeypatch):
    (tmp_path / "key").write_text("valid-key\n")
    with serve_judge(lambda prompt: make_completion(YES), key="valid-key") as (url, _):
        monkeypatch.setenv("URLVR_JUDGE_API_KEY", "valid-key")
        assert score_answers(url, 1).scores == [[1]]
        monkeypatch.setenv("URLVR_JUDGE_API_KEY", "stale-key")
        assert score_answers(url, 1, judge_key_file=str(tmp_path / "key")).scores == [[1]]
        with pytest.raises(RunError, match=r"HTTP 401.*Bearer \[key\]") as error:
            score_answers(url, 1)
    assert "stale-key" not in str(error.value)


def test_check_endpoint_validates_model_context_and_url():
    with serve_judge(lambda prompt: make_completion("yes"), models=("a", "b"), context=2048) as (url, requests):
        check_endpoint(url + "/", judge_model="b", judge_tokens=100)
        assert len(requests) == 1
        with pytest.raises(ConfigError, match=r"context of 2048.*--max-model-len"):
            check_endpoint(url, judge_model="b")
        with pytest.raises(ConfigError, match=r"serves \['a', 'b'\]"):
            check_endpoint(url)
        with pytest.raises(RunError, match=r"Check urlvr.judge_model"):
            check_endpoint(url, judge_model="c")
        with pytest.raises(ConfigError, match=r"failed \(HTTP 404"):
            check_endpoint(url.removesuffix("/v1"))


def test_next_segment_judges_prediction_against_reference():
    continuation = "The cat slept. It rained."
    responses = ["<answer>The cat  dozed.</answer>", "<answer>\nThe cat dozed.</answer>", "<answer>Dogs.</answer>", "?"]
    with serve_judge(lambda prompt: make_completion(YES if "dozed" in prompt else NO)) as (url, requests):
        result = score_group("next_segment", responses, columns={"continuation": continuation}, judge_url=url)
    assert result.scores == [[1, 1, 0, 0]]
    assert [f"<reference>\n{continuation}\n</reference>" in r["messages"][0]["content"] for r in requests] == [
        True,
        True,
    ]


@pytest.mark.parametrize("status", [400, 413, 422])
def test_rejected_requests_are_not_retried_and_do_not_open_circuit_breaker(status, capsys):
    def build_reply(prompt):
        return make_error(status, "content filter") if int(prompt) < 20 else make_completion(YES)

    with serve_judge(build_reply) as (url, requests):
        result = score_answers(url, *range(25), judge_concurrency=1)
    assert count_prompts(requests) == {str(index): 1 for index in range(25)}
    assert result.verdicts["g"] == [None] * 20 + [True] * 5
    assert f"20 of 25 verdicts are missing after all retries: HTTP {status}: content filter" in capsys.readouterr().err


def test_rejected_test_request_is_reported_without_advice_to_start_server():
    rejection = make_error(400, "Invalid 'temperature': above maximum", param="temperature", code="above_max_value")
    with serve_judge(lambda prompt: rejection) as (url, requests), pytest.raises(ConfigError) as error:
        check_endpoint(url, judge_temperature=3)
    assert str(error.value).endswith("failed (HTTP 400: Invalid 'temperature': above maximum).")
    assert len(requests) == 1


def test_rate_limited_batch_finishes_without_retries_even_if_it_outlasts_timeout():
    lock, admission_times = threading.Lock(), []

    def build_reply(prompt):
        with lock:
            if len(admission_times) >= 4 and (delay := admission_times[-4] + 0.4 - time.time()) > 0:
                return make_error(429, "Rate limit reached", {"retry-after-ms": str(1000 * delay)})
            admission_times.append(time.time())
        return make_completion(YES if int(prompt) % 2 else NO)

    with serve_judge(build_reply) as (url, requests):
        result = score_answers(url, *range(28), judge_retries=0, judge_rate_limit_timeout=2)
    assert result.scores == [[0, 1] * 14]
    assert (result.metrics["judge/requests"], result.metrics["judge/failed_rate"]) == (28, 0)
    assert len(requests) > 28 and admission_times[-1] - admission_times[0] > 2


@pytest.mark.parametrize(
    ("status", "header_format"), [(429, "seconds"), (429, "milliseconds"), (429, "date"), (503, "seconds")]
)
def test_retry_is_not_sent_before_retry_after(status, header_format):
    resume_times = []

    def build_reply(prompt):
        if resume_times:
            return make_completion(YES)
        now = time.time()
        resume_times.append(math.ceil(now + 0.7) if header_format == "date" else now + 0.7)
        headers = {
            "seconds": {"Retry-After": "0.7"},
            "milliseconds": {"retry-after-ms": "700", "Retry-After": "100"},
            "date": {"Retry-After": formatdate(resume_times[0], usegmt=True)},
        }
        return make_error(status, "wait", headers[header_format])

    with serve_judge(build_reply) as (url, requests):
        assert score_answers(url, 1, judge_retries=int(status != 429), judge_rate_limit_timeout=10).scores == [[1]]
    assert len(requests) == 2 and requests[1]["time"] >= resume_times[0] - 0.01


@pytest.mark.parametrize("value", ["", "soon", "-1", "nan", "inf", "1e999", "Mon, 01 Jan 99999 00:00:00 GMT"])
def test_invalid_retry_after_is_ignored(value):
    assert parse_retry_after({"retry-after": value}) is None
    assert parse_retry_after({"retry-after-ms": value, "retry-after": "2.5"}) == 2.5


def test_permanent_rate_limit_backs_off_and_fails_at_deadline():
    with serve_judge(lambda prompt: make_error(429, "Too many")) as (url, requests), pytest.raises(RunError) as error:
        score_answers(url, 1, judge_retries=5, judge_rate_limit_timeout=2.5)
    assert "judge_rate_limit_timeout=2.5 s: HTTP 429: Too many" in str(error.value)
    # Delays of at least 0.375, 0.75 and 1.5 s: the fourth request would be after the deadline.
    assert len(requests) == 3


def test_retry_after_beyond_deadline_fails_without_further_requests():
    response = make_error(429, "Daily limit", {"Retry-After": "86400"})
    with serve_judge(lambda prompt: response) as (url, requests), pytest.raises(RunError, match="Daily limit"):
        score_answers(url, *range(40), judge_concurrency=1)
    assert len(requests) == 1


def test_exhausted_quota_stops_immediately():
    response = make_error(429, "You exceeded your current quota", code="insufficient_quota")
    with serve_judge(lambda prompt: response) as (url, requests), pytest.raises(RunError, match="quota and billing"):
        score_answers(url, 1, judge_rate_limit_timeout=2)
    assert len(requests) == 1


@pytest.mark.parametrize("fields", [{"param": "temperature", "code": "unsupported_value"}, {}])
def test_reasoning_model_gets_only_parameters_that_it_supports(fields, capsys):
    def validate_request(request):
        if unknown := request.keys() - {"model", "messages", "max_completion_tokens", "temperature"}:
            return make_error(400, f"Unsupported parameter: {unknown}")
        if request.get("temperature", 1) != 1:
            return make_error(400, "Unsupported value: 'temperature' does not support 0.5 with this model.", **fields)
        return None

    models = (f"reasoner-{len(fields)}",)
    with serve_judge(lambda prompt: make_completion(YES), models=models, validate=validate_request) as (url, requests):
        check_endpoint(url, judge_retries=0)
        assert score_answers(url, 1, 2, judge_retries=0).scores == [[1, 1]]
        assert Rephraser(None, url).rephrase_questions([r"\boxed{}?"]) == {r"\boxed{}?": YES}
    assert [request.get("temperature") for request in requests] == [0.5, None, None, None, None]
    assert capsys.readouterr().err.count("rejects temperature=0.5") == 1


@pytest.mark.parametrize("options", [{}, {"judge_model": "judge"}])
def test_vllm_requests_override_generation_config(options):
    with serve_judge(lambda prompt: make_completion(YES), owner="vllm") as (url, requests):
        score_answers(url, 1, **options)
    expected = {"temperature": 0.5, "top_p": 1, "top_k": -1, "min_p": 0, "repetition_penalty": 1}
    assert {name: requests[0].get(name) for name in expected} == expected


@pytest.mark.parametrize("list_status", [401, 404, 500])
def test_named_model_needs_no_model_list(list_status):
    with serve_judge(lambda prompt: make_completion(YES), list_status=list_status) as (url, _):
        assert score_answers(url, 1, judge_model="judge", judge_retries=0).scores == [[1]]


@pytest.mark.parametrize(("listed_context", "expected_limits"), [(4096, [2048] * 2), (None, [4096] * 2 + [2048] * 2)])
def test_rephrasing_stays_within_server_context(listed_context, expected_limits):
    def validate_request(request):
        if len(request["messages"][0]["content"]) + request["max_completion_tokens"] > 4096:
            return make_error(400, "This model's maximum context length is 4096 tokens. However, you requested more.")
        return None

    with serve_judge(
        lambda prompt: make_completion("Reworded?"), context=listed_context, validate=validate_request
    ) as (url, requests):
        assert Rephraser(None, url).rephrase_questions(["Short?", "Long? " * 1000]) == {"Short?": "Reworded?"}
    assert [request["max_completion_tokens"] for request in requests] == expected_limits


@pytest.mark.parametrize("key", [None, "judge-key"])
def test_openai_environment_variables_are_not_sent(key, monkeypatch):
    for name in ("API_KEY", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"):
        monkeypatch.setenv(f"OPENAI_{name}", "ambient")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Gateway-Token: ambient\nAuthorization: Bearer ambient")
    if key:
        monkeypatch.setenv("URLVR_JUDGE_API_KEY", key)
    with serve_judge(lambda prompt: make_completion(YES), key=key) as (url, requests):
        monkeypatch.setenv("OPENAI_BASE_URL", f"{url}/ambient")
        assert score_answers(url, 1).scores == [[1]]
    assert "ambient" not in str(requests[0]["headers"])
    assert requests[0]["headers"].get_all("Authorization") == (key and [f"Bearer {key}"])


def test_redirect_is_not_followed():
    with serve_judge(lambda prompt: make_completion(YES)) as (target_url, target_requests):
        redirect = 307, "", {"Location": f"{target_url}/chat/completions"}
        with serve_judge(lambda prompt: redirect) as (url, _), pytest.raises(RunError, match="HTTP 307"):
            score_answers(url, 1, judge_retries=0)
    assert target_requests == []


ECHOED_KEY = 'SECRET"0123456789/SECRET'


@pytest.mark.parametrize(
    "response",
    [
        make_error(400, ECHOED_KEY),
        make_error(403, ECHOED_KEY),
        make_error(429, ECHOED_KEY, {"Retry-After": "86400"}),
        make_error(500, "x" * 290 + ECHOED_KEY),
        (500, json.dumps({"detail": ECHOED_KEY}).replace("/", "\\/").encode()),
        (502, f"<html>{ECHOED_KEY}".encode()),
        (200, {"error": ECHOED_KEY}),
        make_completion(f"Invalid key {ECHOED_KEY}"),
    ],
)
def test_echoed_key_is_in_no_log_or_traceback(response, monkeypatch, caplog, capsys):
    monkeypatch.setenv("URLVR_JUDGE_API_KEY", ECHOED_KEY)
    caplog.set_level("DEBUG")
    output = ""
    with serve_judge(lambda prompt: response) as (url, _):
        try:
            score_answers(url, 1, judge_retries=0)
        except RunError:
            output = traceback.format_exc()
    output += caplog.text + capsys.readouterr().err
    assert "[key]" in output and "SECRET" not in output


def test_openai_is_not_imported_without_endpoint():
    code = (
        "import sys, verl_urlvr.cli, verl_urlvr.scoring.rephrasing; from verl_urlvr.rewards.method import Method; "
        "Method('self_verify', {}); print('openai' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"
