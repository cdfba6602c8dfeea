"""Reads and checks compact JWS with no code of the hub's."""

import base64
import json

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from harness.http import Json


def _decode(part: str) -> bytes:
    return base64.urlsafe_b64decode(part + "=" * (-len(part) % 4))


def encode_part(value: Json) -> str:
    return base64.urlsafe_b64encode(json.dumps(value).encode()).decode().rstrip("=")


def header(jws: str) -> Json:
    return json.loads(_decode(jws.split(".")[0]))


def claims(jws: str) -> Json:
    return json.loads(_decode(jws.split(".")[1]))


def with_claims(jws: str, **changes: Json) -> str:
    """Other claims under the old signature."""
    head, _, signature = jws.split(".")
    return f"{head}.{encode_part(claims(jws) | changes)}.{signature}"


def verified_claims(jws: str, key_set: Json) -> Json:
    """Raises unless the key that the JWS names is in the set and made the signature."""
    (key,) = (key for key in key_set["keys"] if key["kid"] == header(jws)["kid"])
    signed, _, signature = jws.rpartition(".")
    Ed25519PublicKey.from_public_bytes(_decode(key["x"])).verify(_decode(signature), signed.encode())
    return claims(jws)


def receipt_of(settlement: Json) -> str:
    return str(settlement["extensions"]["offer-receipt"]["info"]["receipt"]["signature"])
