"""Each message of a JSON-RPC batch counts against an anonymous caller's address."""

BATCH = [{"jsonrpc": "2.0", "id": number, "method": "ping"} for number in range(32)]


def test_a_batch_past_the_rate_of_an_address_is_refused_unless_it_has_a_token(launcher):
    hub = launcher.hub(STALLAGE_ADDRESS_RATE_LIMIT="2")
    token = hub.admin.account("1.00").token()
    hub.anonymous.rpc("ping")

    assert hub.post("/mcp", json=BATCH).status == 429
    assert len(token.post("/mcp", json=BATCH).ok()) == len(BATCH)
