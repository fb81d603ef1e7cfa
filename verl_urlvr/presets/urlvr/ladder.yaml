# @package _global_
# LADDER (arXiv 2503.00735): GRPO on integrals and on a tree of easier variants that the policy writes.
reward: {reward_manager: {name: easier_variants}}
urlvr: {preset: ladder}
algorithm: {adv_estimator: grpo}
actor_rollout_ref:
  actor:
    use_kl_loss: true
    kl_loss_coef: 0.001
