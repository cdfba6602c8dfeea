//! The process's one budget of memory, which follows from its limit.
//!
//! | Part of the limit | Is for |
//! |---|---|
//! | two fifths | requests, replies and unread answers, in a fair share for each account |
//! | a third | the trees of large JSON, which live only while it is checked or imported |
//! | a sixteenth | results that wait for the database |
//! | the rest | the catalog, connections and the program itself |

use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;

use crate::config::Settings;
use crate::error::{Code, Error, Result};
use crate::fair_share::{Pool, Share, Terms};
use crate::metrics::Metrics;

/// Where the system does not tell.
const LIMIT_DEFAULT_BYTES: usize = 4 << 30;
const AWAIT_MEMORY: Duration = Duration::from_secs(5);
const AWAIT_PARSING: Duration = Duration::from_secs(20);
const WAITING_MAX: usize = 1024;
/// Less than this is parsed on the thread that serves the request, where it takes under a millisecond.
pub const LARGE_BYTES: usize = 64 << 10;

pub struct Budget {
    pub pool: Arc<Pool>,
    /// Turns to parse something large, on a thread of its own.
    parsing: Arc<Pool>,
    /// In kB.
    trees: Arc<Semaphore>,
    limit_bytes: usize,
}

/// One request's part of the budget.
pub struct Memory {
    budget: Arc<Budget>,
    share: Share,
}

/// The setting, or else the lowest limit of the process's cgroups and of the machine.
fn limit_bytes(settings: &Settings) -> usize {
    settings.memory_mb.map_or_else(system_limit_bytes, |megabytes| (megabytes.get() as usize) << 20)
}

fn system_limit_bytes() -> usize {
    let read = |path: &Path| std::fs::read_to_string(path).unwrap_or_default();
    let cgroups = read("/proc/self/cgroup".as_ref());
    let of_cgroups = limit_files(&cgroups).into_iter().filter_map(|file| read(file.as_ref()).trim().parse().ok());
    let of_machine = read("/proc/meminfo".as_ref()).split_whitespace().nth(1).and_then(|kb| kb.parse::<usize>().ok());
    of_cgroups.chain(of_machine.map(|kb| kb << 10)).min().unwrap_or(LIMIT_DEFAULT_BYTES)
}

/// The files that may limit a process in these cgroups: its own and those above it, in either version of cgroups.
fn limit_files(cgroups: &str) -> Vec<String> {
    let mut files = Vec::new();
    for line in cgroups.lines() {
        let (folder, file, path) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
            [_, "", path] => ("", "memory.max", path),
            [_, "memory", path] => ("/memory", "memory.limit_in_bytes", path),
            _ => continue,
        };
        let groups = Path::new(path).ancestors().map(|group| group.to_string_lossy().trim_end_matches('/').to_owned());
        files.extend(groups.map(|group| format!("/sys/fs/cgroup{folder}{group}/{file}")));
    }
    files
}

pub fn unsaved_results_bytes(settings: &Settings) -> usize {
    limit_bytes(settings) / 16
}

impl Budget {
    pub fn new(settings: &Settings, metrics: &Metrics) -> Arc<Self> {
        Self::within(limit_bytes(settings), metrics)
    }

    /// For a command that is not a hub.
    pub fn of_machine() -> Arc<Self> {
        Self::within(system_limit_bytes(), &Metrics::default())
    }

    fn within(limit_bytes: usize, metrics: &Metrics) -> Arc<Self> {
        let pool = |name: &str, capacity, patience, what: &str| {
            let message = format!(
                "The account is using its whole share of the hub's {what}. Send less at once, read the answers that are waiting, and try again."
            );
            let refusal = Error::new(Code::RateLimited, message).with("limit", name).retry_after_ms(1000);
            let refusals = metrics.shares_refused.with_label_values(&[name]);
            Pool::new(Terms { capacity, patience, waiting_max: WAITING_MAX, refusal, refusals })
        };
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Arc::new(Self {
            pool: pool("memory", limit_bytes / 5 * 2, AWAIT_MEMORY, "memory"),
            parsing: pool("parsing", cores.max(2), AWAIT_PARSING, "time for large requests and replies"),
            trees: Arc::new(Semaphore::new((limit_bytes / 3) >> 10)),
            limit_bytes,
        })
    }

    /// For a caller that has no account.
    pub fn for_stranger(self: &Arc<Self>, address: &str) -> Arc<Memory> {
        Arc::new(Memory { budget: self.clone(), share: self.pool.strangers_share(address) })
    }

    pub fn for_request(self: &Arc<Self>, owner: &str) -> Arc<Memory> {
        Arc::new(Memory { budget: self.clone(), share: self.pool.share(owner) })
    }

    /// What one account's services may take in the catalog.
    pub fn catalog_share_bytes(&self) -> usize {
        self.limit_bytes / 12
    }
}

impl Deref for Memory {
    type Target = Share;

    fn deref(&self) -> &Share {
        &self.share
    }
}

fn too_large(needed_bytes: usize, max_bytes: usize) -> Error {
    let message = format!(
        "This would take about {} MB of the hub's memory, and one request may take {} MB. Send less, or ask the operator \
         to give the hub more memory.",
        needed_bytes.div_ceil(1 << 20),
        max_bytes >> 20
    );
    Error::new(Code::TooLarge, message).with("limit", "memory")
}

impl Memory {
    /// For another request of the same owner.
    pub fn anew(&self) -> Arc<Self> {
        Arc::new(Self { budget: self.budget.clone(), share: self.sibling() })
    }

    /// Adds to the request's share, and waits briefly if the account has none left.
    pub async fn reserve(&self, bytes: usize) -> Result<()> {
        if self.amount() + bytes > self.max() {
            return Err(too_large(self.amount() + bytes, self.max()));
        }
        self.take(bytes).await
    }

    /// Runs work that would hold up other requests, in the account's turn. It may use `tree_bytes` until it returns.
    pub async fn off_thread<T: Send + 'static>(
        &self,
        tree_bytes: usize,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let budget = &self.budget;
        if tree_bytes > budget.limit_bytes / 3 {
            return Err(too_large(tree_bytes, budget.limit_bytes / 3));
        }
        let turn = budget.parsing.turn(self.owner()).await?;
        let kilobytes = u32::try_from(tree_bytes >> 10).unwrap_or(u32::MAX);
        let room = budget.trees.clone().acquire_many_owned(kilobytes).await.map_err(Error::internal)?;
        let in_turn = move || {
            let _held = (turn, room);
            work()
        };
        tokio::task::spawn_blocking(in_turn).await.map_err(Error::internal)?
    }

    /// As [`Self::off_thread`], for work that needs no tree and can no longer be refused. It waits only briefly for a turn.
    pub async fn off_thread_soon<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
        let _turn = tokio::time::timeout(AWAIT_MEMORY, self.budget.parsing.turn(self.owner())).await;
        tokio::task::spawn_blocking(work).await.map_err(Error::internal)
    }

    /// For a body that arrives in pieces. Each of its bytes is taken to need `copies` bytes before the request ends.
    pub fn growing(&self, copies: usize) -> Growing<'_> {
        Growing { memory: self, copies, covered_bytes: UNCOUNTED_BYTES }
    }
}

/// A small body is part of what every request takes.
pub const UNCOUNTED_BYTES: usize = 8 << 10;

pub struct Growing<'a> {
    memory: &'a Memory,
    copies: usize,
    covered_bytes: usize,
}

impl Growing<'_> {
    /// Makes room for a body of this length.
    pub async fn cover(&mut self, bytes: usize) -> Result<()> {
        if bytes > self.covered_bytes {
            self.memory.reserve((bytes - self.covered_bytes) * self.copies).await?;
            self.covered_bytes = bytes;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_limit_is_looked_for_in_the_processs_cgroups_and_those_above() {
        let expected = [
            "/sys/fs/cgroup/memory/pod/memory.limit_in_bytes",
            "/sys/fs/cgroup/memory/memory.limit_in_bytes",
            "/sys/fs/cgroup/memory.max",
        ];
        assert_eq!(super::limit_files("5:cpu:/pod\n4:memory:/pod\n0::/\n"), expected);
    }
}
