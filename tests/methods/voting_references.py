"""The voting methods' formulas by enumeration, in plain Python. An answer is a string, or None for no answer."""

import itertools
import statistics
from collections import Counter
from fractions import Fraction


def count_votes(answers):
    return Counter(answer for answer in answers if answer)


def find_majority(answers):
    counts = count_votes(answers)
    return next((answer for answer in counts if counts[answer] == max(counts.values())), None)


def score_matches(answers, target):
    return [float(answer is not None and answer == target) for answer in answers]


def compute_imitation_advantages(answers, all_votes):
    counts, majority = count_votes(all_votes), find_majority(all_votes)
    lead = counts.pop(majority, 0)
    runner_up = max(counts.values(), default=0)
    return [(lead - runner_up) / (lead + runner_up) if score else 0 for score in score_matches(answers, majority)]


def standardize_rewards(rewards):
    mean = sum(rewards) / len(rewards)
    deviation = (sum((reward - mean) ** 2 for reward in rewards) / len(rewards)) ** 0.5
    return [(reward - mean) / deviation if deviation else 0.0 for reward in rewards]


def enumerate_win_probabilities(pool, group_size):
    probabilities = []
    for index, answer in enumerate(pool[:group_size]):
        outcomes = []
        for context in itertools.combinations(pool[:index] + pool[index + 1 :], group_size - 1):
            counts = count_votes([answer, *context])
            winners = [each for each in counts if counts[each] == max(counts.values())]
            outcomes.append(Fraction(answer in winners, max(1, len(winners))))
        probabilities.append(float(sum(outcomes) / len(outcomes)))
    return probabilities


def compute_gmae_step(pools, group_size):
    """Return each pool's win probabilities and scaled advantages, and the scale."""
    probabilities, advantages, plain = [enumerate_win_probabilities(pool, group_size) for pool in pools], [], []
    for pool, row in zip(pools, probabilities, strict=True):
        expectation = [0.0] * group_size
        for rewards in itertools.product((0, 1), repeat=group_size):
            weight = 1.0
            for reward, probability in zip(rewards, row, strict=True):
                weight *= probability if reward else 1 - probability
            expectation = [a + weight * b for a, b in zip(expectation, standardize_rewards(rewards), strict=True)]
        advantages.append(expectation)
        plain += standardize_rewards(score_matches(pool[:group_size], find_majority(pool[:group_size])))
    rms = statistics.fmean(value**2 for row in advantages for value in row) ** 0.5
    scale = max(1, statistics.fmean(value**2 for value in plain) ** 0.5 / rms) if rms >= 1e-6 else 1
    return probabilities, [[scale * value for value in row] for row in advantages], scale


def select_ddrl_rollouts(pool, group_size):
    """Return the advantage of each trained rollout, by index."""
    counts, majority = count_votes(pool), find_majority(pool)
    order = [i for count in range(len(pool), -1, -1) for i, answer in enumerate(pool) if counts[answer] == count]
    chosen = [order.pop(0) for _ in range(min(counts[majority], group_size // 2))]
    while order and len(chosen) < group_size:
        chosen.append(order.pop())
    return {index: 1.0 if majority and pool[index] == majority else -1.0 for index in sorted(chosen)}


def compute_scrl_rewards(pool, entropies):
    counts, rewards = count_votes(pool), []
    overall = sum(map(Fraction, entropies)) / len(pool)
    for answer in pool:
        if answer is None:
            rewards.append(-1.0)
            continue
        share = Fraction(counts[answer], len(pool))
        own = sum(Fraction(h) for h, each in zip(entropies, pool, strict=True) if each == answer) / counts[answer]
        leads = (share - Fraction(count, len(pool)) for other, count in counts.items() if other != answer)
        is_positive = share >= Fraction(3, 8) and all(lead > Fraction(1, 8) for lead in leads)
        is_negative = share < Fraction(1, 8) and own >= overall
        rewards.append(float(is_positive * share + is_negative * (share - Fraction(1, 8)) - (own - overall) / 10))
    return rewards


def find_harmonic_label(original, restated):
    best_answer, best_rank = None, (0, 0)
    for answer in original:
        if answer and answer in restated:
            counts = original.count(answer), restated.count(answer)
            rank = round(statistics.harmonic_mean(counts), 9), sum(counts)
            if rank > best_rank:
                best_answer, best_rank = answer, rank
    return best_answer


def compute_evol_rewards(pool, vectors):
    valid, majority = [index for index, answer in enumerate(pool) if answer], find_majority(pool)
    rewards = [-1.0] * len(pool)

    def compute_similarity(i, j):
        products = [
            sum(x * y for x, y in zip(vectors[a], vectors[b], strict=True)) for a, b in ((i, j), (i, i), (j, j))
        ]
        return min(1, max(0, products[0] / (products[1] * products[2]) ** 0.5))

    for is_majority, floor in ((True, 0.5), (False, -1)) if len(valid) > 1 else ():
        side = [index for index in valid if (pool[index] == majority) == is_majority]
        novelties = []
        for i in side:
            mean = statistics.fmean([compute_similarity(i, j) for j in side if j != i] or [0])
            novelties.append(1 - mean / 2 - max(compute_similarity(i, j) for j in valid if j != i) / 2)
        for index, novelty in zip(side, novelties, strict=True):
            span = max(novelties) - min(novelties)
            position = 1 if len(side) == 1 else 0.5 if span < 1e-6 else (novelty - min(novelties)) / span
            rewards[index] = floor + position / 2
    return rewards


class CumulativeVoteReference:
    """Keeps every visit's answers, and counts them again at each step."""

    def __init__(self, decay=1):
        self.decay, self.visits, self.streaks = decay, {}, Counter()

    def score_step(self, groups):
        """Return the rewards for `groups`, each a prompt, its votes, and how many of them are trained on."""
        rewards = {}
        for prompt in {prompt for prompt, _, _ in groups}:
            own = {index: group for index, group in enumerate(groups) if group[0] == prompt}
            visits = self.visits.setdefault(prompt, [])
            visits.append([answer for _, answers, _ in own.values() for answer in answers])
            totals = {}
            for age, answers in zip(range(len(visits) - 1, -1, -1), visits, strict=True):
                for answer in filter(None, answers) if self.decay**age else ():
                    totals[answer] = totals.get(answer, 0) + Fraction(self.decay) ** age
            target = next((answer for answer in totals if totals[answer] == max(totals.values())), None)
            rewards |= {index: score_matches(answers[:size], target) for index, (_, answers, size) in own.items()}
            is_constant = all(len(set(rewards[index])) == 1 for index in own)
            self.streaks[prompt] = self.streaks[prompt] + len(own) if is_constant else 0
        return [rewards[index] for index in range(len(groups))]


class TrapoReference:
    def __init__(self, warmup_epochs):
        self.warmup_epochs, self.histories, self.references = warmup_epochs, {}, {}

    def score_step(self, groups):
        """Return the rewards and whether each is trained on, for `groups`, each a prompt, its label and its answers."""
        rewards, candidates = [], []
        for prompt, label, answers in groups:
            rewards.append(score_matches(answers, label or find_majority(answers)))
            top_counts = [count for _, count in count_votes(answers).most_common(2)]
            is_tied = not label and len(top_counts) == 2 and top_counts[0] == top_counts[1]
            self.histories.setdefault(prompt, []).append(0 if is_tied else Fraction(sum(rewards[-1])) / len(answers))
            if label:
                self.references[prompt] = self.histories[prompt]
            elif len(self.histories[prompt]) > self.warmup_epochs and prompt not in candidates:
                candidates.append(prompt)
        scores = {prompt: self.compute_score(self.histories[prompt]) for prompt in candidates if self.references}
        best = sorted(scores, key=lambda prompt: -scores[prompt])[: max(1, len(scores) // 10)]
        selected = [prompt for prompt in scores if prompt in best or scores[prompt] >= 0.4]
        self.references |= {prompt: list(self.histories[prompt]) for prompt in selected}
        return rewards, [bool(label) or prompt in selected for prompt, label, _ in groups]

    def compute_score(self, history):
        length = min(map(len, [history, *self.references.values()]))
        pairs = [[list(map(float, row[:length])) for row in (history, each)] for each in self.references.values()]
        values = [statistics.correlation(x, y) if len(set(x)) > 1 and len(set(y)) > 1 else 0 for x, y in pairs]
        return round(statistics.fmean(values), 9)
