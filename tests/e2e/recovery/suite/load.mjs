// The buyers: node load.mjs PLAN, with the JSON of `Plan` in load.py.
// Each line on stdin is a command, and is answered with the counters so far.
import { createWriteStream } from "node:fs";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

import { Balancer, header } from "./connections.mjs";

const RETRYING_MAX = 400;
const RETRY_FOR_MS = 180_000;
// One job in this many repeats a recent call, which may still be in flight.
const REPEAT_EVERY = 20;
const REPEAT_SPAN = 3000;

const plan = JSON.parse(process.argv[2]);
const balancer = new Balancer(plan.ports);
const log = plan.log && createWriteStream(plan.log);
const counters = { calls: 0, served: 0, interrupted: 0, attempts: 0 };
const retrying = new Set();
const deadline = Date.now() + plan.seconds_max * 1000;
let [jobs, markedCall, randomState, isStopping] = [0, 0, plan.seed % 2 ** 31 || 1, false];

function random() {
  randomState = (randomState * 48271) % (2 ** 31 - 1);
  return randomState / 2 ** 31;
}

const now = () => performance.timeOrigin + performance.now();

function outcomeOf({ status, head, body }, path) {
  if (status === 0) return { outcome: "no_answer", isFinal: false };
  if (status === 200) return { outcome: "ok", isFinal: true };
  const providers = header(head, "x-stallage-error");
  if (providers) return { outcome: providers, isFinal: true };
  const { code, retryable } = JSON.parse(body).error;
  // A call that waited for its own repeat is told of the provider's 500 as a retryable error.
  const isMeantToFail = code === "upstream_error" && path.endsWith("/fail");
  return { outcome: code, isFinal: isMeantToFail || !retryable };
}

/** Sends the call once, and logs what came of it. True if there is no point in sending it again. */
async function attempt(call) {
  const { bearer, path } = plan.routes[call % plan.routes.length];
  const key = plan.keyed ? `Idempotency-Key: call-${call}\r\n` : "";
  const sentAt = now();
  const response = await balancer.send(
    `GET ${path}/${call} HTTP/1.1\r\nHost: hub\r\nAuthorization: Bearer ${bearer}\r\n${key}\r\n`,
  );
  const { outcome, isFinal } = outcomeOf(response, path);
  const charge = header(response.head, "x-charge-id") ?? "-";
  const seen = outcome === "ok" && response.body !== `${call} ${charge}` ? "wrong_result" : outcome;
  log?.write(`${call} ${seen} ${charge} ${sentAt.toFixed(3)} ${now().toFixed(3)}\n`);
  counters.attempts++;
  if (seen === "ok") counters.served++;
  return isFinal;
}

async function retry(call) {
  const until = Date.now() + RETRY_FOR_MS;
  for (let pause = 50; Date.now() < until; pause = Math.min(2 * pause, 1000)) {
    await sleep(pause * (0.5 + random()));
    if (await attempt(call)) return;
  }
}

async function lane() {
  // Paced lanes would otherwise all send in the same instant.
  await sleep(plan.pause_ms * random());
  while (!isStopping && Date.now() < deadline) {
    if (retrying.size >= RETRYING_MAX) {
      await sleep(20);
      continue;
    }
    const isRepeat = plan.keyed && ++jobs % REPEAT_EVERY === 0;
    const back = () => Math.floor(random() ** 3 * Math.min(REPEAT_SPAN, counters.calls));
    const call = isRepeat ? counters.calls - 1 - back() : counters.calls++;
    if (!(await attempt(call)) && plan.keyed) {
      if (!isRepeat && call >= markedCall) counters.interrupted++;
      const task = retry(call).then(() => retrying.delete(task));
      retrying.add(task);
      await sleep(20);
    }
    if (plan.pause_ms) await sleep(plan.pause_ms);
  }
}

const lanes = Array.from({ length: plan.lanes }, lane);
for await (const line of createInterface({ input: process.stdin })) {
  const [command, port] = line.split(" ");
  if (command === "drain") balancer.drained.add(Number(port));
  if (command === "admit") balancer.drained.delete(Number(port));
  if (command === "mark") [markedCall, counters.interrupted] = [counters.calls, 0];
  if (command === "finish") {
    isStopping = true;
    await Promise.all(lanes);
    await Promise.all(retrying);
    if (log) await new Promise((resolve) => log.end(resolve));
  }
  console.log(JSON.stringify(counters));
}
process.exit();
