// node node_client.cjs PROFILE RECORD KEY: register a data set, read it back, and register it again.
const open = require("./connect.cjs");

async function main(profile, record, key) {
  const { network, close } = open(profile);
  const contract = network.getContract("learning");
  const text = (bytes) => Buffer.from(bytes).toString();
  try {
    const commit = await contract.submitAsync("register_dataset", { arguments: [record] });
    const status = await commit.getStatus();
    const events = await network.getChaincodeEvents("learning", { startBlock: status.blockNumber });
    let event;
    for await (event of events) if (event.transactionId === status.transactionId) break;
    events.close();
    const blocks = await network.getFilteredBlockEvents({ startBlock: status.blockNumber });
    const { value: block } = await blocks[Symbol.asyncIterator]().next();
    blocks.close();
    const refusal = await contract.submitTransaction("register_dataset", record).catch((error) => error);
    return {
      tx_id: status.transactionId,
      valid: status.successful,
      value: text(await contract.evaluateTransaction("get", key)),
      event: text(event.payload),
      in_block: block.getFilteredTransactionsList().map((each) => each.getTxid()),
      refusal: refusal.details[0],
    };
  } finally {
    close();
  }
}

main(...process.argv.slice(2)).then((report) => console.log(JSON.stringify(report)));
