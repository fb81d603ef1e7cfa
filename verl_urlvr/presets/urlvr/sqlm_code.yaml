# @package _global_
# SQLM for code (arXiv 2508.03682): PPO on problems and tests that the policy writes. Pass --topic to `urlvr train`.
reward: {reward_manager: {name: self_testing}}
urlvr: {preset: sqlm_code, answer_type: exact}
algorithm: {adv_estimator: gae}
critic:
  model: {path: "${actor_rollout_ref.model.path}"}
data: {max_prompt_length: 512, max_response_length: 512}
actor_rollout_ref:
  rollout: {n: 4}
  actor:
    optim: {lr: 1.0e-6}
