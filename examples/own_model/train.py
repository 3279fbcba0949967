"""Every organisation trains: python train.py ORG FILE"""

import sys

import torch
from model import InjuryNet, load_athletes

import gradledger

org, file = sys.argv[1:]
model = InjuryNet().to("cuda" if torch.cuda.is_available() else "cpu")
data, loss = load_athletes(file), torch.nn.CrossEntropyLoss()
optimizer = torch.optim.Adam(model.parameters(), lr=0.03)

with (
    gradledger.Session(who=org) as session,
    gradledger.Trainer(session, "own-model", model, data, loss, optimizer, source=file) as trainer,
):
    for report in trainer.rounds():
        print(f"{org}, round {report.round}: {report.metrics}")
    print(trainer.finish().path)
