# @package _global_
# R-Zero (arXiv 2508.05004): a challenger and a solver train alternately. Pass --topic to `urlvr train`.
reward: {reward_manager: {name: challenger_solver}}
urlvr: {preset: r_zero}
algorithm: {adv_estimator: grpo}
data: {train_batch_size: 512, max_response_length: 4096}
actor_rollout_ref:
  rollout: {n: 5}
  actor:
    # The solver's. `urlvr train` sets 16 for the challenger.
    ppo_mini_batch_size: 128
    use_kl_loss: true
    kl_loss_coef: 0.01
    optim: {lr: 1.0e-6}
