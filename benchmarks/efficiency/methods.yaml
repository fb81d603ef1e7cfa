# Every voting and certainty method on the sums, for the tokens of 24 steps of 8 prompts × 8 rollouts.
# A method that votes with more rollouts than it trains on, or samples two views, gets 16 per prompt and 12 steps.
recommended: {method: recommended, steps: 72}
vote-8: {title: "majority_vote, 8 votes", method: majority_vote, steps: 72}
ground_truth: {method: ground_truth, steps: 24}
random: {method: random, steps: 24}
cumulative_vote: {method: cumulative_vote, steps: 24}
trapo:
  title: "trapo, an eighth labelled"
  method: trapo
  steps: 24
  overrides: {urlvr.label_fraction: 0.125, urlvr.warmup_epochs: 1}
srt: {method: srt, steps: 24, overrides: &eight {actor_rollout_ref.rollout.n: 8}}
empo: {method: empo, steps: 24, overrides: *eight}
covo: {method: covo, steps: 24, overrides: *eight}
self_certainty: {method: self_certainty, steps: 24}
token_entropy: {method: token_entropy, steps: 24}
trajectory_entropy: {method: trajectory_entropy, steps: 24}
probability: {method: probability, steps: 24}
probability_disparity: {method: probability_disparity, steps: 24}
gmae: {method: gmae, steps: 12, overrides: &sixteen {actor_rollout_ref.rollout.n: 8, urlvr.votes: 16}}
ddrl: {method: ddrl, steps: 12, overrides: *sixteen}
scrl: {method: scrl, steps: 12, overrides: *sixteen}
ttrl-16:
  title: TTRL, 16 votes
  method: ttrl
  steps: 12
  overrides: {<<: *sixteen, urlvr.stop_votes: false}
evol_rl:
  method: evol_rl
  steps: 12
  overrides: {<<: *sixteen, urlvr.embedding_model_path: sentence-transformers/all-MiniLM-L6-v2}
self_harmony: {method: self_harmony, steps: 12, overrides: {<<: *eight, urlvr.restate_prompt: "="}}
co_reward_ii: {method: co_reward_ii, steps: 12}
ttpo:
  method: ttpo
  steps: 12
  overrides:
    <<: *sixteen
    actor_rollout_ref.model.lora_rank: 0
    actor_rollout_ref.actor.ppo_micro_batch_size_per_gpu: 64
    actor_rollout_ref.rollout.log_prob_micro_batch_size_per_gpu: 64
    actor_rollout_ref.rollout.top_p: 1.0
    actor_rollout_ref.rollout.top_k: -1
    urlvr.teacher_prompt: "{prompt}"
    urlvr.answer_prefix: null
ettrl:
  method: ettrl
  steps: 15 # Its forks share their prefixes.
  overrides:
    <<: *sixteen
    urlvr.votes: 15
    actor_rollout_ref.rollout.agent.agent_loop_manager_class: null
