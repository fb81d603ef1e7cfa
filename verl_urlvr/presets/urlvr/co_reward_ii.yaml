# @package _global_
# Co-rewarding-II (arXiv 2508.00410): a moving average of the policy votes, and is the KL reference.
reward: {reward_manager: {name: teacher_vote}}
urlvr:
  preset: co_reward_ii
  teacher: {kind: moving_average, update_rate: 0.01, final_update_rate: 1.0e-5}
algorithm: {adv_estimator: grpo}
data: {train_batch_size: 128, max_response_length: 3072}
actor_rollout_ref:
  rollout: {n: 8}
  actor:
    ppo_mini_batch_size: 128
    use_kl_loss: true
    kl_loss_coef: 0.001
    optim: {lr: 3.0e-6, lr_scheduler_type: cosine, lr_warmup_steps_ratio: 0.1}
