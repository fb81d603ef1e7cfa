recommended: {method: recommended, steps: 60}
vote-8: {title: "majority_vote, 8 votes", method: majority_vote, steps: 60}
ttrl: {title: "TTRL, 64 votes", method: ttrl, steps: 60}
