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
import { concat, serializeErc6492Signature, serializeSignature } from "viem";
import { generatePrivateKey, privateKeyToAccount } from "viem/accounts";
import * as v1 from "x402-fetch";

import { FACTORY, NETWORK, argumentsOf, clientOf, deployWallet, mint, planWallet, revert } from "./chain.js";

/** An ordinary key, or the owner of a contract wallet. With its `creation`, signatures take the form of ERC-6492. */
function signerOf({ key, contract }) {
  const owner = privateKeyToAccount(key);
  if (!contract) return owner;
  const { address, creation, suffix } = contract;
  const wrap = (signed) => {
    const signature = concat([signed, suffix]);
    return creation ? serializeErc6492Signature({ address: FACTORY, data: creation, signature }) : signature;
  };
  return {
    address,
    signMessage: async (message) => wrap(await owner.signMessage(message)),
    signTypedData: async (data) => wrap(await owner.signTypedData(data)),
  };
}

const payerOf = (wallet) => new x402Client().register(NETWORK, new ExactEvmScheme(signerOf(wallet)));

export async function newWallet({ atomic }) {
  const key = generatePrivateKey();
  const { address } = privateKeyToAccount(key);
  if (atomic) await mint(address, atomic);
  return { key, address };
}

export async function newContractWallet({ atomic, deployed }) {
  const owner = await newWallet({});
  const { address, creation } = await planWallet(owner.address);
  if (deployed) await deployWallet(owner.address);
  if (atomic) await mint(address, atomic);
  // The facilitator takes a signature of just 65 bytes for an ordinary key's.
  return { key: owner.key, address, contract: { address, creation: deployed ? null : creation, suffix: "0x00" } };
}

export async function payOverHttp({ url, body, version, signsIn, ...wallet }) {
  const account = signerOf(wallet);
  const payer = payerOf(wallet);
  if (signsIn) payer.registerExtension(createSIWxClientExtension({ signers: [account] }));
  let sent;
  const send = (...given) => {
    const request = new Request(...given);
    sent = request.headers.get(version === 1 ? "X-PAYMENT" : "PAYMENT-SIGNATURE");
    return fetch(request);
  };
  const paying = version === 1 ? v1.wrapFetchWithPayment(send, clientOf(account)) : wrapFetchWithPayment(send, payer);
  const headers = { "Content-Type": "application/json" };
  const response = await paying(url, { method: "POST", headers, body: JSON.stringify(body) });
  const settlement = response.headers.get(version === 1 ? "X-PAYMENT-RESPONSE" : "PAYMENT-RESPONSE");
  return {
    status: response.status,
    body: await response.json(),
    payment: sent && JSON.parse(atob(sent)),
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

export async function pay({ challenge, identifier, ...wallet }) {
  if (identifier) appendPaymentIdentifierToExtensions(challenge.extensions, identifier);
  return payerOf(wallet).createPaymentPayload(challenge);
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

export async function prove({ extension: { info, supportedChains }, ...wallet }) {
  return encodeSIWxHeader(await createSIWxPayload({ ...info, ...supportedChains[0] }, signerOf(wallet), info.uri));
}

/** A payment's signed part, as anyone can read it from the chain. */
export async function readPayload({ transaction }) {
  const [from, to, value, validAfter, validBefore, nonce, v, r, s] = await argumentsOf(transaction);
  const numbers = { value: `${value}`, validAfter: `${validAfter}`, validBefore: `${validBefore}` };
  return { authorization: { from, to, ...numbers, nonce }, signature: serializeSignature({ r, s, v: BigInt(v) }) };
}

export async function revertTo({ snapshot }) {
  await revert(snapshot);
  return {};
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
