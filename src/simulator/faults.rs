//! The large faults. Each ends before the next begins, since the promises are for any single fault.

use std::time::Duration;

use super::cluster::Cluster;
use super::dice;
use crate::clock::SECOND_MS;

/// Time for the others to archive what a dead replica answered, and to save the results that it left behind.
const AFTER_A_DEATH: Duration = Duration::from_secs(25);

/// Injects faults until the storm is over.
pub async fn inject(cluster: &Cluster) {
    loop {
        dice::pause(2 * SECOND_MS..12 * SECOND_MS).await;
        if !cluster.world.is_stormy() {
            return;
        }
        inject_one(cluster).await;
        until_whole(cluster).await;
    }
}

async fn inject_one(cluster: &Cluster) {
    let Cluster { world, store, machines, .. } = cluster;
    let machine = dice::pick(machines).unwrap();
    let outage = dice::millis(SECOND_MS..12 * SECOND_MS);
    let announce = |what: &'static str, how: &str| {
        world.count(what);
        world.log(format_args!("FAULT: {what}: {how}"));
    };
    match dice::between(0..10) {
        0 => {
            announce("the store loses data", "it is flushed");
            store.flush();
        }
        1 => {
            let snapshot = store.snapshot();
            dice::pause(10..20 * SECOND_MS).await;
            announce("the store loses data", "it restarts from an old snapshot");
            store.promote(snapshot);
            store.kill_old_primaries();
        }
        2 => {
            let replicated = store.snapshot();
            dice::pause(1..SECOND_MS).await;
            announce("the store loses data", "it fails over, and the old primary lives on for a while");
            store.promote(replicated);
            tokio::time::sleep(outage).await;
            store.kill_old_primaries();
        }
        // This pair is survived too, because every replica stays alive with what it has answered.
        3 => {
            announce("the store loses data", "it is flushed while the database is away");
            machines.iter().for_each(|machine| machine.to_database.cut_for(outage));
            tokio::time::sleep(outage / 2).await;
            store.flush();
            tokio::time::sleep(outage / 2).await;
        }
        4 => {
            announce("the store restarts", "with all of its data");
            machines.iter().for_each(|machine| machine.to_store.cut_for(outage));
            store.promote(store.snapshot());
            store.kill_old_primaries();
            tokio::time::sleep(outage).await;
        }
        5 => {
            announce("the database is away", "for every replica");
            machines.iter().for_each(|machine| machine.to_database.cut_for(outage));
            tokio::time::sleep(outage).await;
        }
        6 => {
            announce("a replica is cut off", "from one of its stores");
            dice::one_of([&machine.to_store, &machine.to_database]).cut_for(outage);
            tokio::time::sleep(outage).await;
        }
        7 => {
            announce("a replica is stopped", "in order");
            machine.stop().await;
            cluster.start(&machine).await;
        }
        _ => {
            announce("a replica is killed", "at once");
            machine.kill();
            tokio::time::sleep(outage).await;
            cluster.start(&machine).await;
            tokio::time::sleep(AFTER_A_DEATH.saturating_sub(outage)).await;
        }
    }
}

/// Waits until the archive has caught up again, or the storm is over.
async fn until_whole(cluster: &Cluster) {
    while cluster.world.is_stormy() && cluster.send(async |hub| hub.books.flush().await).await != Some(Ok(())) {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}
