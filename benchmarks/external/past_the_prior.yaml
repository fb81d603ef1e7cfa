# The arms of past_the_prior.sh. Paths are relative to its output directory.
majority_vote:
  method: majority_vote
  task: modular_abduction
trajectory_entropy:
  method: trajectory_entropy
  task: modular_abduction
verifier:
  title: verifier, curriculum
  method: verifier
  task: modular_abduction
  overrides: {urlvr.task_threshold: 0.3, urlvr.task_window: 2}
absolute_zero:
  title: Absolute Zero solver
  method: absolute_zero
  topic: modular arithmetic
  overrides:
    # One rollout per prompt, and as many rollouts per step as the other arms.
    data.train_batch_size: 68
    actor_rollout_ref.rollout.n: 1
    urlvr.propose: false
    urlvr.program_tasks: [abduction]
    urlvr.seed_tasks_file: seed_tasks.jsonl
    urlvr.abduction_solver_prompt: "{output} <- {program}:"
judge_policy:
  title: self_verify, policy
  method: self_verify
  task: modular_abduction
  overrides: {urlvr.judge: policy, urlvr.judge_prompt: "{question}{answer}", urlvr.judge_tokens: 3}
judge_frozen:
  title: self_verify, frozen
  method: self_verify
  task: modular_abduction
  overrides: {urlvr.judge: frozen, urlvr.judge_prompt: "{question}{answer}", urlvr.judge_tokens: 3}
judge_moving_average:
  title: self_verify, moving average
  method: self_verify
  task: modular_abduction
  overrides: {urlvr.judge: moving_average, urlvr.judge_prompt: "{question}{answer}", urlvr.judge_tokens: 3}
