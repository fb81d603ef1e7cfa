"""What verl's own trainer rejects once it has read the data, which is before it takes a GPU."""

import pandas as pd
import pytest

from verl_urlvr.errors import UrlvrError
from verl_urlvr.plugin.config import selection
from verl_urlvr.plugin.config.compose import compose_config


def load_data(model, directory, name, batch, *overrides):
    from verl.trainer.ppo.v1 import get_trainer_cls

    file = directory / "unlabelled.parquet"
    pd.DataFrame({"prompt": [[{"role": "user", "content": text}] for text in ("a", "b", "c" * 99)]}).to_parquet(file)
    config = compose_config(
        [
            f"{selection.REWARD_NAME_KEY}={name}",
            f"actor_rollout_ref.model.path={model}",
            "actor_rollout_ref.rollout.name=vllm",
            "actor_rollout_ref.rollout.n=2",
            f"data.train_files={file}",
            f"data.val_files={file}",
            f"data.train_batch_size={batch}",
            "data.max_prompt_length=50",
            "data.filter_overlong_prompts_workers=null",
            *overrides,
        ]
    )
    trainer = get_trainer_cls("sync")(config=config)
    trainer._init_tokenizer()
    trainer._init_dataloader()


@pytest.mark.parametrize(
    ("name", "batch", "message"),
    [
        ("majority_vote", 3, "exceeds the 2 prompts"),
        ("ground_truth", 2, "rows with no reward_model.ground_truth"),
        ("next_token", 2, r"reads extra_info\.\w+, which .* lacks"),
        ("verifier", 2, "checker"),
    ],
)
def test_unusable_data_is_rejected(tiny_model, tmp_path, name, batch, message):
    with pytest.raises(UrlvrError, match=message):
        load_data(tiny_model, tmp_path, name, batch)


@pytest.mark.parametrize("setting", ["logit_scale", "logits_scaling", "final_logit_softcapping"])
def test_self_certainty_is_rejected_where_fused_kernels_ignore_part_of_head(tiny_model, tmp_path, setting):
    model = "actor_rollout_ref.model"
    head = f"++{model}.override_config.{setting}=3.0"
    with pytest.raises(UrlvrError, match="use_fused_kernels=True leaves out"):
        load_data(tiny_model, tmp_path, "self_certainty", 2, head, f"{model}.use_fused_kernels=true")
