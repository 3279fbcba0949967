// node node_throughput.cjs PROFILE RECORDS IN_FLIGHT: submit the warm-up records, then time the others.
const fs = require("node:fs");
const open = require("../../tests/interop/clients/connect.cjs");

async function main(profile, file, inFlight) {
  const { network, close } = open(profile);
  const contract = network.getContract("learning");
  const { warm_up: warmUp, timed } = JSON.parse(fs.readFileSync(file));
  const submitAll = (records) => {
    const remaining = records.values();
    const submitter = async () => {
      for (const record of remaining) await contract.submitTransaction("register_dataset", record);
    };
    return Promise.all(Array.from({ length: Number(inFlight) }, submitter));
  };
  await submitAll(warmUp);
  const [started, cpu] = [performance.now(), process.cpuUsage()];
  await submitAll(timed);
  const { user, system } = process.cpuUsage(cpu);
  close();
  return { seconds: (performance.now() - started) / 1e3, cpu_seconds: (user + system) / 1e6 };
}

main(...process.argv.slice(2)).then((report) => console.log(JSON.stringify(report)));
