# @package _global_
# SeRL (arXiv 2505.20347): REINFORCE++ on questions that the policy writes, with the data as seeds.
reward: {reward_manager: {name: self_instruct}}
urlvr: {preset: serl}
algorithm:
  adv_estimator: reinforce_plus_plus
  use_kl_in_reward: true
  kl_ctrl: {kl_coef: 1.0e-4}
data: {train_batch_size: 16, max_prompt_length: 1024, max_response_length: 1024}
actor_rollout_ref:
  rollout: {n: 16}
  actor:
    # The script's training batch is 16 responses. verl counts prompts.
    ppo_mini_batch_size: 1
    optim: {lr: 5.0e-7}
