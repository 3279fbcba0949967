name: injuries
model: {kind: mlp, hidden: [32]}
data:
  target: injured
  classes: [no, yes]
  range: {hours: [0, 30], sleep: [4, 11]}
  categories: {sport: [cycling, rowing, running]}
  gaps: [sleep]  # tell the model when it is missing
rounds: 20
