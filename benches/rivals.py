"""Starts what the hub is compared with, and makes the requests that each one takes."""

import base64
import hmac
import secrets
import time
from pathlib import Path

from benches import nginx, wire
from benches.load import Load
from benches.nginx import ARGUMENTS, REPLY_END, Nginx
from harness.http import Client, Json, decode_header, encode_header
from harness.jws import encode_part
from harness.launcher import Launcher
from harness.ports import LOOPBACK, is_listening, reserve_port
from harness.process import Process

PEERS = Path(__file__).with_name("peers")
GATEWAY_PRICE = 1000
GATEWAY_BUDGET = 10**12


def _node(launcher: Launcher, script: str, upstream: Nginx, **env: str) -> tuple[Process, int]:
    port = reserve_port()
    env |= {"PORT": str(port), "UPSTREAM_PORT": str(upstream.port), "NODE_ENV": "production"}
    process = launcher.own(Process(["node", PEERS / script], launcher.folder("peer") / "peer.log", env))
    process.spawn()
    process.wait_until(lambda: is_listening(port))
    return process, port


def plain_proxy(launcher: Launcher, upstream: Nginx, _buyers: int) -> Load:
    proxy = nginx.plain_proxy(launcher, upstream)
    return Load(proxy, proxy.port, [wire.request("/api", ARGUMENTS)], REPLY_END)


def _gateway_token(key: str, buyer: int) -> str:
    claims = {"sub": f"buyer-{buyer}", "jti": f"token-{buyer}", "aud": "hub", "exp": int(time.time()) + 86_400}
    signed = f"{encode_part({'alg': 'HS256'})}.{encode_part(claims)}"
    signature = base64.urlsafe_b64encode(hmac.digest(key.encode(), signed.encode(), "sha256"))
    return f"{signed}.{signature.decode().rstrip('=')}"


def mcp_gateway(launcher: Launcher, upstream: Nginx, buyers: int) -> Load:
    key, redis = secrets.token_hex(32), launcher.redis()

    def sum_over_tokens(command: str) -> int:
        script = f"local n = 0 for i = 0, {buyers - 1} do local key = 'token-' .. i n = n + {command} end return n"
        return int(redis.execute("EVAL", script, "0"))

    def calls_paid() -> int:
        return (buyers * GATEWAY_BUDGET - sum_over_tokens("redis.call('HGET', key, 'left')")) // GATEWAY_PRICE

    sum_over_tokens(f"redis.call('HSET', key, 'left', '{GATEWAY_BUDGET}')")
    server, port = _node(launcher, "mcp-gateway.js", upstream, JWT_KEY=key, REDIS_PORT=str(redis.port))
    requests = [wire.tool_call("search", ARGUMENTS, _gateway_token(key, buyer)) for buyer in range(buyers)]
    return Load(server, port, requests, REPLY_END, stores=[redis], settle=calls_paid)


def wallet_payment(challenge: Json, buyer: int, nonce: str) -> Json:
    """An EIP-3009 payment with a made-up signature, for a facilitator that approves everything."""
    (offer,) = (offer for offer in challenge["accepts"] if offer["scheme"] == "exact")
    authorization = {
        "from": f"0x{buyer + 1:040x}",
        "to": offer["payTo"],
        "value": offer["amount"],
        "validAfter": "0",
        "validBefore": str(int(time.time()) + 3600),
        "nonce": f"0x{nonce}",
    }
    payload = {"signature": "0x" + "1b" * 65, "authorization": authorization}
    return {"x402Version": 2, "resource": challenge["resource"], "accepted": offer, "payload": payload}


def x402_middleware(launcher: Launcher, upstream: Nginx, buyers: int) -> Load:
    server, port = _node(launcher, "x402-middleware.js", upstream)
    unpaid = Client(f"http://{LOOPBACK}:{port}").post("/api", json=ARGUMENTS)
    challenge = decode_header(unpaid.headers["PAYMENT-REQUIRED"])
    payments = (wallet_payment(challenge, buyer, secrets.token_hex(32)) for buyer in range(buyers))
    requests = [
        wire.request("/api", ARGUMENTS, headers={"PAYMENT-SIGNATURE": encode_header(paid)}) for paid in payments
    ]
    return Load(server, port, requests, REPLY_END)
