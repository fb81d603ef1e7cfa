# @package _global_
# RPT (arXiv 2506.08007): GRPO on reasoning about a text's next token.
reward: {reward_manager: {name: next_token}}
urlvr: {preset: rpt}
# The paper turns on dynamic sampling (algorithm.filter_groups) from step 500 of 1,000.
algorithm: {adv_estimator: grpo}
data: {train_batch_size: 256, max_response_length: 8192}
actor_rollout_ref:
  rollout: {n: 8, temperature: 0.8}
  actor:
    use_kl_loss: false
    optim: {lr: 1.0e-6}
