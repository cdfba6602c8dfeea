//! An empty ledger store of either kind.

use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use bytes::Bytes;
use stallage::config::{Settings, Sources};
use stallage::ledger::counter::Counter;
use stallage::ledger::funds::Funds;
use stallage::ledger::{Batch, Entry, Key, Outcome, decode};
use stallage::store::{Embedded, FORMAT, Head, RedisAddress, Store, Writer};
use tempfile::TempDir;

use crate::lossy_link::LossyLink;

pub struct Rig {
    pub store: Store,
    writer: Writer,
    /// Between the store and Redis; faultless until it is told otherwise.
    pub link: Option<LossyLink>,
    _redis: Option<Running>,
    folder: TempDir,
}

/// Ends the process when it is dropped.
struct Running {
    process: Child,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}

fn open_embedded(folder: &Path) -> Option<Store> {
    Embedded::open(folder).ok().map(|store| Store::Embedded(store.into()))
}

async fn wait_for<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    for _ in 0..3000 {
        if let Some(found) = attempt() {
            return found;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    panic!("the store did not come up");
}

impl Rig {
    pub async fn embedded() -> Self {
        let folder = TempDir::new().unwrap();
        Self::start(open_embedded(folder.path()).unwrap(), None, None, folder).await
    }

    /// Redis listens on a socket file, so that no port can be taken from under it.
    pub async fn redis() -> Self {
        let folder = TempDir::new().unwrap();
        let socket = folder.path().join("redis.sock");
        let mut server = Command::new("redis-server");
        server.args(["--port", "0", "--appendonly", "yes", "--unixsocket"]).arg(&socket).current_dir(folder.path());
        let process = server.stdout(Stdio::null()).spawn().expect("redis-server is installed by scripts/test");
        let server = Running { process };
        wait_for(|| std::os::unix::net::UnixStream::connect(&socket).ok()).await;
        let link = LossyLink::start(socket).await;
        let address = RedisAddress::new(&link.url, &Settings::load(&Sources::default()).unwrap()).unwrap();
        Self::start(Store::redis(address), Some(link), Some(server), folder).await
    }

    async fn start(store: Store, link: Option<LossyLink>, redis: Option<Running>, folder: TempDir) -> Self {
        let rig = Self { writer: store.writer(), store, link, _redis: redis, folder };
        rig.install(1, 0, Vec::new()).await;
        rig
    }

    pub async fn install(&self, epoch: i64, seq: i64, cells: Vec<(Key, stallage::ledger::batch::Cell)>) {
        self.store.fence(epoch).await.unwrap();
        let head = Head { format: FORMAT, owner: "test".into(), epoch, seq, archived: seq, ..Head::default() };
        self.store.install(&head, cells).await.unwrap();
        self.trust(seq).await;
    }

    pub async fn trust(&self, archived_seq: i64) {
        if let Some(shared) = self.store.shared() {
            shared.trust.grant(&self.store.head().await.unwrap(), archived_seq);
        }
    }

    /// Closes the embedded store with no orderly checkpoint, and opens its file again.
    pub async fn reopened(self) -> Self {
        let Self { store, writer, folder, .. } = self;
        drop((store, writer));
        let store = wait_for(|| open_embedded(folder.path())).await;
        Self { writer: store.writer(), store, link: None, _redis: None, folder }
    }

    pub async fn try_apply(&self, batch: Batch) -> stallage::store::StoreResult<Outcome> {
        self.writer.apply(batch).await
    }

    pub async fn apply(&self, batch: Batch) -> Outcome {
        self.try_apply(batch).await.unwrap()
    }

    pub async fn get(&self, key: Key) -> Option<Bytes> {
        self.store.get(key).await.unwrap()
    }

    pub async fn count(&self, key: Key) -> i64 {
        Counter::read(self.get(key).await.as_ref()).first().count
    }

    pub async fn funds(&self, account: &stallage::ids::Account) -> Funds {
        Funds::read(self.get(stallage::ledger::keys::funds(account)).await.as_ref())
    }

    pub async fn lines(&self) -> Vec<String> {
        let chunks = self.store.journal(0, 1_000_000).await.unwrap();
        chunks.iter().flat_map(|chunk| str::from_utf8(&chunk.lines).unwrap().lines().map(str::to_owned)).collect()
    }

    pub async fn entries(&self) -> Vec<Entry> {
        self.lines().await.iter().map(|line| decode(line.as_bytes()).unwrap()).collect()
    }
}
