# @package _global_
# SRT (arXiv 2505.21444): RLOO on the majority vote, with KL in the reward; prompts with no answer are dropped.
reward: {reward_manager: {name: majority_vote}}
urlvr: {preset: srt, min_agreement: 0.0}
algorithm:
  adv_estimator: rloo
  use_kl_in_reward: true
  kl_penalty: low_var_kl
  kl_ctrl: {kl_coef: 0.001}
data: {train_batch_size: 16, max_response_length: 3072}
actor_rollout_ref:
  rollout: {n: 32}
  actor:
    ppo_mini_batch_size: 16
    optim: {lr: 1.0e-6}
