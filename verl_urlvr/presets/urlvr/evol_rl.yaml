# @package _global_
# EVOL-RL (arXiv 2509.15194): a vote of 64 with a bonus for novel responses; 32 are trained on.
reward: {reward_manager: {name: novelty_vote}}
urlvr: {preset: evol_rl, votes: 64, schedule: test_time}
algorithm: {adv_estimator: grpo}
data: {train_batch_size: 8, max_response_length: 12288}
actor_rollout_ref:
  rollout: {n: 32, temperature: 1.0}
  actor:
    clip_ratio_high: 0.28
    entropy_coeff: 0.003
    ppo_mini_batch_size: 1
    use_kl_loss: true
    kl_loss_coef: 0.001
    optim: {lr: 5.0e-7, lr_scheduler_type: cosine, lr_warmup_steps_ratio: 0.03}
