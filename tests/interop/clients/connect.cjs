// Open a gateway from the profile that `gradledger org profile` writes.
const crypto = require("node:crypto");
const fs = require("node:fs");
const grpc = require("@grpc/grpc-js");
const { connect, hash, signers } = require("@hyperledger/fabric-gateway");

module.exports = function open(path) {
  const profile = JSON.parse(fs.readFileSync(path));
  const org = profile.organizations[profile.client.organization];
  const [user] = Object.values(org.users);
  const peer = profile.peers[org.peers[0]];
  const tls = grpc.credentials.createSsl(fs.readFileSync(peer.tlsCACerts.path));
  const client = new grpc.Client(peer.url, tls, { ...peer.grpcOptions, "grpc.enable_http_proxy": 0 });
  const gateway = connect({
    client,
    identity: { mspId: org.mspid, credentials: fs.readFileSync(user.cert) },
    signer: signers.newPrivateKeySigner(crypto.createPrivateKey(fs.readFileSync(user.private_key))),
    hash: hash.sha256,
  });
  return { network: gateway.getNetwork(Object.keys(profile.channels)[0]), close: () => client.close() };
};
