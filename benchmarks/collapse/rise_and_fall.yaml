# The arms of the rise-and-fall figure. docs/measurements.md has the command.
vote:
  title: vote, 768 sums
  method: majority_vote
small:
  title: vote, 32 sums
  method: majority_vote
  subset: 32
gentle:
  title: vote, ¼ learning rate
  method: majority_vote
  overrides: {actor_rollout_ref.actor.optim.lr: 6.0e-4}
