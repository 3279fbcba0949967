"""One organisation proposes the job: python propose.py ORG"""

import sys

from model import InjuryNet

import gradledger

with gradledger.Session(who=sys.argv[1]) as session:
    gradledger.job.create(
        session, {"name": "own-model", "model": "injury-net", "rounds": 10}, model=InjuryNet()
    )
