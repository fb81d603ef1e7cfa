# @package _global_
# EMPO (arXiv 2504.05812): the size of an answer's cluster, with the GSPO loss.
reward: {reward_manager: {name: semantic_cluster}}
urlvr: {preset: empo}
algorithm: {adv_estimator: grpo}
data: {train_batch_size: 256, max_response_length: 3072}
actor_rollout_ref:
  rollout: {n: 16}
  actor:
    ppo_mini_batch_size: 32
    policy_loss: {loss_mode: gspo}
    loss_agg_mode: seq-mean-token-mean
    clip_ratio_low: 3.0e-4
    clip_ratio_high: 4.0e-4
    optim: {lr: 5.0e-7, weight_decay: 0.0}
