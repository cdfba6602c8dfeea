// Makes the anvil at RPC_URL look like Base Sepolia: an EIP-3009 token at USDC's address, and Multicall3.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";

import solc from "solc";
import { createTestClient, createWalletClient, http, nonceManager, parseEther, publicActions } from "viem";
import { generatePrivateKey, privateKeyToAccount } from "viem/accounts";
import { baseSepolia } from "viem/chains";

export const NETWORK = "eip155:84532";
export const USDC = "0x036CbD53842c5426634e7929541eC2318f3dCF7e";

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

const { Token, Multicall } = compile();
await anvil.setBalance({ address: relayer.account.address, value: parseEther("1000") });
await install(Token, USDC);
await install(Multicall, baseSepolia.contracts.multicall3.address);

export async function mint(to, atomic) {
  const call = { address: USDC, abi: Token.abi, functionName: "mint", args: [to, BigInt(atomic)] };
  await relayer.waitForTransactionReceipt({ hash: await relayer.writeContract(call) });
}
