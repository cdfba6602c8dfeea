"""LiteLLM's proxy: one worker, one model, a master key and no database, so it keeps no budgets."""

import json
import secrets

from benches import wire
from benches.load import Load
from benches.nginx import REPLY_END, Nginx
from harness.http import Json
from harness.launcher import Launcher
from harness.paths import TOOLS
from harness.ports import LOOPBACK, is_listening, reserve_port
from harness.process import Process

# With more, the calls that are cut off at the end of a run would count against it.
CONNECTIONS = 8
# It would download each of these unless told to use its own copy.
DOWNLOADS = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
OFFLINE = {"LITELLM_TELEMETRY_DISABLED": "True", **{f"LITELLM_LOCAL_{name}": "True" for name in DOWNLOADS}}


def load(launcher: Launcher, upstream: Nginx, question: Json) -> Load:
    folder, port, key = launcher.folder("litellm"), reserve_port(), f"sk-{secrets.token_hex(16)}"
    route = {"model": "openai/small", "api_base": f"{upstream.url}/v1", "api_key": "the-providers-own-secret"}
    prices = {"input_cost_per_token": 0.15e-6, "output_cost_per_token": 0.6e-6}
    settings = {
        "model_list": [{"model_name": "small", "litellm_params": route | prices}],
        "general_settings": {"master_key": key},
    }
    (folder / "config.yaml").write_text(json.dumps(settings))
    options = f"--config config.yaml --host {LOOPBACK} --port {port}"
    server = launcher.own(Process([TOOLS / "litellm/bin/litellm", *options.split()], folder / "litellm.log", OFFLINE))
    server.spawn()
    server.wait_until(lambda: is_listening(port))
    request = wire.request("/v1/chat/completions", {"model": "small", **question}, key)
    return Load(server, port, [request], REPLY_END, connections=CONNECTIONS)
