# @package _global_
# SCRL (arXiv 2603.19880): 32 rollouts give positive and negative labels, and 16 are trained on.
reward: {reward_manager: {name: selective_vote}}
urlvr: {preset: scrl, votes: 32, schedule: test_time}
algorithm: {adv_estimator: grpo}
data: {train_batch_size: 8, max_response_length: 3072}
actor_rollout_ref:
  rollout: {n: 16, temperature: 0.6}
  actor:
    ppo_mini_batch_size: 1
    use_kl_loss: true
    kl_loss_coef: 0.001
    optim: {lr: 5.0e-7, lr_scheduler_type: cosine, lr_warmup_steps_ratio: 0.03}
