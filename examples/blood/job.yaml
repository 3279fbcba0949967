# Trains the blood ConvNet across laboratories. Each has a table of the seven markers and `abnormal`, 0 or 1.
name: blood
model: {kind: blood-convnet}
data:
  target: abnormal
  classes: [0, 1]
  range:
    RETP: [0, 2.5]
    HGB: [12, 18]
    HCT: [36, 54]
    RBC: [4, 6]
    MCV: [80, 100]
    MCH: [27, 34]
    MCHC: [31, 36]
rounds: 60
training: {batch_size: 256, clip: 3, learning_rate: 0.7}  # For about 1,000 samples each.
