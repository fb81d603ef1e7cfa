# @package _global_
# RLSF (arXiv 2507.21931): PPO on the margin between the two most probable tokens over the answer.
reward: {reward_manager: {name: probability_disparity}}
urlvr: {preset: rlsf}
algorithm:
  adv_estimator: gae
  gamma: 0.98
  lam: 0.95
  use_kl_in_reward: true
  kl_ctrl: {kl_coef: 0.05}
critic:
  model: {path: "${actor_rollout_ref.model.path}"}
actor_rollout_ref:
  # The reward reads logits, which fused kernels do not return.
  model: {use_fused_kernels: false}
  rollout: {n: 10, temperature: 0.7}
  actor:
    clip_ratio: 0.2
    optim: {lr: 5.0e-5}
