# @package _global_
# RENT (arXiv 2505.22660): GRPO on minus the mean entropy, and -7 for a response with no answer.
reward: {reward_manager: {name: token_entropy}}
urlvr: {preset: rent, no_answer_reward: -7.0}
algorithm: {adv_estimator: grpo}
data: {max_response_length: 3072}
actor_rollout_ref:
  rollout: {n: 5}
  actor:
    use_kl_loss: true
    kl_loss_coef: 0.001
    optim: {lr: 1.0e-6}
