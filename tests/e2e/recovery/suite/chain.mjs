// A facilitator and a node on one port, for a token that exists only here: node chain.mjs PORT LOG
// They check no signature and no balance. A nonce moves money once, and LOG gets a line for each time that one did.
import { randomBytes } from "node:crypto";
import { openSync, writeSync } from "node:fs";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

const CHAIN_ID = 84532;
const BLOCK_MS = 250;
// Between the transfer and the facilitator's answer, so that a fault can strike there.
const SETTLE_MS = 30;
const AUTHORIZATION_STATE = "0xe94a0102";
const AUTHORIZATION_USED = "0x98de503528ee59b575ef0c0a2576a82497bfc029a5685b209e9ec333479b10a5";
const TRANSFER = "0xddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef";

const port = Number(process.argv[2]);
const log = openSync(process.argv[3], "a");
const firstBlockMs = Date.now() - 100 * BLOCK_MS;
const receiptOfAuthorization = new Map();
const receiptOfTransaction = new Map();

const hex = (number) => `0x${number.toString(16)}`;
const word = (value) => `0x${BigInt(value).toString(16).padStart(64, "0")}`;
const authorizationKey = (payer, nonce) => `${word(payer)} ${word(nonce)}`;
const tip = () => Math.floor((Date.now() - firstBlockMs) / BLOCK_MS);
const blockNumber = (tag) => (tag.startsWith("0x") ? Number(tag) : tip());

function objection({ from, nonce, validBefore }) {
  if (receiptOfAuthorization.has(authorizationKey(from, nonce))) return "invalid_exact_evm_nonce_already_used";
  if (Number(validBefore) * 1000 <= Date.now()) return "invalid_exact_evm_payload_authorization_valid_before";
  return undefined;
}

function transfer({ from, to, value, nonce }, token) {
  const place = { transactionHash: `0x${randomBytes(32).toString("hex")}`, blockNumber: hex(tip() + 1) };
  const source = { ...place, address: token.toLowerCase() };
  const logs = [
    { ...source, topics: [AUTHORIZATION_USED, word(from), word(nonce)], data: "0x" },
    { ...source, topics: [TRANSFER, word(from), word(to)], data: word(value) },
  ];
  const receipt = { ...place, status: "0x1", logs };
  receiptOfAuthorization.set(authorizationKey(from, nonce), receipt);
  receiptOfTransaction.set(place.transactionHash, receipt);
  writeSync(log, `${place.transactionHash} ${from} ${nonce} ${value}\n`);
  return place.transactionHash;
}

const node = {
  eth_chainId: () => hex(CHAIN_ID),
  eth_blockNumber: () => hex(tip()),
  eth_getTransactionReceipt: (transaction) => receiptOfTransaction.get(transaction) ?? null,
  eth_getBlockByNumber(tag) {
    const number = blockNumber(tag);
    return { number: hex(number), timestamp: hex(Math.floor((firstBlockMs + number * BLOCK_MS) / 1000)) };
  },
  eth_call({ data }, tag) {
    if (!data.startsWith(AUTHORIZATION_STATE)) return undefined;
    const receipt = receiptOfAuthorization.get(authorizationKey(`0x${data.slice(10, 74)}`, `0x${data.slice(74)}`));
    return word(receipt !== undefined && Number(receipt.blockNumber) <= blockNumber(tag));
  },
  eth_getLogs({ topics, fromBlock, toBlock }) {
    const logs = receiptOfAuthorization.get(authorizationKey(topics[1], topics[2]))?.logs ?? [];
    return logs
      .filter((each) => [topics[0]].flat().includes(each.topics[0]))
      .filter((each) => blockNumber(fromBlock) <= Number(each.blockNumber))
      .filter((each) => Number(each.blockNumber) <= blockNumber(toBlock));
  },
};

const routes = {
  "/supported": () => ({ kinds: [{ x402Version: 2, scheme: "exact", network: `eip155:${CHAIN_ID}` }] }),
  "/verify"({ paymentPayload }) {
    const { authorization } = paymentPayload.payload;
    const invalidReason = objection(authorization);
    return { isValid: !invalidReason, invalidReason, payer: authorization.from };
  },
  async "/settle"({ paymentPayload, paymentRequirements }) {
    const { authorization } = paymentPayload.payload;
    const errorReason = objection(authorization);
    const transaction = errorReason ? "" : transfer(authorization, paymentRequirements.asset);
    await sleep(SETTLE_MS);
    return { success: !errorReason, errorReason, transaction, network: paymentRequirements.network };
  },
  "/node"({ id, method, params }) {
    const result = node[method]?.(...(params ?? []));
    if (result === undefined) return { jsonrpc: "2.0", id, error: { code: -32601, message: "not in this mock" } };
    return { jsonrpc: "2.0", id, result };
  },
};

const server = createServer(async (request, response) => {
  // A hub may be killed halfway through its request.
  const body = request.method === "POST" ? await json(request).catch(() => undefined) : {};
  if (!body) return response.destroy();
  const answer = await routes[request.url](body);
  response.setHeader("Content-Type", "application/json").end(JSON.stringify(answer));
});
// Closing an idle connection just as a hub uses it again would be a fault of its own.
server.keepAliveTimeout = 0;
server.listen({ host: "127.0.0.1", port });
