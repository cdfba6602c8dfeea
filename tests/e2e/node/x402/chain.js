// Makes the anvil at RPC_URL look like Base Sepolia: USDC, Multicall3 and a factory of contract wallets.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";

import solc from "solc";
import {
  createTestClient,
  createWalletClient,
  decodeFunctionData,
  encodeFunctionData,
  http,
  nonceManager,
  parseEther,
  publicActions,
} from "viem";
import { generatePrivateKey, privateKeyToAccount } from "viem/accounts";
import { baseSepolia } from "viem/chains";

export const NETWORK = "eip155:84532";
export const USDC = "0x036CbD53842c5426634e7929541eC2318f3dCF7e";
export const FACTORY = "0x0000000000000000000000000000000000006492";

const connection = { chain: baseSepolia, transport: http(process.env.RPC_URL), pollingInterval: 20 };
const anvil = createTestClient({ ...connection, mode: "anvil" });

export const clientOf = (account) => createWalletClient({ ...connection, account }).extend(publicActions);

/** Pays all gas. */
export const relayer = clientOf(privateKeyToAccount(generatePrivateKey(), { nonceManager }));

function compile() {
  const read = (path) => readFileSync(createRequire(import.meta.url).resolve(path), "utf8");
  const input = {
    language: "Solidity",
    sources: { main: { content: read("./contracts.sol") } },
    settings: { evmVersion: "cancun", outputSelection: { main: { "*": ["abi", "evm.bytecode.object"] } } },
  };
  const output = JSON.parse(solc.compile(JSON.stringify(input), { import: (path) => ({ contents: read(path) }) }));
  if (!output.contracts) throw new Error(JSON.stringify(output.errors));
  return output.contracts.main;
}

// Compiler output has empty immutables, so the code is deployed first and then copied.
async function install({ abi, evm }, address) {
  const hash = await relayer.deployContract({ abi, bytecode: `0x${evm.bytecode.object}` });
  const { contractAddress } = await relayer.waitForTransactionReceipt({ hash });
  await anvil.setCode({ address, bytecode: await relayer.getCode({ address: contractAddress }) });
}

const { Token, Multicall, WalletFactory } = compile();
await anvil.setBalance({ address: relayer.account.address, value: parseEther("1000") });
await install(Token, USDC);
await install(Multicall, baseSepolia.contracts.multicall3.address);
await install(WalletFactory, FACTORY);

export async function mint(to, atomic) {
  const call = { address: USDC, abi: Token.abi, functionName: "mint", args: [to, BigInt(atomic)] };
  await relayer.waitForTransactionReceipt({ hash: await relayer.writeContract(call) });
}

const creationOf = (owner) => ({ address: FACTORY, abi: WalletFactory.abi, functionName: "create", args: [owner] });

/** The address of the owner's contract wallet, and the call to the factory that makes it. */
export async function planWallet(owner) {
  const { result } = await relayer.simulateContract(creationOf(owner));
  return { address: result, creation: encodeFunctionData(creationOf(owner)) };
}

export async function deployWallet(owner) {
  await relayer.waitForTransactionReceipt({ hash: await relayer.writeContract(creationOf(owner)) });
}

/** The arguments of a transaction that called the token. */
export async function argumentsOf(hash) {
  const { input } = await relayer.getTransaction({ hash });
  return decodeFunctionData({ abi: Token.abi, data: input }).args;
}

/** Drops the blocks since a snapshot. The relayer's nonce and the clock go on as they were. */
export async function revert(id) {
  const { address } = relayer.account;
  const nonce = await relayer.getTransactionCount({ address });
  await anvil.revert({ id });
  await anvil.setNonce({ address, nonce });
  await anvil.request({ method: "evm_setTime", params: [Math.ceil(Date.now() / 1000)] });
}
