//! The ledger's commands on one Redis connection. The state is one hash, the holds another and the journal a stream.

use std::collections::HashMap;
use std::sync::LazyLock;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use redis::aio::MultiplexedConnection;
use redis::{FromRedisValue, Pipeline, RedisError, RedisResult, Script};

use super::group::Packed;
use super::names::{HOLDS, JOURNAL, STATE, staging_keys, timed_key};
use crate::ledger::batch::Cell;
use crate::ledger::keys::Selection;
use crate::ledger::{Key, Space};
use crate::store::shared::link::{Applied, Group, Link, NotApplied, Reply, Step};
use crate::store::types::{Chunk, FORMAT, Head, Snapshot, StoreError, StoreMemory, StoreResult};

const PAGE_SIZE: usize = 1000;

/// Redis refuses this script while it is out of memory.
static APPLY: LazyLock<Script> =
    LazyLock::new(|| Script::new(concat!("#!lua\nlocal HAS_ROOM = true\n", include_str!("apply.lua"))));
/// This one then refuses only what is new, so that calls can end and stops can be set.
static APPLY_WHILE_FULL: LazyLock<Script> = LazyLock::new(|| {
    Script::new(concat!("#!lua flags=allow-oom\nlocal HAS_ROOM = false\n", include_str!("apply.lua")))
});
/// Does nothing, unless Redis is out of memory.
static PROBE_ROOM: LazyLock<Script> = LazyLock::new(|| Script::new("#!lua\nreturn 1"));
static READ: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("read.lua")));
static EPOCH: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("epoch.lua")));

pub struct RedisLink {
    pub connection: MultiplexedConnection,
    /// The server's `run_id`; empty if `INFO` is denied.
    pub server: String,
}

pub fn unreachable(cause: RedisError) -> StoreError {
    StoreError::Unreachable(format!("Redis failed: {cause}"))
}

fn parse<T: FromRedisValue>(value: redis::Value) -> StoreResult<T> {
    redis::from_redis_value(value).map_err(|cause| unreachable(cause.into()))
}

/// One section of `INFO`; empty if the server refuses to tell.
pub async fn info(connection: &mut MultiplexedConnection, section: &str) -> RedisResult<HashMap<String, String>> {
    let text: String = match redis::cmd("INFO").arg(section).query_async(connection).await {
        Err(refusal) if refusal.code().is_some() => String::new(),
        answer => answer?,
    };
    Ok(text.lines().filter_map(|line| line.split_once(':')).map(|(name, value)| (name.into(), value.into())).collect())
}

fn epoch_step(step: &str, epoch: i64, seq: i64) -> Pipeline {
    let mut call = EPOCH.key(&[STATE, HOLDS, JOURNAL]);
    call.key(&staging_keys(epoch)).arg(step).arg(epoch).arg(seq).arg(FORMAT);
    let mut commands = redis::pipe();
    commands.load_script(&EPOCH).ignore().invoke_script(&call).ignore();
    commands
}

impl RedisLink {
    async fn query<T: FromRedisValue>(&self, commands: &Pipeline) -> StoreResult<T> {
        commands.query_async(&mut self.connection.clone()).await.map_err(unreachable)
    }

    async fn run_group(&self, script: &Script, group: &Group<'_>, packed: &Packed<'_>) -> RedisResult<Vec<u8>> {
        let last_reply = timed_key(group.writer);
        let mut call = script.key(&[STATE, HOLDS, JOURNAL, &last_reply]);
        call.key(&packed.timed)
            .arg(group.number)
            .arg(group.deadline_ms)
            .arg(group.epoch)
            .arg(group.min_seq)
            .arg(&packed.names)
            .arg(&packed.program)
            .arg(&packed.texts);
        call.invoke_async(&mut self.connection.clone()).await
    }

    /// One step of a scan, and the cursor for the next.
    async fn scan(&self, selection: Selection, cursor: u64) -> StoreResult<(u64, Vec<Key>)> {
        let space = selection.space();
        let mut scan = redis::pipe();
        match space {
            Space::Timed => scan.cmd("SCAN").arg(cursor).arg("MATCH").arg(timed_key(&selection.glob())),
            _ => scan
                .cmd("HSCAN")
                .arg(if space == Space::State { STATE } else { HOLDS })
                .arg(cursor)
                .arg("MATCH")
                .arg(selection.glob()),
        };
        let ((next, found),): ((u64, Vec<Vec<u8>>),) = self.query(scan.arg("COUNT").arg(PAGE_SIZE)).await?;
        // A hash gives each name with its value.
        let names = found.iter().step_by(if space == Space::Timed { 1 } else { 2 });
        let prefix = if space == Space::Timed { timed_key("").len() } else { 0 };
        Ok((next, names.map(|name| Key::new(space, &String::from_utf8_lossy(&name[prefix..]))).collect()))
    }
}

fn is_out_of_memory(failure: &RedisError) -> bool {
    failure.code() == Some("OOM")
}

impl Link for RedisLink {
    fn server(&self) -> &str {
        &self.server
    }

    fn apply<'a>(&'a self, group: &'a Group<'a>) -> BoxFuture<'a, Result<Applied, NotApplied>> {
        Box::pin(async move {
            let packed = Packed::new(group.batches);
            let mut reply = self.run_group(&APPLY, group, &packed).await;
            if reply.as_ref().is_err_and(is_out_of_memory) {
                reply = self.run_group(&APPLY_WHILE_FULL, group, &packed).await;
            }
            let reply = reply.map_err(|failure| match failure.code() {
                Some("UNTRUSTED") => NotApplied::Untrusted,
                // The script writes last, so an error from the server means that nothing was written.
                Some(_) => NotApplied::Failed(unreachable(failure)),
                None => NotApplied::Failed(StoreError::Unknown(format!("Redis did not answer: {failure}"))),
            })?;
            let unreadable = || NotApplied::Failed(StoreError::Unknown("Redis gave an unreadable reply".into()));
            packed.read_reply(&reply).ok_or_else(unreadable)
        })
    }

    fn snapshot<'a>(&'a self, keys: &'a [Key], with_holds: bool) -> Reply<'a, Snapshot> {
        type Found = ((Option<i64>, Option<i64>), Vec<Option<Vec<u8>>>, Vec<Vec<u8>>);
        Box::pin(async move {
            let mut call = READ.key(&[STATE, HOLDS]);
            call.arg(u8::from(with_holds));
            for Key { space, name } in keys {
                match space {
                    Space::State => call.arg("s").arg(name.as_str()),
                    Space::Holds => call.arg("h").arg(name.as_str()),
                    Space::Timed => call.key(timed_key(name)).arg("t").arg(""),
                };
            }
            let found: Found = call.invoke_async(&mut self.connection.clone()).await.map_err(unreachable)?;
            let ((epoch, seq), values, holds) = found;
            Ok(Snapshot {
                epoch: epoch.unwrap_or_default(),
                seq: seq.unwrap_or_default(),
                values: values.into_iter().map(|value| value.map(Bytes::from)).collect(),
                holds: holds.into_iter().map(Bytes::from).collect(),
            })
        })
    }

    fn keys(&self, selection: Selection) -> Reply<'_, Vec<Key>> {
        Box::pin(async move {
            let mut keys = Vec::new();
            let mut cursor = 0;
            loop {
                let (next, found) = self.scan(selection, cursor).await?;
                keys.extend(found);
                if next == 0 {
                    return Ok(keys);
                }
                cursor = next;
            }
        })
    }

    fn memory(&self) -> Reply<'_, StoreMemory> {
        Box::pin(async move {
            let mut connection = self.connection.clone();
            let is_full = match PROBE_ROOM.key(STATE).invoke_async::<()>(&mut connection).await {
                Err(failure) if is_out_of_memory(&failure) => true,
                probed => probed.map(|()| false).map_err(unreachable)?,
            };
            let info = info(&mut connection, "memory").await.map_err(unreachable)?;
            let bytes = |name: &str| info.get(name).and_then(|value| value.parse::<u64>().ok()).unwrap_or(0);
            let used_bytes = bytes("used_memory").saturating_sub(bytes("mem_not_counted_for_evict"));
            Ok(StoreMemory { used_bytes, max_bytes: bytes("maxmemory"), is_full })
        })
    }

    fn head(&self) -> Reply<'_, (Head, i64)> {
        type Fields = (Option<i64>, Option<String>, Option<i64>, Option<i64>, Option<i64>);
        Box::pin(async move {
            let mut commands = epoch_step("probe", 0, 0);
            commands.cmd("HMGET").arg(STATE).arg(&["#format", "#owner", "#epoch", "#seq", "#archived"]).cmd("TIME");
            let (fields, time): (Fields, (i64, i64)) = self.query(&commands).await?;
            let (format, owner, epoch, seq, archived) = fields;
            let (seconds, micros) = time;
            let head = Head {
                format: format.unwrap_or_default(),
                owner: owner.unwrap_or_default(),
                epoch: epoch.unwrap_or_default(),
                seq: seq.unwrap_or_default(),
                archived: archived.unwrap_or_default(),
                server: self.server.clone(),
                is_suspect: false,
            };
            Ok((head, seconds * 1000 + micros / 1000))
        })
    }

    fn journal(&self, from_seq: i64, chunks_max: usize) -> Reply<'_, Vec<Chunk>> {
        Box::pin(async move {
            let mut range = redis::pipe();
            range.cmd("XRANGE").arg(JOURNAL).arg(from_seq).arg("+").arg("COUNT").arg(chunks_max);
            let (records,): (Vec<redis::Value>,) = self.query(&range).await?;
            let chunk = |record| {
                let (id, (_field, lines)): (String, (String, Vec<u8>)) = parse(record)?;
                Ok(Chunk { last_seq: id.trim_end_matches("-0").parse().unwrap_or_default(), lines: lines.into() })
            };
            records.into_iter().map(chunk).collect()
        })
    }

    fn step(&self, step: Step) -> Reply<'_, ()> {
        let commands = match step {
            Step::Trim { epoch, seq } => epoch_step("trim", epoch, seq),
            Step::Fence { epoch } => epoch_step("fence", epoch, 0),
            Step::Reopen { epoch, seq } => epoch_step("reopen", epoch, seq),
        };
        Box::pin(async move { self.query(&commands).await })
    }

    /// Writes the state under other keys, and then renames it into place.
    fn install<'a>(&'a self, head: &'a Head, cells: &'a [(Key, Cell)]) -> Reply<'a, ()> {
        Box::pin(async move {
            let [state, holds] = staging_keys(head.epoch);
            // The fenced state will be replaced, and a Redis that is nearly full has no room for both.
            self.query::<()>(&epoch_step("empty", head.epoch, 0)).await?;
            for page in cells.chunks(PAGE_SIZE) {
                let mut commands = redis::pipe();
                for (Key { space, name }, Cell { value, expires_at_ms }) in page {
                    match space {
                        Space::State => commands.hset(&state, name.as_str(), &value[..]),
                        Space::Holds => commands.hset(&holds, name.as_str(), &value[..]),
                        Space::Timed => {
                            commands.cmd("SET").arg(timed_key(name)).arg(&value[..]).arg("PXAT").arg(expires_at_ms)
                        }
                    };
                }
                self.query::<()>(&commands).await?;
            }
            let numbers =
                [("#format", head.format), ("#epoch", head.epoch), ("#seq", head.seq), ("#archived", head.archived)];
            self.query::<()>(redis::pipe().hset(&state, "#owner", &head.owner).hset_multiple(&state, &numbers)).await?;
            self.query(&epoch_step("install", head.epoch, 0)).await
        })
    }

    fn unsafe_setting(&self) -> Reply<'_, Option<String>> {
        Box::pin(async move {
            let info = info(&mut self.connection.clone(), "default").await.map_err(unreachable)?;
            let major_version: Option<u32> =
                info.get("redis_version").and_then(|version| version.split('.').next()?.parse().ok());
            Ok(match (major_version, info.get("maxmemory_policy")) {
                (Some(..7), _) => Some("Redis is older than 7.0. Upgrade it, or use Valkey.".into()),
                (_, Some(policy)) if policy != "noeviction" => Some(format!(
                    "Redis may evict keys under `maxmemory-policy {policy}`, which would delete money. Set \
                     `maxmemory-policy noeviction`."
                )),
                (_, Some(_)) => None,
                (_, None) => {
                    tracing::warn!("Redis hides its settings; make sure of `maxmemory-policy noeviction`");
                    None
                }
            })
        })
    }
}
