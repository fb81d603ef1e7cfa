# @package _global_
# SQLM (arXiv 2508.03682): one model proposes and solves. Pass --topic to `urlvr train`.
reward: {reward_manager: {name: self_questioning}}
urlvr: {preset: sqlm}
algorithm: {adv_estimator: grpo}
actor_rollout_ref:
  rollout: {n: 4}
  actor:
    use_kl_loss: true
    kl_loss_coef: 0.001
    optim: {lr: 1.0e-6}
