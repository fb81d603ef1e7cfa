# @package _global_
# SPICE (arXiv 2510.24684): one model writes questions from documents, and answers them without the documents.
reward: {reward_manager: {name: document_questioning}}
urlvr: {preset: spice}
algorithm: {adv_estimator: grpo, norm_adv_by_std_in_grpo: false}
# Passages of up to 5,992 tokens, and the request.
data: {train_batch_size: 128, max_prompt_length: 6144}
actor_rollout_ref:
  rollout: {n: 8}
  actor:
    use_kl_loss: false
    optim: {lr: 1.0e-6}
