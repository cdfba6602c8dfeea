// What a buyer does with the official TypeScript packages. Each export is one action of server.js.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { HTTPFacilitatorClient } from "@x402/core/server";
import { authorizationTypes } from "@x402/evm";
import { ExactEvmScheme } from "@x402/evm/exact/client";
import { validateDiscoveryExtension, withBazaar } from "@x402/extensions/bazaar";
import { verifyReceiptSignatureJWS } from "@x402/extensions/offer-receipt";
import { appendPaymentIdentifierToExtensions } from "@x402/extensions/payment-identifier";
import { createSIWxClientExtension, createSIWxPayload, encodeSIWxHeader } from "@x402/extensions/sign-in-with-x";
import { wrapFetchWithPayment, x402Client } from "@x402/fetch";
import { generatePrivateKey, privateKeyToAccount } from "viem/accounts";
import * as v1 from "x402-fetch";

import { NETWORK, clientOf, mint } from "./chain.js";

const payerOf = (key) => new x402Client().register(NETWORK, new ExactEvmScheme(privateKeyToAccount(key)));

export async function newWallet({ atomic }) {
  const key = generatePrivateKey();
  const { address } = privateKeyToAccount(key);
  if (atomic) await mint(address, atomic);
  return { key, address };
}

export async function payOverHttp({ key, url, body, version, signsIn }) {
  const account = privateKeyToAccount(key);
  const payer = payerOf(key);
  if (signsIn) payer.registerExtension(createSIWxClientExtension({ signers: [account] }));
  const paying = version === 1 ? v1.wrapFetchWithPayment(fetch, clientOf(account)) : wrapFetchWithPayment(fetch, payer);
  const headers = { "Content-Type": "application/json" };
  const response = await paying(url, { method: "POST", headers, body: JSON.stringify(body) });
  const settlement = response.headers.get(version === 1 ? "X-PAYMENT-RESPONSE" : "PAYMENT-RESPONSE");
  return {
    status: response.status,
    body: await response.json(),
    settlement: settlement && v1.decodeXPaymentResponse(settlement),
  };
}

export async function payOverMcp({ key, url, call }) {
  const client = new Client({ name: "e2e", version: "1" });
  await client.connect(new StreamableHTTPClientTransport(new URL(url)));
  await client.listTools();
  const payment = await pay({ key, challenge: (await client.callTool(call)).structuredContent });
  const result = await client.callTool({ ...call, _meta: { "x402/payment": payment } });
  await client.close();
  return result;
}

export async function pay({ key, challenge, identifier }) {
  if (identifier) appendPaymentIdentifierToExtensions(challenge.extensions, identifier);
  return payerOf(key).createPaymentPayload(challenge);
}

/** Signs what no well-behaved client would. */
export function signAuthorization({ key, requirement: { extra, network, asset }, authorization }) {
  return privateKeyToAccount(key).signTypedData({
    domain: { name: extra.name, version: extra.version, chainId: Number(network.split(":")[1]), verifyingContract: asset },
    types: authorizationTypes,
    primaryType: "TransferWithAuthorization",
    message: authorization,
  });
}

export async function prove({ key, extension: { info, supportedChains } }) {
  return encodeSIWxHeader(await createSIWxPayload({ ...info, ...supportedChains[0] }, privateKeyToAccount(key), info.uri));
}

export function verifyReceipt({ settlement, publicKey }) {
  return verifyReceiptSignatureJWS(settlement.extensions["offer-receipt"].info.receipt, publicKey);
}

export function discover({ url, method, filters }) {
  return withBazaar(new HTTPFacilitatorClient({ url })).extensions.bazaar[method](filters);
}

export function validateDiscovery({ item }) {
  return validateDiscoveryExtension(item.extensions.bazaar);
}
