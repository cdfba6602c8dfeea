"""`stallage demo`, used as the README and the demo's own greeting say."""

import json
import re

import pytest

from harness.mcp import Agent
from harness.paths import ROOT
from harness.process import output_of
from harness.waiting import wait_for

ARGUMENTS = {
    "search": {"q": "stallage"},
    "echo": {"message": "hi"},
    "fx": {"base": "USD", "quote": "EUR"},
    "translate": {"q": "hello", "langpair": "en|fr"},
    "weather": {"latitude": 59.9, "longitude": 10.7},
    "geocode": {"name": "Oslo"},
    "time": {"timeZone": "Europe/Oslo"},
    "dictionary": {"word": "stall"},
    "writer": {"messages": [{"role": "user", "content": "Hello"}]},
}


def greeting(demo, pattern):
    return wait_for(lambda: re.search(pattern, demo.log, re.MULTILINE), f"a line like {pattern}")[1]


def agent_of(demo):
    return Agent(demo.url, greeting(demo, r"STALLAGE_PAY_TOKEN=(\S+)\n"))


@pytest.fixture(scope="module")
def demo(shared_launcher):
    hub = shared_launcher.unstarted_hub({}, "demo")
    hub.start()
    return hub


def assert_buys_a_call(demo, command):
    before = agent_of(demo).remaining()

    assert "sample" in output_of(["bash", "-ec", command]).lower()
    assert agent_of(demo).remaining() < before


def test_the_printed_curl_line_buys_a_call(demo):
    assert_buys_a_call(demo, greeting(demo, r"^ *(curl .+)\n"))


def test_the_readmes_curl_line_buys_a_call(demo):
    command = re.search(r"^curl (.*\\\n)*.*", (ROOT / "README.md").read_text(), re.MULTILINE)[0]

    assert_buys_a_call(demo, re.sub(r"(localhost|127\.0\.0\.1):8402", demo.url.removeprefix("http://"), command))


def test_the_printed_snippet_connects_an_mcp_host(demo):
    (server,) = json.loads(greeting(demo, r'^ *(\{"mcpServers".+)\n'))["mcpServers"].values()

    assert server["url"] == f"{demo.url}/mcp"
    assert Agent(demo.url, headers=server["headers"]).remaining() > 0


def test_the_catalog_is_the_providers_folder(demo):
    listed = demo.anonymous.tool("list_services", limit=20).ok()["services"]

    assert (
        {entry["name"] for entry in listed} == {path.stem for path in ROOT.glob("providers/*.yaml")} == ARGUMENTS.keys()
    )


@pytest.mark.parametrize("name", ARGUMENTS)
def test_each_service_sells_a_sample_for_sandbox_money(demo, name):
    agent, service = agent_of(demo), f"demo_{name}"
    (tool,) = agent.tool("describe_service", serviceId=service).ok()["tools"]

    paid = agent.call(service, ARGUMENTS[name], tool=tool["name"])

    assert "sample" in json.dumps(paid.ok()["response"]).lower()
    assert "no real money" in paid.data["x402Receipt"]["note"]
    assert paid.settlement["network"] == "stallage:sandbox"
    assert int(paid.settlement["amount"]) > 0


def test_the_demo_keeps_apart_from_a_real_hub_whose_settings_it_inherits(launcher, redis_hub):
    demo = launcher.unstarted_hub(redis_hub.replica_settings(), "demo")
    demo.start()
    real_token = redis_hub.admin.account("1.00").token()

    agent_of(demo).call("demo_echo").ok()

    assert Agent(redis_hub.url, agent_of(demo).bearer).get("/v1/balance").status == 401
    assert real_token.via(demo).get("/v1/balance").status == 401
    assert redis_hub.admin.get("/v1/accounts/demo").status == 404
    demo.admin.assert_books_balance()


def test_a_real_hub_refuses_the_demos_data(launcher):
    demo = launcher.unstarted_hub({}, "demo")
    demo.start()
    assert demo.stop() == 0
    (demo_data,) = demo.data_dir.iterdir()

    assert "sandbox" in launcher.unstarted_hub({"STALLAGE_DATA_DIR": str(demo_data)}).refusal_to_start()
