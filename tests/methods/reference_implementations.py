"""The methods' formulas in plain Python on `harness.Reference`, sharing no code with the package."""

import json
import math
from statistics import fmean

import numpy as np
import tiny

CUE, CLOSE = "\nThe final answer is \\boxed{", "}"


def make_model_with_lines(directory):
    """The tiny model, with a line break added to a fifth of its tokens, so that its noise comes in steps."""
    file = tiny.make_model(directory) / "tokenizer.json"
    tokenizer = json.loads(file.read_text())
    vocabulary = tokenizer["model"]["vocab"]
    for character in "!\"#%&'()*+-/;=?@^_`|~":
        vocabulary[f"{character}\n"] = vocabulary.pop(character)
    file.write_text(json.dumps(tokenizer))
    return file.parent


def compute_grpo_advantages(rewards):
    rewards = np.array(rewards, float)
    return (rewards - rewards.mean()) / (rewards.std(ddof=1) + 1e-6)


def compute_covo_rewards(reference, prompt, responses, answers, *, released=False, temperature=1.0):
    """CoVo's rewards, each state and answer scored in a pass of its own, and the tokens that those passes read."""
    distinct, token_count, vectors, curiosities = sorted(set(answers) - {None}), 0, [], []
    for response, response_answer in zip(responses, answers, strict=True):
        ends, hits = _find_step_ends(reference, response), []
        for end in ends if response_answer else []:
            distances = {}
            for answer in distinct if len(distinct) > 1 else []:
                probe = reference.tokenizer.encode(CUE + answer + CLOSE, add_special_tokens=False)
                scored = reference.log_probs(prompt + response[:end], probe)
                distances[answer] = -scored[0 if released else len(CUE) :].mean().item()
                token_count += len(prompt) + end + len(probe) - 1
            hits.append(not distances or distances[response_answer] == min(distances.values()))
        misses = [index + released for index, hit in enumerate(hits) if not hit]
        con, vol = (sum(hits) / len(hits), max(misses, default=0) / len(hits)) if response_answer else (0, 0)
        vectors.append((con * math.cos(vol), con * math.sin(vol)))
        log_p, terms = reference.log_probs(prompt, response, temperature).tolist(), []
        for start, end in zip([0, *ends], ends, strict=False):
            probabilities = [math.exp(value) for value in log_p[start:end]]
            divergence = sum(
                p / sum(probabilities) * math.log(p / sum(probabilities) * len(probabilities)) for p in probabilities
            )
            terms.append(-fmean(log_p[start:end]) - math.log(1 + divergence))
        curiosities.append(fmean(terms or [0]))
    rewards = []
    for response_answer, curiosity in zip(answers, curiosities, strict=True):
        length = math.hypot(
            *np.mean([v for v, answer in zip(vectors, answers, strict=True) if answer == response_answer], axis=0)
        )
        total = float(length > 0.5 - 1e-9 and len(distinct) > 1) if released else length + curiosity
        rewards.append(total if response_answer else 0.0)
    return rewards, token_count


def _find_step_ends(reference, response):
    """For noise, which is taken to hold no display mathematics."""
    ends, line = [], ""
    for count, token in enumerate(response, 1):
        piece = reference.decode_text([token])
        line += piece
        if piece:
            last = count
        if piece.endswith("\n"):
            ends, line = [*ends, count] if line.strip() else ends, ""
    return [*ends, last] if line.strip() else ends
