# @package _global_
# EM-RL (arXiv 2505.15134): RLOO on minus the summed token entropy.
reward: {reward_manager: {name: token_entropy}}
urlvr: {preset: em_rl, aggregate: sum}
algorithm: {adv_estimator: rloo}
data: {train_batch_size: 512}
actor_rollout_ref:
  rollout: {n: 4}
  actor:
    use_kl_loss: true
    kl_loss_coef: 0.001
    optim: {lr: 1.0e-6}
