"""A rebuild, a restore and the routine audit begin at the last checkpoint."""

import pytest

from books.actions import buy, refund
from harness.cli import Cli
from harness.waiting import wait_for
from level.stage import DAY, HOUR, MINUTE, NOON, Stage, assert_honoured
from recovery.steps import revoked_token, seen_through


def audit(hub, query=""):
    return hub.admin.get(f"/v1/audit{query}").ok()


class Scene:
    """Two charges and a revocation are packed and behind a checkpoint. One keyed charge follows it."""

    def __init__(self, stage):
        self.stage, self.market = stage, stage.market()
        self.old_charge, self.revoked = buy(self.market), revoked_token(self.market)
        buy(self.market)
        assert audit(stage.hub)["fromCheckpoint"] == 0
        stage.advance(DAY + MINUTE, restart=True)
        wait_for(lambda: stage.count("journal WHERE kind = 'charge'") == 0 < stage.count("checkpoints"), "a pack")
        # The pack may have taken in entries that were made after that checkpoint.
        stage.advance(2 * HOUR, restart=True)
        wait_for(lambda: stage.count("checkpoints, head WHERE checkpoints.seq >= packed_through"), "a checkpoint")
        self.new_charge = self.market.token.call(self.market.service, idempotencyKey="new").ok()["chargeId"]
        self.market.buyer.charges(at_least=3)

    def assert_carries_on(self, hub):
        market = seen_through(self.market, hub)
        market.assert_spent("0.03")
        assert self.revoked.via(hub).call(market.service).outcome == "token_revoked"
        assert_honoured(market.token, market.service, "new", self.new_charge)
        buy(market)
        hub.admin.assert_books_balance()


@pytest.fixture
def scene(open_stage, store):
    return Scene(open_stage(store, at=NOON))


def test_a_rebuild_and_a_routine_audit_read_nothing_before_the_checkpoint(scene):
    stage, hub = scene.stage, scene.stage.hub
    full = audit(hub, "?full=true")
    assert (full["balanced"], full["fromCheckpoint"]) == (True, 0)

    stage.sql("DELETE FROM packs")
    stage.rebuild()

    scene.assert_carries_on(hub)
    assert "entry 1 is missing from the journal" in audit(hub, "?full=true")["differences"]


def test_a_damaged_checkpoint_is_passed_over(scene):
    stage, hub = scene.stage, scene.stage.hub

    stage.sql("UPDATE checkpoint_parts SET part = substr(part, 1, length(part) - 9)")
    stage.rebuild()

    scene.assert_carries_on(hub)
    assert audit(hub)["fromCheckpoint"] == 0
    assert "a checkpoint is damaged" in hub.flushed_log()


def test_a_backup_carries_packs_and_checkpoints_to_the_other_kind_of_store(scene, launcher, postgres, store, tmp_path):
    old = scene.stage.hub
    Cli(**old.env).output("backup", tmp_path / "backup")
    old.kill()
    kept = {name: old.env[name] for name in ("STALLAGE_SECRET", "STALLAGE_ADMIN_KEY")}
    other_store, now = "redis" if store == "embedded" else "embedded", scene.stage.clock.now()
    new = Stage(launcher, postgres, other_store, at=now + MINUTE, STALLAGE_PUBLIC_URL=old.url, **kept).hub

    Cli(**new.env).output("restore", tmp_path / "backup")
    new.start()
    new.admin.post("/v1/hub/resume").ok()

    scene.assert_carries_on(new)
    refund(new.admin, scene.old_charge).ok()
    assert audit(new)["fromCheckpoint"] > 0
    assert audit(new, "?full=true")["differences"] == []
