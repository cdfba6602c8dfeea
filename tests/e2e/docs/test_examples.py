"""The examples for buyers of models, run as printed against the demo."""

import json
import re
import runpy

from deploy.release import path_with_binary
from harness.cli import Cli
from harness.process import output_of
from harness.waiting import wait_for
from providers.pages import code_blocks, section


def test_the_commands_buy_a_model_and_the_function_redoes_the_sum(launcher, tmp_path):
    demo = launcher.unstarted_hub({}, "demo")
    demo.start()
    pay_token = wait_for(lambda: re.search(r"STALLAGE_PAY_TOKEN=(\S+)\n", demo.log), "the demo's greeting")[1]
    env = {"STALLAGE_URL": demo.url, "STALLAGE_PAY_TOKEN": pay_token}
    (commands,) = code_blocks(section("guides/models.md", "Buy"), "sh")
    about_usage = section("reference/receipts.md", "Usage")
    (file := tmp_path / "sum.py").write_text(code_blocks(about_usage, "python")[0])

    output_of(["bash", "-ec", commands], env | path_with_binary())

    def both_charges():
        charges = Cli(**env).json("charge", "list")["items"]
        return charges if len(charges) == 2 else None

    for charge in wait_for(both_charges, "both charges"):
        assert charge["usage"] == json.loads(code_blocks(about_usage, "json")[0])
        assert (charge["amount"], runpy.run_path(str(file))["millionths"](charge["usage"])) == ("0.000011", 11)
