"""The server behaves as verl's vLLM server does. It is plain asyncio, so these tests replace the model's process."""

import asyncio
import pickle
from dataclasses import replace

import pytest

from verl_urlvr.errors import ConfigError
from verl_urlvr.local.request import Completion
from verl_urlvr.plugin.cpu.protocol import ServerOptions, build_output, build_request
from verl_urlvr.plugin.cpu.server import ServerSleepingError, TransformersServer

OPTIONS = ServerOptions(prompt_length=10, response_length=6, max_model_len=30, vocabulary_size=50, seed=7)


@pytest.mark.parametrize(
    ("prompt_length", "params", "expected"),
    [
        (4, {}, 6),
        (13, {}, 3),
        (20, {}, 1),
        (4, {"max_tokens": 20}, 20),
        (4, {"max_new_tokens": 9}, 9),
        (4, {"max_tokens": 0}, 1),
        (25, {"max_tokens": 20}, 5),
    ],
)
def test_max_tokens(prompt_length, params, expected):
    assert build_request([3] * prompt_length, params, OPTIONS).max_tokens == expected


@pytest.mark.parametrize(
    ("prompt", "params", "error", "message"),
    [
        ([3] * 30, {}, ValueError, "fills the context"),
        ([50], {}, ValueError, "vocabulary"),
        ([3], {"do_sample": True}, TypeError, "do_sample"),
        ([3], {"raw_logprobs": True}, TypeError, "raw_logprobs"),
        ([3], {"max_tokens": 2, "max_new_tokens": 2}, TypeError, "max_new_tokens"),
        ([3], {"prompt_logprobs": 21}, ValueError, "at most 20"),
        ([3], {"temperature": 2.5}, ValueError, "at most 2"),
        ([3], {"stop_token_ids": (4,)}, TypeError, "list"),
    ],
)
def test_invalid_request_is_rejected(prompt, params, error, message):
    with pytest.raises(error, match=message):
        build_request(prompt, params, OPTIONS)


def test_prompt_log_probs_are_shifted_and_padded():
    request = build_request([3, 4], {"prompt_logprobs": 2}, OPTIONS)
    output = build_output(request, Completion([9], [-1.0], "length", [{8: -0.5, 4: -2.0}]), False, 3)
    assert output["extra_fields"]["prompt_ids"] == [[8, 4], [0, 0]]
    assert output["extra_fields"]["prompt_logprobs"] == [[-0.5, -2.0], [0.0, 0.0]]
    assert (output["log_probs"], output["stop_reason"]) == (None, "completed")


def run_with_timeout(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, 20))


def submit_request(server, prompt=(3,), **params):
    return asyncio.ensure_future(server.generate(list(prompt), params, "id"))


def test_concurrent_requests_form_one_batch():
    from verl.workers.rollout.replica import TokenOutput

    async def run_scenario():
        server = TransformersServer(OPTIONS)
        await server.set_global_steps(4)
        replies = [submit_request(server, [token], logprobs=True) for token in (3, 4, 5)]
        batch = await server.get_next_batch()
        await server.finish_batch([Completion([request.prompt_ids[0] + 10], [-1.0]) for request in batch])
        return await asyncio.gather(*replies)

    outputs = pickle.loads(pickle.dumps(run_with_timeout(run_scenario())))
    assert all(isinstance(output, TokenOutput) for output in outputs)
    assert [output.token_ids for output in outputs] == [[13], [14], [15]]
    assert (outputs[0].log_probs, outputs[0].extra_fields["global_steps"]) == ([-1.0], 4)


def test_seeds_differ_within_group_and_repeat_across_runs():
    async def collect_seeds(prompts, options=OPTIONS, step=1):
        server = TransformersServer(options)
        await server.set_global_steps(step)
        for prompt in prompts:
            submit_request(server, [prompt])
        return {(request.prompt_ids, request.seed) for request in await server.get_next_batch()}

    first = run_with_timeout(collect_seeds([3, 3, 3, 4]))
    assert len({seed for _, seed in first}) == 4
    assert run_with_timeout(collect_seeds([4, 3, 3, 3])) == first
    assert not run_with_timeout(collect_seeds([3, 3, 3, 4], step=2)) & first
    assert not run_with_timeout(collect_seeds([3, 3, 3, 4], replace(OPTIONS, seed=8))) & first
    # As in verl, full determinism gives every request the same seed.
    assert run_with_timeout(collect_seeds([3, 3], replace(OPTIONS, full_determinism=True))) == {((3,), 7)}


def test_sleep_drains_then_rejects_requests():
    async def run_scenario():
        server = TransformersServer(OPTIONS)
        submit_request(server)
        await server.get_next_batch()
        sleeping = asyncio.ensure_future(server.sleep())
        await asyncio.sleep(0.01)
        assert not sleeping.done()
        await server.finish_batch([Completion([1], [0.0])])
        await sleeping
        with pytest.raises(ServerSleepingError):
            await submit_request(server)
        await server.wake_up()
        submit_request(server)
        assert len(await server.get_next_batch()) == 1

    run_with_timeout(run_scenario())


def test_abort_returns_partial_responses_and_blocks_or_rejects_new_requests():
    async def run_scenario():
        server = TransformersServer(OPTIONS)
        running = submit_request(server)
        await server.get_next_batch()
        waiting = submit_request(server)
        aborting = asyncio.ensure_future(server.abort_all_requests())
        await server.wait_for_interruption()
        await server.finish_batch([Completion([9], [-1.0], "abort")])
        await aborting
        for reply, tokens in [(await running, [9]), (await waiting, [])]:
            assert (reply.fields["token_ids"], reply.fields["stop_reason"]) == (tokens, "aborted")

        await server.abort_all_requests(reject_request=True)
        assert (await submit_request(server)).fields["stop_reason"] == "aborted"

        await server.abort_all_requests()
        blocked, batch = submit_request(server), asyncio.ensure_future(server.get_next_batch())
        await asyncio.sleep(0.2)
        assert not blocked.done() and not batch.done()
        await server.resume_generation()
        assert len(await batch) == 1

    run_with_timeout(run_scenario())


def test_invalid_request_fails_alone_and_failed_batch_fails_all():
    async def run_scenario():
        server = TransformersServer(OPTIONS)
        valid, invalid = submit_request(server), submit_request(server, top_p=2)
        with pytest.raises(ConfigError, match="top_p"):
            await invalid
        assert len(await server.get_next_batch()) == 1
        await server.finish_batch("out of memory")
        with pytest.raises(RuntimeError, match="out of memory"):
            await valid

    run_with_timeout(run_scenario())
