"""A restore that was made with another tool starts stopped, and what lacks nothing does not."""

import shutil

import pytest

from books.actions import cli_of
from harness.accounts import funds
from harness.hub import Hub


def is_stopped(hub):
    return hub.admin.get("/v1/hub").ok()["stopped"]


def use_dump(stage, postgres, dump):
    stage.hub.env["STALLAGE_DATABASE_URL"] = url = postgres().create_database()
    postgres().load(url, dump)


def assert_stopped_until_resumed(market):
    hub = market.hub
    assert is_stopped(hub)
    assert market.token.call(market.service).outcome == "unavailable"
    hub.admin.post("/v1/hub/resume").ok()
    hub.restart()
    market.buyer.token().call(market.service).ok()
    hub.admin.assert_books_balance()


def test_a_dump_beside_an_empty_redis_starts_stopped(open_stage, postgres):
    stage = open_stage()
    hub, market = stage.hub, stage.quiet
    dump = postgres().dump(hub.env["STALLAGE_DATABASE_URL"])
    market.buyer.delete(f"/v1/tokens/{market.token.id}").ok()
    hub.stop()

    use_dump(stage, postgres, dump)
    stage.redis.execute("FLUSHALL")
    hub.start()

    assert_stopped_until_resumed(market)


def test_a_dump_beside_its_own_redis_carries_on_even_through_a_later_flush(open_stage, postgres):
    stage = open_stage()
    stage.assert_others_are_served()
    stage.hub.stop()

    use_dump(stage, postgres, postgres().dump(stage.hub.env["STALLAGE_DATABASE_URL"]))
    stage.hub.start()

    stage.assert_others_are_served()
    stage.rebuild()
    assert not is_stopped(stage.hub)


def test_a_data_folder_that_is_replaced_by_an_older_copy_starts_stopped(open_stage, tmp_path):
    stage = open_stage("embedded")
    hub, market = stage.hub, stage.quiet
    hub.stop()
    shutil.copytree(hub.data_dir, tmp_path / "copy")
    hub.start()
    market.buyer.delete(f"/v1/tokens/{market.token.id}").ok()
    hub.stop()

    shutil.rmtree(hub.data_dir)
    shutil.copytree(tmp_path / "copy", hub.data_dir)
    hub.start()

    assert_stopped_until_resumed(market)


@pytest.mark.parametrize(("ending", "stops"), [(Hub.stop, False), (Hub.kill, True)])
def test_a_folder_copied_to_another_path_carries_on_only_after_a_clean_stop(open_stage, tmp_path, ending, stops):
    hub = open_stage("embedded").hub
    ending(hub)

    hub.env["STALLAGE_DATA_DIR"] = str(shutil.copytree(hub.data_dir, tmp_path / "moved"))
    hub.start()

    assert is_stopped(hub) is stops


def test_a_plain_restart_carries_on(open_stage, store):
    hub = open_stage(store).hub

    for ending in (Hub.stop, Hub.kill):
        ending(hub)
        hub.start()
        assert not is_stopped(hub)


def test_a_payout_made_after_the_backup_is_recorded_once_while_the_hub_is_stopped(open_stage, store):
    stage = open_stage(store)
    market, cli = stage.market(price="0.50"), cli_of(stage.hub.admin)
    buyer, seller = market.buyer, market.seller
    market.token.call(market.service).ok()
    stage.hub.admin.post("/v1/hub/stop").ok()

    first, again = (cli.json("payout", "record", seller.name, "0.30", "--reference", "wire 1") for _ in range(2))
    cli.output("payout", "record", buyer.name, "2", "--reference", "wire 1", "--source", "balance")

    assert first == again
    assert (first["state"], first["reference"]) == ("paid", "wire 1")
    assert "another amount" in cli.failure("payout", "record", seller.name, "0.10", "--reference", "wire 1")
    assert "reference" in cli.failure("payout", "record", seller.name, "0.10", "--reference", " ")
    stage.rebuild()
    assert (buyer.funds(), seller.funds()) == (funds("7.50"), funds(earned="0.20"))
    assert [payout["id"] for payout in seller.items("/v1/payouts")] == [first["id"]]
    assert is_stopped(stage.hub)
    stage.assert_both_audits_balance()
