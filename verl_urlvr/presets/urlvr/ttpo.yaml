# @package _global_
# TTPO (arXiv 2608.27448): of 64 votes, 4 that agree are distilled from a teacher told the answer, and 4 penalized.
reward: {reward_manager: {name: distilled_vote}}
urlvr:
  preset: ttpo
  votes: 64
  schedule: test_time
  teacher: {chat_template_kwargs: {enable_thinking: true}}
algorithm: {adv_estimator: grpo}
data:
  train_batch_size: 4
  max_response_length: 16000
  apply_chat_template_kwargs: {enable_thinking: false}
actor_rollout_ref:
  model: {lora_rank: 64, lora_alpha: 128, lora: {merge: true}, use_fused_kernels: false}
  rollout: {n: 8, temperature: 1.1, top_p: 0.95, top_k: 20, log_prob_micro_batch_size_per_gpu: 1}
  actor:
    ppo_mini_batch_size: 4
    # The loss holds the logits of both models for a whole micro-batch.
    use_dynamic_bsz: false
    ppo_micro_batch_size_per_gpu: 1
    loss_agg_mode: seq-mean-token-mean
    optim: {lr: 5.0e-6, clip_grad: 0.1}
