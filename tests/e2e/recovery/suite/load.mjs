// The buyers, and the seller's refunds: node load.mjs PLAN, with the JSON of `Plan` in load.py.
// Each line on stdin is a command, and is answered with the counters so far.
import { createWriteStream } from "node:fs";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

import { Balancer, header } from "./connections.mjs";
import { eventsOf, resultOf } from "./results.mjs";
import { pay } from "./wallet.mjs";

const RETRYING_MAX = 400;
const RETRY_FOR_MS = 180_000;
// One job in this many repeats a recent call, which may still be in flight.
const REPEAT_EVERY = 20;
const REPEAT_SPAN = 3000;
const REFUNDED_SHARE = 0.02;
const ABANDONED_MS = 3000;
// Work that takes long, or waits for the database, goes on beside the lanes, so that it cannot stop the other calls.
const KINDS_ASIDE = new Set(["wallet", "abandoned"]);
const ASIDE_MAX = 400;

const plan = JSON.parse(process.argv[2]);
const balancer = new Balancer(plan.ports);
const log = plan.log && createWriteStream(plan.log);
const refundLog = plan.refunds && createWriteStream(plan.refunds.log);
const counters = { calls: 0, served: 0, interrupted: 0, attempts: 0 };
const recentCalls = [];
const retrying = new Set();
const aside = new Set();
const deadline = Date.now() + plan.seconds_max * 1000;
let jobs = 0;
let routeTurn = 0;
let markedCall = 0;
let hushedUntil = 0;
let randomState = plan.seed % 2 ** 31 || 1;
let isStopping = false;

function random() {
  randomState = (randomState * 48271) % (2 ** 31 - 1);
  return randomState / 2 ** 31;
}

const now = () => performance.timeOrigin + performance.now();
const hasRoomAside = () => aside.size < ASIDE_MAX && Date.now() >= hushedUntil;

function track(tasks, work) {
  const task = work.then(() => tasks.delete(task));
  tasks.add(task);
}

function outcomeOf({ status, head, body, isWhole }) {
  if (!isWhole) return { outcome: status === 200 ? "cut_short" : "no_answer", isFinal: false };
  if (status < 300) return { outcome: "ok", isFinal: true };
  const providers = header(head, "x-stallage-error");
  if (providers) return { outcome: providers, isFinal: true };
  const answer = JSON.parse(body);
  // In a challenge, `error` is only text.
  const { code, retryable } = answer.x402Version ? answer : answer.error;
  return { outcome: code, isFinal: !retryable };
}

function requestFor({ number, route, payment }) {
  const lines = [`GET ${route.path}/${number} HTTP/1.1`, "Host: hub"];
  if (route.bearer) lines.push(`Authorization: Bearer ${route.bearer}`);
  if (route.bearer && plan.keyed) lines.push(`Idempotency-Key: call-${number}`);
  if (payment) lines.push(`PAYMENT-SIGNATURE: ${payment}`);
  return `${lines.join("\r\n")}\r\n\r\n`;
}

/** A wallet answers the first challenge that it gets for a call, and from then on sends that same payment. */
async function send(call) {
  const isUnpaid = call.route.kind === "wallet" && !call.payment;
  const response = await balancer.send(requestFor(call));
  const challenge = isUnpaid && header(response.head, "payment-required");
  if (!challenge) return response;
  call.payment ??= pay(challenge, call.number);
  return call.payment ? balancer.send(requestFor(call)) : response;
}

/** Sends the call once, and logs what came of it. True if there is no point in sending it again. */
async function attempt(call) {
  const { number, route } = call;
  const sentAt = now();
  const response = await send(call);
  const { outcome, isFinal } = outcomeOf(response);
  const charge = header(response.head, "x-charge-id") ?? "-";
  const expected = route.kind === "stream" ? eventsOf(number, charge).join("") : resultOf(number, charge);
  const seen = outcome === "ok" && response.body !== expected ? "wrong_result" : outcome;
  log?.write(`${number} ${route.kind} ${seen} ${charge} ${sentAt.toFixed(3)} ${now().toFixed(3)}\n`);
  counters.attempts++;
  if (seen === "ok") counters.served++;
  if (seen === "ok" && call.wantsRefund && hasRoomAside()) track(aside, insist(() => attemptRefund(charge)));
  // A call that waited for its own repeat is told of the provider's 500 as a retryable error.
  return isFinal || (outcome === "upstream_error" && route.path.endsWith("/fail"));
}

/** Each repeat of a call sends its refund again, under the same key. */
async function attemptRefund(charge) {
  const { bearer, amount, reason } = plan.refunds;
  const body = JSON.stringify({ amount, reason });
  const lines = [
    `POST /v1/charges/${charge}/refunds HTTP/1.1`,
    "Host: hub",
    `Authorization: Bearer ${bearer}`,
    `Idempotency-Key: refund-${charge}`,
    "Content-Type: application/json",
    `Content-Length: ${body.length}`,
  ];
  const response = await balancer.send(`${lines.join("\r\n")}\r\n\r\n${body}`);
  const { outcome, isFinal } = outcomeOf(response);
  refundLog.write(`${charge} ${outcome} ${outcome === "ok" ? JSON.parse(response.body).id : "-"}\n`);
  return isFinal;
}

async function retry(attemptOnce) {
  const until = Date.now() + RETRY_FOR_MS;
  for (let pause = 50; Date.now() < until; pause = Math.min(2 * pause, 1000)) {
    await sleep(pause * (0.5 + random()));
    if (await attemptOnce()) return;
  }
}

async function insist(attemptOnce) {
  if (!(await attemptOnce())) await retry(attemptOnce);
}

function newCall() {
  let route;
  do route = plan.routes[routeTurn++ % plan.routes.length];
  while (KINDS_ASIDE.has(route.kind) && !hasRoomAside());
  const call = { number: counters.calls++, route, wantsRefund: plan.refunds && random() < REFUNDED_SHARE };
  recentCalls[call.number % REPEAT_SPAN] = call;
  return call;
}

function recentCall() {
  const back = Math.floor(random() ** 3 * Math.min(REPEAT_SPAN, counters.calls));
  return recentCalls[(counters.calls - 1 - back) % REPEAT_SPAN];
}

async function buy(call, isRepeat) {
  if (call.route.kind === "abandoned" && !isRepeat) {
    await balancer.sendAndLeave(requestFor(call));
    await sleep(ABANDONED_MS);
  }
  if ((await attempt(call)) || !plan.keyed) return;
  if (!isRepeat && call.number >= markedCall) counters.interrupted++;
  track(retrying, retry(() => attempt(call)));
  await sleep(20);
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
    const call = isRepeat ? recentCall() : newCall();
    if (KINDS_ASIDE.has(call.route.kind)) track(aside, buy(call, isRepeat));
    else await buy(call, isRepeat);
    if (plan.pause_ms) await sleep(plan.pause_ms);
  }
}

async function finish() {
  isStopping = true;
  await Promise.all(lanes);
  while (retrying.size + aside.size > 0) await Promise.all([...retrying, ...aside]);
  for (const stream of [log, refundLog].filter(Boolean)) await new Promise((resolve) => stream.end(resolve));
}

const lanes = Array.from({ length: plan.lanes }, lane);
for await (const line of createInterface({ input: process.stdin })) {
  const [command, argument] = line.split(" ");
  if (command === "drain") balancer.drained.add(Number(argument));
  if (command === "admit") balancer.drained.delete(Number(argument));
  if (command === "hush") hushedUntil = Date.now() + Number(argument);
  if (command === "mark") {
    markedCall = counters.calls;
    counters.interrupted = 0;
  }
  if (command === "finish") await finish();
  console.log(JSON.stringify(counters));
}
process.exit();
