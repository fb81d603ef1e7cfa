# The first two arms run three times as long as the others.
recommended: {method: recommended, steps: 72}
vote-8: {title: "majority_vote, 8 votes", method: majority_vote, steps: 72}
ttrl: {title: "TTRL, 64 votes", method: ttrl, steps: 24}
