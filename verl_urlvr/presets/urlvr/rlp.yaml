# @package _global_
# RLP (arXiv 2510.01265): a thought is rewarded by the gain in log-probability of a text's next token.
reward: {reward_manager: {name: information_gain}}
urlvr: {preset: rlp}
# The paper's advantage, G/(G-1) times the distance from the group's mean, is RLOO's. Its moving-average baseline is
# the same for a whole group and cancels there, so no second model is kept.
algorithm: {adv_estimator: rloo}
data: {train_batch_size: 512, max_response_length: 2048}
actor_rollout_ref:
  rollout: {n: 16, temperature: 0.7}
  actor:
    use_kl_loss: false
    optim: {lr: 1.0e-6}
