# @package _global_
# The settings of TTRL (arXiv 2504.16084), with 8 rollouts whose votes accumulate, and prompt skipping.
reward: {reward_manager: {name: cumulative_vote}}
urlvr: {preset: cumulative_ttrl, schedule: test_time}
algorithm: {adv_estimator: grpo}
data: {train_batch_size: 8, max_response_length: 3072}
actor_rollout_ref:
  rollout: {n: 8, temperature: 0.6}
  actor:
    ppo_mini_batch_size: 1
    use_kl_loss: true
    kl_loss_coef: 0.001
    optim: {lr: 5.0e-7, lr_scheduler_type: cosine, lr_warmup_steps_ratio: 0.03}
