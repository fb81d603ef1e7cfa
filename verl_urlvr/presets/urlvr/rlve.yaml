# @package _global_
# RLVE (arXiv 2511.07317): exact checkers on problems whose difficulty adapts. Pass --task to `urlvr train`.
reward: {reward_manager: {name: verifier}}
urlvr: {preset: rlve}
algorithm: {adv_estimator: grpo}
data: {train_batch_size: 128}
actor_rollout_ref:
  rollout: {n: 16}
  actor:
    use_kl_loss: false
    clip_ratio_low: 0.2
    clip_ratio_high: 0.28
    optim: {lr: 2.0e-6}
