"""A user's task file. A random model solves it sometimes, since its answer is its first letter from a to d."""

from verl_urlvr import checker, generator


@generator("letters", max_difficulty=3)
def generate_letter_problem(rng, difficulty):
    allowed = "".join(rng.sample("abcd", 4 - difficulty))
    return {"question": f"Pick from {allowed}, {rng.randrange(4)}.", "allowed": allowed}


@checker
def is_allowed(answer, allowed):
    return answer in list(allowed)
