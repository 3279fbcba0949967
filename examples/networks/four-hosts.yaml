# One host for each organisation. Every admin runs `gradledger network init` on this file with --only.
organisations:
  - {name: org1, host: org1.example.org, peers: [{port: 7051}], orderers: [{port: 7050}]}
  - {name: org2, host: org2.example.org, peers: [{port: 7051}], orderers: [{port: 7050}]}
  - {name: org3, host: org3.example.org, peers: [{port: 7051}], orderers: [{port: 7050}]}
  - {name: org4, host: org4.example.org, peers: [{port: 7051}]}
auditors: [auditor]
