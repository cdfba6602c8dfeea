"""Runs the mock facilitator and node, and reads their log of the money that moved."""

from typing import NamedTuple

from harness.launcher import Launcher
from harness.ports import LOOPBACK, is_listening, reserve_port
from harness.process import Process
from recovery.suite.load import HERE, rows

TILL = "0x" + "7" * 40


class Transfer(NamedTuple):
    transaction: str
    payer: str
    call: int
    """A buyer's nonce is the number of its call."""
    amount: int


class Chain(Process):
    def __init__(self, launcher: Launcher) -> None:
        folder = launcher.folder("chain")
        self._port = reserve_port()
        self._transfers = folder / "transfers.log"
        super().__init__(["node", HERE / "chain.mjs", str(self._port), self._transfers], folder / "chain.log")
        launcher.own(self).spawn()
        self.wait_until(lambda: is_listening(self._port))

    @property
    def settings(self) -> dict[str, str]:
        url = f"http://{LOOPBACK}:{self._port}"
        return {
            "STALLAGE_X402_NETWORK": "base-sepolia",
            "STALLAGE_X402_FACILITATOR_URL": url,
            "STALLAGE_X402_RPC_URL": f"{url}/node",
            "STALLAGE_X402_PAY_TO": TILL,
        }

    def transfers(self) -> list[Transfer]:
        return [
            Transfer(transaction=transaction, payer=payer, call=int(nonce, 16), amount=int(amount))
            for transaction, payer, nonce, amount in rows(self._transfers)
        ]
