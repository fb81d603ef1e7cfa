recommended: {method: recommended, steps: 12}
vote-8: {title: "majority_vote, 8 votes", method: majority_vote, steps: 12}
ttrl: {title: "TTRL, 64 votes", method: ttrl, steps: 12}
