name: injuries-continued
start_from: injuries
model: {kind: mlp, hidden: [32]}
data:
  target: injured
  classes: [no, yes]
  range: {hours: [0, 30], sleep: [4, 11]}
  categories: {sport: [cycling, rowing, running]}
  gaps: [sleep]
algorithm: consensus
topology: {org1: [org2, org3, org4]}  # a star
mixing:
  weights:
    org1: {org2: 0.25, org3: 0.25, org4: 0.25}
    org2: {org1: 0.5}
    org3: {org1: 0.5}
    org4: {org1: 0.5}
training: {learning_rate: 0.1}
privacy: {epsilon: 1}
rounds: 5
