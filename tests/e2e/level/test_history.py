"""`stallage history`: closed months move out to signed files."""

import json
from datetime import UTC, datetime

import pytest

from books.actions import buy, cli_of, refund, statement
from harness.cli import Cli
from harness.launcher import STORES
from harness.waiting import wait_for
from level.stage import DAY, HOUR, NOON, Stage

MONTHS = ["2031-01", "2031-02", "2031-03"]
BOM = "\ufeff".encode()


class Scene:
    """Two charges in each of three months, and then it is April. January has been moved out."""

    def __init__(self, stage, folder):
        self.stage, self.admin, self.cli = stage, stage.hub.admin, cli_of(stage.hub.admin)
        self.market = market = stage.market()
        self.token = market.buyer.token(expiresInSeconds=365 * 86_400)
        self.charges = {}
        for month, next_day in zip(MONTHS, [(2, 15), (3, 15), (4, 2)], strict=True):
            self.charges[month] = [buy(market, self.token) for _ in range(2)]
            refund(market.seller, self.charges[month][0], amount="0.004").ok()
            stage.advance(DAY + HOUR, restart=True)
            wait_for(lambda: stage.count("journal WHERE kind = 'charge'") == 0, "its pack")
            stage.advance(datetime(2031, *next_day, tzinfo=UTC) - stage.clock.now(), restart=True)
            wait_for(lambda month=month: month in self.states(), f"{month} to end")
        self.states_before, self.statements_before = self.states(), self.statements()
        self.out_of_order = self.cli.failure("history", "move-out", "2031-02", folder / "early.jsonl")

        self.file, self.keys = folder / "2031-01.jsonl", folder / "keys.json"
        self.keys.write_bytes(self.admin.get("/.well-known/jwks.json").body)
        self.cli.output("history", "move-out", "2031-01", self.file)
        stage.advance(HOUR, restart=True)
        wait_for(lambda: stage.count("packs WHERE first_seq = 1") == 0, "January's pack to go")

    def states(self):
        return {month["month"]: month["state"] for month in self.admin.items("/v1/history")}

    def statements(self):
        parties = [(self.market.buyer, "buyer"), (self.market.seller, "provider"), (self.admin, "operator")]
        return [
            statement(client, party=party, month=month, groupBy=grouping).ok()
            for client, party in parties
            for month in MONTHS
            for grouping in ("day", "service")
        ]

    def verify(self, file):
        return ["history", "verify", file, "--key", self.keys]


@pytest.fixture(scope="module", params=STORES)
def scene(request, module_launcher, postgres):
    stage = Stage(module_launcher, postgres, request.param, at=NOON).open()
    yield Scene(stage, module_launcher.folder("history"))
    stage.hub.kill()


def test_the_list_has_each_month_that_has_ended(scene):
    assert scene.states_before == dict(zip(MONTHS, ["ready", "ready", "too_recent"], strict=True))
    assert scene.states() == scene.states_before | {"2031-01": "moved_out"}
    assert all(month in scene.cli.output("history", "list") for month in MONTHS)


def test_the_file_has_the_months_charges_and_verifies_with_no_hub(scene):
    *entries, _ = map(json.loads, scene.file.read_bytes().splitlines())

    checked = Cli().json(*scene.verify(scene.file))

    assert (checked["valid"], checked["month"], checked["entries"]) == (True, "2031-01", len(entries))
    all_charges = {charge for charges in scene.charges.values() for charge in charges}
    assert {entry["id"] for entry in entries} & all_charges == set(scene.charges["2031-01"])


def test_a_file_that_an_editor_gave_other_line_ends_still_verifies(scene, tmp_path):
    (tmp_path / "copy").write_bytes(BOM + scene.file.read_bytes().replace(b"\n", b"\r\n") + b"\r\n")

    assert Cli().json(*scene.verify(tmp_path / "copy"))["valid"] is True


def test_a_changed_or_cut_file_is_refused(scene, tmp_path):
    whole = scene.file.read_bytes()
    first, second, *rest = whole.splitlines(keepends=True)

    for damaged, said in [
        (whole.replace(b"0.010000", b"0.010001"), "changed"),
        (b"".join([second, *rest]), "removed"),
        (b"".join([second, first, *rest]), "moved"),
        (first + whole, "added"),
        (whole[:-20], "cut short"),
        (first + second, "cut short"),
        (b"", "cut short"),
    ]:
        (tmp_path / "copy").write_bytes(damaged)
        assert said in Cli().failure(*scene.verify(tmp_path / "copy"))


def test_verifying_never_shows_a_month_that_was_not_signed(scene, tmp_path):
    (tmp_path / "copy").write_bytes(scene.file.read_bytes().replace(b'"month":"2031-01"', b'"month":"2031-02"'))

    assert "2031-02" not in Cli().run(*scene.verify(tmp_path / "copy")).stdout


def test_only_the_oldest_month_that_payouts_are_done_with_can_move_out(scene, tmp_path):
    def refusal(month, file=None):
        return scene.cli.failure("history", "move-out", month, file or tmp_path / month)

    assert "in order" in scene.out_of_order
    assert "payouts still depend" in refusal("2031-03")
    assert not (tmp_path / "2031-03").exists()
    marchs = json.loads(scene.admin.get("/v1/history/2031-03").body.splitlines()[-1])["signature"]
    assert scene.admin.post("/v1/history/2031-03/move-out", json={"signature": marchs}).status == 409
    assert "has ended" in refusal("2031-04")
    assert "has been moved out" in refusal("2031-01")
    assert "Nothing was moved" in refusal("2031-02", scene.file)
    januarys = json.loads(scene.file.read_bytes().splitlines()[-1])["signature"]
    assert scene.admin.post("/v1/history/2031-02/move-out", json={"signature": januarys}).status == 400
    assert scene.states()["2031-02"] == "ready"


def test_what_needs_a_moved_months_entries_is_refused_with_the_cause(scene):
    buyer = scene.market.buyer
    part_of_a_day = {"from": (NOON - HOUR).isoformat(), "to": (NOON + DAY).isoformat()}

    for route, query in [("/export", {"month": "2031-01"}), ("/signed", {"month": "2031-01"}), ("", part_of_a_day)]:
        refusal = statement(buyer, route, **query)
        assert (refusal.status, "out to files" in refusal.error["message"]) == (409, True), route

    assert statement(buyer, "/export", month="2031-02").text.count("\n") == 4
    assert {charge["id"] for charge in buyer.charges()} == {*scene.charges["2031-02"], *scene.charges["2031-03"]}
    assert refund(scene.market.seller, scene.charges["2031-01"][1]).status == 404


def test_statements_and_audits_still_add_up_and_a_rebuild_works(scene):
    stage, market = scene.stage, scene.market
    before = market.buyer.funds(), market.seller.funds(), scene.token.remaining()
    assert scene.statements() == scene.statements_before
    stage.assert_both_audits_balance()

    stage.rebuild()

    assert (market.buyer.funds(), market.seller.funds(), scene.token.remaining()) == before
    assert scene.statements() == scene.statements_before
    buy(market, scene.token)
    refund(market.seller, scene.charges["2031-02"][1]).ok()
    stage.assert_both_audits_balance()
