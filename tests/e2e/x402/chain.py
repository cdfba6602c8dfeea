"""An offline Base Sepolia: anvil, an EIP-3009 token, and the official x402 packages on top."""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from decimal import Decimal

from harness.http import Client, Json
from harness.launcher import Launcher
from harness.paths import E2E
from harness.ports import LOOPBACK, is_listening, reserve_port
from harness.process import Command, Env, Process

CHAIN_ID = 84532
NETWORK = f"eip155:{CHAIN_ID}"
USDC = "0x036CbD53842c5426634e7929541eC2318f3dCF7e"
ATOMS = 10**6
# The selector of EIP-3009's `authorizationState`, which a hub calls each time that it looks for a transfer.
AUTHORIZATION_STATE = "0xe94a0102"

_BALANCE_OF = "0x70a08231"
_TRANSFER_TOPIC = "0xddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef"


def serve(launcher: Launcher, port: int, command: Command, env: Env | None = None) -> Client:
    process = launcher.own(Process(command, launcher.folder("peer") / "peer.log", env))
    process.spawn()
    process.wait_until(lambda: is_listening(port))
    return Client(f"http://{LOOPBACK}:{port}")


def _word(address: str) -> str:
    return address[2:].lower().rjust(64, "0")


def _amount(word: str) -> Decimal:
    return Decimal(int(word, 16)) / ATOMS


class Chain:
    def __init__(self, launcher: Launcher) -> None:
        # The package's own launcher would leave anvil running when it is killed.
        (anvil,) = E2E.glob("node/node_modules/@foundry-rs/anvil-*/bin/anvil")
        port = reserve_port()
        options = ["--host", LOOPBACK, "--port", str(port), "--chain-id", str(CHAIN_ID), "--quiet"]
        self.node = serve(launcher, port, [anvil, *options])
        port = reserve_port()
        self.peers = serve(launcher, port, ["node", E2E / "node/x402/server.js", str(port)], {"RPC_URL": self.node.url})
        self.facilitator_url = f"{self.peers.url}/facilitator"

    def rpc(self, method: str, *params: Json) -> Json:
        return self.node.post("/", json={"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).ok()["result"]

    def official(self, action: str, **arguments: Json) -> Json:
        """Runs an export of node/x402/buyer.js."""
        return self.peers.post(f"/buyer/{action}", json=arguments).ok()

    def wallet(self, balance: str = "0") -> "Wallet":
        return Wallet(self, **self.official("newWallet", atomic=int(Decimal(balance) * ATOMS)))

    def contract_wallet(self, balance: str = "0", deployed: bool = True) -> "Wallet":
        """It signs by ERC-1271. One that is not deployed signs by ERC-6492, even after a payment has deployed it."""
        atomic = int(Decimal(balance) * ATOMS)
        return Wallet(self, **self.official("newContractWallet", atomic=atomic, deployed=deployed))

    def mine(self, blocks: int) -> None:
        for _ in range(blocks):
            self.rpc("evm_mine")

    @contextmanager
    def abandoned_fork(self) -> Iterator[None]:
        """The blocks that are mined meanwhile are dropped at the end, as in a reorganization."""
        snapshot = self.rpc("evm_snapshot")
        try:
            yield
        finally:
            self.official("revertTo", snapshot=snapshot)

    def cash(self, payment: Json) -> Json:
        """Submits a signed payment, as anyone who has seen it can. Returns the settlement response."""
        request = {"x402Version": 2, "paymentPayload": payment, "paymentRequirements": payment["accepted"]}
        return self.peers.post("/facilitator/settle", json=request).ok()


@dataclass(frozen=True)
class Wallet:
    chain: Chain = field(repr=False)
    key: str = field(repr=False)
    address: str
    contract: Json = field(default=None, repr=False)

    @property
    def balance(self) -> Decimal:
        return _amount(self.chain.rpc("eth_call", {"to": USDC, "data": _BALANCE_OF + _word(self.address)}, "latest"))

    @property
    def transfers(self) -> dict[str, Decimal]:
        """What it has sent, by transaction."""
        wanted = {"address": USDC, "fromBlock": "0x0", "topics": [_TRANSFER_TOPIC, f"0x{_word(self.address)}"]}
        return {log["transactionHash"]: _amount(log["data"]) for log in self.chain.rpc("eth_getLogs", wanted)}

    def fetch(self, url: str, body: Json = None, **options: Json) -> Json:
        """Posts with an official paying client: `status`, `body`, `payment` and `settlement`."""
        return self._official("payOverHttp", url=url, body=body or {}, **options)

    def pay(self, challenge: Json, identifier: str | None = None) -> Json:
        """The official client's payment for a challenge."""
        return self._official("pay", challenge=challenge, identifier=identifier)

    def sign(self, requirement: Json, **changes: str) -> Json:
        """A well-signed payment for any requirement. `changes` replace fields of the authorization."""
        authorization = {
            "from": self.address,
            "to": requirement["payTo"],
            "value": requirement["amount"],
            "validAfter": "0",
            "validBefore": str(int(time.time()) + requirement["maxTimeoutSeconds"]),
            "nonce": f"0x{secrets.token_hex(32)}",
        } | changes
        signature = self.chain.official(
            "signAuthorization", key=self.key, requirement=requirement, authorization=authorization
        )
        payload = {"signature": signature, "authorization": authorization}
        return {"x402Version": 2, "accepted": requirement, "payload": payload}

    def prove(self, challenge: Json) -> str:
        """The official client's sign-in proof for a challenge."""
        return str(self._official("prove", extension=challenge["extensions"]["sign-in-with-x"]))

    def _official(self, action: str, **arguments: Json) -> Json:
        return self.chain.official(action, key=self.key, contract=self.contract, **arguments)
