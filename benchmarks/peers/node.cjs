// node node.cjs bullmq|graphile work|bulk|one|trickle [COUNT]: the Node peers, doing what produce.py and evidence.py do.
const { openSync, writeSync } = require("node:fs");
const { setTimeout: sleep } = require("node:timers/promises");

const TRICKLE_GAP_MS = 20;
const url = process.env.BENCH_URL;
const [slots, payload, batch] = ["SLOTS", "PAYLOAD", "BATCH"].map((name) => Number(process.env[`BENCH_${name}`]));
const evidence = openSync(process.env.BENCH_EVIDENCE, "a");

const seconds = () => (performance.timeOrigin + performance.now()) / 1000;
const make = (number) => ({ number, sent: seconds(), pad: "x".repeat(payload) });

async function record(job) {
  writeSync(evidence, Float64Array.of(job.number, job.sent, seconds()));
}

async function bullmq(working) {
  const { Queue, Worker } = require("bullmq");
  const { hostname, port } = new URL(url);
  const connection = { host: hostname, port: Number(port) };
  if (working) return new Worker("bench", (job) => record(job.data), { connection, concurrency: slots });
  const queue = new Queue("bench", { connection });
  await queue.waitUntilReady();
  return {
    one: (data) => queue.add("record", data),
    many: (jobs) => queue.addBulk(jobs.map((data) => ({ name: "record", data }))),
  };
}

async function graphile(working) {
  const { Logger, makeWorkerUtils, run } = require("graphile-worker");
  const options = { connectionString: url, logger: new Logger(() => () => {}) };
  if (working) {
    const worker = { localQueue: { size: 5 * slots }, completeJobBatchDelay: 0, failJobBatchDelay: 0 };
    return run({ ...options, concurrency: slots, taskList: { record }, preset: { worker } });
  }
  const utils = await makeWorkerUtils(options);
  await utils.migrate();
  return {
    one: (job) => utils.addJob("record", job),
    many: (jobs) => utils.addJobs(jobs.map((job) => ({ identifier: "record", payload: job }))),
  };
}

async function main(peer, mode, count) {
  const senders = await { bullmq, graphile }[peer](mode === "work");
  if (mode === "work") return;
  const start = seconds();
  for (let first = 0; first < count; first += mode === "bulk" ? batch : 1) {
    if (mode === "bulk") {
      await senders.many(Array.from({ length: Math.min(batch, count - first) }, (_, index) => make(first + index)));
    } else {
      await senders.one(make(first));
    }
    if (mode === "trickle") await sleep(TRICKLE_GAP_MS);
  }
  writeSync(1, `${seconds() - start}\n`);
  process.exit();
}

main(process.argv[2], process.argv[3], Number(process.argv[4]));
