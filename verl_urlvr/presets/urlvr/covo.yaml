# @package _global_
# CoVo (arXiv 2506.08745), as its released code trains it: REINFORCE++ on a reward of 0 or 1, with no curiosity.
reward: {reward_manager: {name: trajectory_consistency}}
urlvr:
  preset: covo
  score_cue: true
  volatility_origin: 1
  binary_threshold: 0.5
  curiosity: none
  skip_uninformative: true
algorithm:
  adv_estimator: reinforce_plus_plus
  use_kl_in_reward: true
  kl_ctrl: {kl_coef: 1.0e-4}
data: {train_batch_size: 16, max_response_length: 2048}
actor_rollout_ref:
  # Prefix sharing reads logits, which fused kernels do not return.
  model: {use_fused_kernels: false}
  rollout: {n: 16}
  actor:
    # The script's training batch is 32 responses. verl counts prompts.
    ppo_mini_batch_size: 2
    optim: {lr: 5.0e-7}
