# Twelve peers on one machine. `pair` is closed to org3, org4 and the auditor, and to org3's orderer too.
organisations:
  - {name: org1, peers: 3, orderers: 1}
  - {name: org2, peers: 3, orderers: 1}
  - {name: org3, peers: 3, orderers: 1}
  - {name: org4, peers: 3}
auditors: [auditor]
channels:
  - main
  - {name: pair, organisations: [org1, org2]}
