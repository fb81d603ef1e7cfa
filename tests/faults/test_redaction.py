import json
import pprint

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from verl_urlvr.utils.redaction import Redactor

VARIABLES = "ray_kwargs.ray_init.runtime_env.env_vars"


@pytest.mark.parametrize(
    "config",
    [
        {f"{VARIABLES}.WANDB_API_KEY": "s3cr3t"},
        {"env_vars": {"HF_TOKEN": "s3cr3t"}},
        {"env_vars": {"AWS_SECRET_ACCESS_KEY": "s3cr3t"}},
        {"engine_kwargs": {"vllm": {"api-key": "s3cr3t"}}},
        {"headers": {"Authorization": "Bearer s3cr3t"}},
        {"urlvr": {"database_password": "s3cr3t"}},
        {"urlvr.judge_url": "https://user:s3cr3t@judge.invalid/v1"},
        {"urlvr.judge_url": "https://judge.invalid/v1?api-key=s3cr3t&version=1"},
        {"command": ["++urlvr.anything=${oc.env:SERVICE_TOKEN}"]},
    ],
)
def test_secrets_are_found(config, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "s3cr3t")
    assert Redactor(config).redact({"lines": ["a s3cr3t b", 1]}) == {"lines": ["a <redacted> b", 1]}


def test_long_environment_value_is_redacted_under_any_name():
    assert Redactor({"env_vars": {"ACME": "0123456789abcdef"}}).redact("0123456789abcdef") == "<redacted>"


def test_ordinary_settings_are_unchanged(tmp_path):
    config = {
        "data": {"prompt_key": "prompt", "reward_fn_key": "data_source", "tokenizer": "some/name"},
        "actor": {"loss_agg_mode": "token-mean", "ppo_max_token_len_per_gpu": 16384},
        "env_vars": {"NCCL_DEBUG": "WARN", "HF_HOME": str(tmp_path), "HF_HUB_DISABLE_IMPLICIT_TOKEN": "true"},
        "urlvr": {"judge_url": "http://judge.invalid:8000/v1", "judge_key_file": str(tmp_path)},
    }
    assert Redactor(config).redact(config) == config


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text("XYZ019+/=.$", min_size=6, max_size=60), min_size=1, max_size=4), st.sampled_from(" '\"\\"))
def test_printed_secret_is_fully_redacted(parts, separator):
    config = {"env_vars": {"API_KEY": separator.join(parts)}}
    redactor = Redactor(config)
    for line in [*pprint.pformat(config).splitlines(), json.dumps(config)]:
        assert not any(part in redactor.redact(line) for part in parts)
