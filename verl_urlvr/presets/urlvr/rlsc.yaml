# @package _global_
# RLSC (arXiv 2506.06395): likelihood training on the policy's own samples, each weighted by its probability plus 0.1.
reward: {reward_manager: {name: probability}}
urlvr: {preset: rlsc, literal: true, advantage: shift}
algorithm: {adv_estimator: no_baseline}
data: {max_response_length: 3072}
actor_rollout_ref:
  rollout: {n: 16, temperature: 0.5}
  actor:
    # verl's name for minus the log-probability times the advantage, with no ratio and no clipping.
    policy_loss: {loss_mode: gpg}
    loss_agg_mode: seq-mean-token-sum
    optim: {lr: 1.0e-5}
