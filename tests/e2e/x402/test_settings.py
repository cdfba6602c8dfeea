"""Networks, assets, and the facilitator's credential."""

import base64

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from harness import jws
from harness.waiting import wait_for
from x402.chain import USDC
from x402.shop import Shop, Site, challenge_in

ADDRESS = "0x" + "12" * 20
CUSTOM = {"NETWORK": "eip155:31337", "ASSET": ADDRESS, "ASSET_NAME": "Coin", "ASSET_VERSION": "7"}


def settings(provider, **changes):
    named = {"NETWORK": "base", "PAY_TO": ADDRESS, "FACILITATOR_URL": provider.url} | changes
    return {f"STALLAGE_X402_{name}": value for name, value in named.items() if value}


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({"NETWORK": "base"}, ("eip155:8453", "0x833589fCD6eDb6E08f4c7C32D4f71b54bdA02913", "USD Coin", "2")),
        ({"NETWORK": "eip155:84532"}, ("eip155:84532", USDC, "USDC", "2")),
        (CUSTOM, ("eip155:31337", ADDRESS, "Coin", "7")),
    ],
    ids=["base", "base-sepolia", "custom"],
)
def test_each_network_carries_its_own_signing_domain(launcher, provider, changes, expected):
    hub = launcher.hub(**settings(provider, **changes))

    (offer,) = challenge_in(hub.post("/x402/top-up?amount=1"))["accepts"]

    assert (offer["network"], offer["asset"], offer["extra"]["name"], offer["extra"]["version"]) == expected


@pytest.mark.parametrize("changes", [{"ASSET": ADDRESS}, CUSTOM | {"ASSET_VERSION": ""}, {"NETWORK": "eip155:1"}])
def test_a_custom_asset_without_its_domain_stops_the_start(launcher, provider, changes):
    assert "STALLAGE_X402_ASSET_VERSION" in launcher.unstarted_hub(settings(provider, **changes)).refusal_to_start()


@pytest.mark.parametrize(
    ("changes", "named"),
    [
        ({"PAY_TO": ""}, "PAY_TO"),
        ({"PAY_TO": USDC.replace("C", "c", 1)}, "PAY_TO"),
        ({"FACILITATOR_URL": ""}, "FACILITATOR_URL"),
        ({"FACILITATOR_AUTH": "hunter2"}, "FACILITATOR_AUTH"),
        ({"WALLET_KEY": "0x" + "ab" * 32}, "RPC_URL"),
        ({"WALLET_KEY": "hunter2"}, "key"),
    ],
)
def test_a_wrong_setting_stops_the_start_and_no_secret_is_printed(launcher, provider, changes, named):
    printed = launcher.unstarted_hub(settings(provider, **changes)).refusal_to_start()

    assert named in printed
    assert "hunter2" not in printed
    assert "abab" not in printed


def sell_with_credential(launcher, chain, provider, credential):
    """Returns what the facilitator was sent."""
    site = Site(launcher, chain, STALLAGE_X402_FACILITATOR_AUTH=credential, STALLAGE_LOG="trace")
    shop = Shop.open(site, provider)
    shop.buy(shop.payment()).ok()
    assert credential[-20:] not in site.hub.flushed_log()
    assert site.hot_wallet.key[2:] not in site.hub.log
    wait_for(lambda: site.facilitator.seen("/supported"), "the hub to ask what is supported")
    sent = list(site.facilitator.requests)
    assert sorted(request.path for request in sent if request.method == "POST") == [
        "/facilitator/settle",
        "/facilitator/verify",
    ]
    return sent


def test_a_header_credential_goes_with_each_request(launcher, chain, provider):
    sent = sell_with_credential(launcher, chain, provider, "X-Api-Key: open:sesame-0123456789abcdef")

    assert [request.headers["X-Api-Key"] for request in sent] == ["open:sesame-0123456789abcdef"] * len(sent)


def test_a_cdp_key_signs_a_jwt_for_each_request(launcher, chain, provider):
    key = Ed25519PrivateKey.generate()
    public = key.public_key().public_bytes_raw()
    secret = base64.b64encode(key.private_bytes_raw() + public).decode()
    key_set = {"keys": [{"kid": "key-1", "x": base64.urlsafe_b64encode(public).decode()}]}

    sent = sell_with_credential(launcher, chain, provider, f"cdp:key-1:{secret}")

    tokens = [request.headers["Authorization"].removeprefix("Bearer ") for request in sent]
    assert len({jws.header(token)["nonce"] for token in tokens}) == len(sent)
    for request, token in zip(sent, tokens, strict=True):
        claims = jws.verified_claims(token, key_set)
        assert (jws.header(token)["alg"], jws.header(token)["typ"]) == ("EdDSA", "JWT")
        assert (claims["iss"], claims["sub"], claims["exp"] - claims["nbf"]) == ("cdp", "key-1", 120)
        assert claims["uris"] == [f"{request.method} {request.headers['Host']}{request.path}"]
