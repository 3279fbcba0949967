"""Train the default blood ConvNet on invented cases, and write it into the analytics package."""

from pathlib import Path

from gradledger.doping.training import train
from gradledger_analytics.doping import convnet, synthetic

CASES = 20_000

model = train(synthetic.cases(CASES, seed=1)).model_copy(
    update={"origin": f"trained on {CASES:,} synthetic cases", "synthetic": True}
)
Path(convnet.__file__).with_name("default_convnet.json").write_text(model.model_dump_json() + "\n")

unseen = synthetic.cases(CASES, seed=2)
predicted = model.probability(unseen.select(model.markers).to_numpy()) >= 0.5
print(
    f"accuracy on {CASES:,} other synthetic cases: {(predicted == unseen['abnormal'].to_numpy()).mean():.3f}"
)
