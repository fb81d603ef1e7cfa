# @package _global_
# Co-Reward (arXiv 2508.00410): a question and its rephrasing, each scored by the other's majority.
reward: {reward_manager: {name: rephrased_vote}}
urlvr: {preset: co_reward, own_vote: false}
algorithm: {adv_estimator: grpo}
data: {train_batch_size: 128, max_response_length: 3072}
actor_rollout_ref:
  rollout: {n: 8}
  actor:
    ppo_mini_batch_size: 128
    use_kl_loss: true
    kl_loss_coef: 0.005
    optim: {lr: 3.0e-6, lr_scheduler_type: cosine, lr_warmup_steps_ratio: 0.1}
