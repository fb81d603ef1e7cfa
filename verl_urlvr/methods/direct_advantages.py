"""The settings check shared by rewards that return `Result.advantages`."""

from collections.abc import Iterator

from verl_urlvr.rewards.contract import Options, SettingGetter


class DirectAdvantageOptions(Options):
    """The base options of a reward whose advantages replace the output of verl's estimator."""

    def collect_config_errors(self, get_setting: SettingGetter) -> Iterator[str]:
        if get_setting(key := "algorithm.use_kl_in_reward"):
            yield (
                f"{key}=True would have no effect, since this reward computes its own advantages. Set it to false, "
                "and use actor_rollout_ref.actor.use_kl_loss."
            )
        if weights := get_setting("urlvr.weights"):
            yield f"urlvr.weights={weights} has a reward that computes its own advantages. Use that reward alone."
