# @package _global_
# ERPO (arXiv 2609.09135): programs vote by their outputs, and only the worse half of a group is trained on.
reward: {reward_manager: {name: code_consensus}}
urlvr: {preset: erpo, answer_type: exact, entropy_target: 0.5}
algorithm: {adv_estimator: grpo}
data: {train_batch_size: 16}
actor_rollout_ref:
  rollout: {n: 16}
  actor:
    use_kl_loss: true
    kl_loss_coef: 0.001
    optim: {lr: 5.0e-7}
