"""A user's task file for the tiny model of external_models.py."""

from verl_urlvr import checker, generator


@generator("sums")
def generate_sum(rng, difficulty):
    addends = rng.sample(range(1, 5), 2)
    return {"question": "{}+{}".format(*addends), "addends": addends}


@checker
def is_sum(answer, addends):
    return int(answer) == sum(addends)
