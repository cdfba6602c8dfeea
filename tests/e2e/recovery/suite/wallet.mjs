// Answers an x402 v2 challenge as a stock client does, but for the signature, which the mock facilitator never reads.
import { randomBytes } from "node:crypto";

const WALLETS = 5;
// Outlasts a call's retries.
const VALID_SECONDS = 600;

/** The value for PAYMENT-SIGNATURE, if the challenge offers wallets a way to pay. The call's number is the nonce. */
export function pay(challengeHeader, call) {
  const { accepts, resource, extensions } = JSON.parse(Buffer.from(challengeHeader, "base64"));
  const accepted = accepts.find(({ scheme }) => scheme === "exact");
  if (!accepted) return undefined;
  const authorization = {
    from: `0x${String(1 + (call % WALLETS)).repeat(40)}`,
    to: accepted.payTo,
    value: accepted.amount,
    validAfter: "0",
    validBefore: String(Math.floor(Date.now() / 1000) + VALID_SECONDS),
    nonce: `0x${call.toString(16).padStart(64, "0")}`,
  };
  const payload = { signature: `0x${randomBytes(65).toString("hex")}`, authorization };
  return Buffer.from(JSON.stringify({ x402Version: 2, resource, accepted, payload, extensions })).toString("base64");
}
