# @package _global_
# TTRL (arXiv 2504.16084): 64 rollouts vote and 32 are trained on.
reward: {reward_manager: {name: majority_vote}}
urlvr: {preset: ttrl, votes: 64, schedule: test_time}
algorithm: {adv_estimator: grpo}
data: {train_batch_size: 8, max_response_length: 3072}
actor_rollout_ref:
  # The paper samples Qwen2.5-Math and reasoning models at temperature 1.
  rollout: {n: 32, temperature: 0.6}
  actor:
    ppo_mini_batch_size: 1
    use_kl_loss: true
    kl_loss_coef: 0.001
    optim: {lr: 5.0e-7, lr_scheduler_type: cosine, lr_warmup_steps_ratio: 0.03}
