# Arms for `past_the_prior.sh DIRECTORY --arms "$PWD/THIS_FILE"`: the judges under verl's default optimizer, AdamW, which
# changes the policy's verdicts sooner, and with no entropy bonus.
judge_policy:
  title: self_verify, policy
  method: self_verify
  task: modular_abduction
  overrides: &policy
    urlvr.judge: policy
    urlvr.judge_prompt: "{question}{answer}"
    urlvr.judge_tokens: 3
    actor_rollout_ref.actor.entropy_coeff: 0
    actor_rollout_ref.actor.optim.lr: 3.0e-4
    actor_rollout_ref.actor.optim.betas: [0.9, 0.999]
    actor_rollout_ref.actor.optim.override_optimizer_config.eps: 1.0e-8
judge_frozen:
  title: self_verify, frozen
  method: self_verify
  task: modular_abduction
  overrides: {<<: *policy, urlvr.judge: frozen}
