# @package _global_
# RLPT (arXiv 2509.19249): GRPO on predicting the next or a hidden sentence, scored by a judge.
reward: {reward_manager: {name: next_segment}}
# The paper's judge is a separate model: set its address as urlvr.judge_url. Otherwise the policy judges.
urlvr: {preset: rlpt}
algorithm: {adv_estimator: grpo}
data: {train_batch_size: 512, max_response_length: 8192}
actor_rollout_ref:
  rollout: {n: 8, temperature: 1.0}
  actor:
    use_kl_loss: false
    optim: {lr: 1.0e-6}
