# @package _global_
# TraPO (arXiv 2512.13106): labelled prompts select the unlabelled ones to train on. It needs more than 8 epochs.
reward: {reward_manager: {name: pass_rate_matching}}
urlvr: {preset: trapo}
algorithm: {adv_estimator: grpo}
data: {train_batch_size: 128}
actor_rollout_ref:
  rollout: {n: 8}
  actor:
    ppo_mini_batch_size: 64
    use_kl_loss: true
    kl_loss_coef: 0.001
    optim: {lr: 1.0e-6}
