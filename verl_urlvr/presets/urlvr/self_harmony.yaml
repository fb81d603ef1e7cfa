# @package _global_
# Self-Harmony (arXiv 2511.01191): a question and the policy's restatement share a label, by harmonic mean.
reward: {reward_manager: {name: harmonic_vote}}
urlvr: {preset: self_harmony, schedule: test_time}
algorithm: {adv_estimator: grpo}
data: {train_batch_size: 128, max_response_length: 3072}
actor_rollout_ref:
  rollout: {n: 16}
  actor:
    ppo_mini_batch_size: 128
    use_kl_loss: true
    kl_loss_coef: 0.005
    optim: {lr: 3.0e-6, lr_scheduler_type: cosine, lr_warmup_steps_ratio: 0.1}
