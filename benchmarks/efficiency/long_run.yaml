# Arms for `compare.sh sums DIRECTORY --arms THIS_FILE`. On these 128 sums, the plain loop's majority vote collapses.
recommended: {method: recommended, subset: 128, steps: 96, overrides: &validation {trainer.test_freq: 32}}
vote-8: {title: "majority_vote, 8 votes", method: majority_vote, subset: 128, steps: 96, overrides: *validation}
