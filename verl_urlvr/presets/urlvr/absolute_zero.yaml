# @package _global_
# Absolute Zero (arXiv 2505.03335): one model proposes and solves tasks about programs. Pass --topic to `urlvr train`.
reward: {reward_manager: {name: program_self_play}}
urlvr: {preset: absolute_zero, program_seconds: 10}
# The reward computes this estimator's advantages itself, for each task type and role.
algorithm: {adv_estimator: reinforce_plus_plus}
data: {train_batch_size: 64, max_prompt_length: 6144, max_response_length: 8096}
actor_rollout_ref:
  rollout: {n: 1}
  actor:
    optim: {lr: 1.0e-6}
