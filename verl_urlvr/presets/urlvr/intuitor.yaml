# @package _global_
# Intuitor (arXiv 2505.19590): GRPO on self-certainty, with a KL loss.
reward: {reward_manager: {name: self_certainty}}
urlvr: {preset: intuitor}
algorithm: {adv_estimator: grpo}
data: {train_batch_size: 128, max_prompt_length: 512, max_response_length: 3072}
actor_rollout_ref:
  rollout: {n: 8}
  actor:
    ppo_mini_batch_size: 128
    use_kl_loss: true
    kl_loss_coef: 0.005
    optim: {lr: 3.0e-6, lr_warmup_steps_ratio: 0.1}
