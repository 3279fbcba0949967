name: recovery
data:
  target: recovery
  target_range: [0, 72]
  range: {hours: [0, 30], sleep: [4, 11]}
  categories: {sport: [cycling, rowing, running]}
rounds: 40
