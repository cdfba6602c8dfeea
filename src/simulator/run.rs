//! One run: set up a market, trade through a storm of faults, let things settle, and check the promises.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join;
use tokio::task::LocalSet;

use super::cluster::Cluster;
use super::people::Market;
use super::world::World;
use super::{checks, dice, faults};
use crate::clock::{self, MINUTE_MS, SECOND_MS};

const STORM: Duration = Duration::from_secs(75);
/// A run that takes this long in simulated time is stuck.
const RUN_MAX: Duration = Duration::from_secs(900);

pub struct Report {
    pub broken_promises: Vec<String>,
    pub history: Vec<String>,
    pub seen: BTreeMap<&'static str, usize>,
}

/// Each run has a thread of its own, since the seed and the clock belong to the thread.
pub fn simulate(seed: u64) -> Report {
    let on_its_thread = move || {
        crate::random::seeded::start(seed);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        LocalSet::new().block_on(&runtime, run())
    };
    std::thread::spawn(on_its_thread).join().unwrap_or_else(|_| panic!("seed {seed} panicked"))
}

async fn run() -> Report {
    // The storm spans the end of a day, and for some seeds of a month or a year.
    let midnight_ms = clock::parse(dice::one_of(["2027-03-15", "2027-03-01", "2028-01-01"])).unwrap();
    let world = Arc::new(World::new(midnight_ms - dice::between(20..70) * SECOND_MS));
    clock::simulated::replace(Some(world.clock(0)));
    let broken_promises = tokio::time::timeout(RUN_MAX, trade_and_check(&world)).await;
    let stuck = || vec!["the hub is stuck: it refuses work although all faults have ended".into()];
    Report {
        broken_promises: broken_promises.unwrap_or_else(|_| stuck()),
        history: world.history(),
        seen: world.seen(),
    }
}

async fn trade_and_check(world: &Arc<World>) -> Vec<String> {
    let cluster = Cluster::new(world);
    for machine in &cluster.machines {
        cluster.start(machine).await;
    }
    let market = Market::open(&cluster).await;
    world.set_stormy(true);
    let end_storm = async {
        tokio::time::sleep(STORM).await;
        world.set_stormy(false);
        world.log("the storm is over");
    };
    join(end_storm, join(faults::inject(&cluster), market.trade())).await;
    settle(world).await;
    checks::broken_promises(&market).await
}

/// Lets every stream, hold, job, authorization and payout reach its end.
async fn settle(world: &World) {
    tokio::time::sleep(Duration::from_secs(30)).await;
    for minutes in [2, 20, 70, 10] {
        world.skip(minutes * MINUTE_MS);
        tokio::time::sleep(Duration::from_secs(8)).await;
    }
}
