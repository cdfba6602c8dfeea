//! Finds the primary that holds the ledger: directly, through Sentinel, or by a cluster's redirect.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{
    AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, ErrorKind, IntoConnectionInfo, RedisResult,
};

use super::link::{RedisLink, info, unreachable};
use super::names::STATE;
use crate::config::Settings;
use crate::error::{Error, Result};
use crate::store::shared::link::{Connector, Link, Reply};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
const REPLY_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct RedisAddress {
    primary: ConnectionInfo,
    /// The one that answered last is first.
    sentinels: Arc<Mutex<Vec<ConnectionInfo>>>,
    sentinel_name: String,
    authority_pem: Option<Vec<u8>>,
}

impl Connector for RedisAddress {
    fn connect(&self) -> Reply<'_, Arc<dyn Link>> {
        Box::pin(async move { Ok(Arc::new(self.find_primary().await.map_err(unreachable)?) as Arc<dyn Link>) })
    }
}

impl RedisAddress {
    pub fn new(url: &str, settings: &Settings) -> Result<Self> {
        let parse = |url: &str| {
            url.into_connection_info().map_err(|cause| {
                Error::invalid(format!("A Redis URL is wrong: {cause}. Write it as redis://user:password@host:6379."))
            })
        };
        let authority = settings.redis_ca_file.as_ref().map(|path| {
            std::fs::read(path).map_err(|cause| Error::invalid(format!("Cannot read {}: {cause}.", path.display())))
        });
        Ok(Self {
            primary: parse(url)?,
            sentinels: Arc::new(Mutex::new(
                settings.redis_sentinels.iter().map(|url| parse(url.expose())).collect::<Result<_>>()?,
            )),
            sentinel_name: settings.redis_sentinel_name.clone(),
            authority_pem: authority.transpose()?,
        })
    }

    async fn find_primary(&self) -> RedisResult<RedisLink> {
        let mut connection = self.open(self.ask_sentinels().await?).await?;
        if let Err(refusal) = redis::cmd("EXISTS").arg(STATE).exec_async(&mut connection).await {
            let redirect = refusal.redirect_node().and_then(|(node, _)| node.rsplit_once(':'));
            let Some((host, Ok(port))) = redirect.map(|(host, port)| (host.to_owned(), port.parse())) else {
                return Err(refusal);
            };
            connection = self.open(self.moved_to(host, port)).await?;
        }
        let server = info(&mut connection, "server").await?.remove("run_id").unwrap_or_default();
        Ok(RedisLink { connection, server })
    }

    async fn ask_sentinels(&self) -> RedisResult<ConnectionInfo> {
        let mut answer = Ok(self.primary.clone());
        let mut sentinels = self.sentinels.lock().clone();
        for _ in 0..sentinels.len() {
            answer = self.ask_sentinel(sentinels[0].clone()).await;
            if answer.is_ok() {
                *self.sentinels.lock() = sentinels;
                break;
            }
            sentinels.rotate_left(1);
        }
        answer
    }

    async fn ask_sentinel(&self, sentinel: ConnectionInfo) -> RedisResult<ConnectionInfo> {
        let mut question = redis::cmd("SENTINEL");
        question.arg("get-master-addr-by-name").arg(&self.sentinel_name);
        let address: Option<_> = question.query_async(&mut self.open(sentinel).await?).await?;
        let unknown =
            (ErrorKind::InvalidClientConfig, "Sentinel knows no primary by the name in STALLAGE_REDIS_SENTINEL_NAME");
        address.map(|(host, port)| self.moved_to(host, port)).ok_or(unknown.into())
    }

    fn moved_to(&self, new_host: String, new_port: u16) -> ConnectionInfo {
        let mut address = self.primary.addr().clone();
        if let ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } = &mut address {
            // A cluster node that does not know its own name redirects to a bare port.
            if !new_host.is_empty() {
                *host = new_host;
            }
            *port = new_port;
        }
        self.primary.clone().set_addr(address)
    }

    async fn open(&self, target: ConnectionInfo) -> RedisResult<MultiplexedConnection> {
        let target = target.set_tcp_settings(redis::io::tcp::TcpSettings::default().set_nodelay(true));
        let client = match (&self.authority_pem, target.addr()) {
            (Some(pem), ConnectionAddr::TcpTls { .. }) => Client::build_with_tls(
                target,
                redis::TlsCertificates { client_tls: None, root_cert: Some(pem.clone()) },
            )?,
            _ => Client::open(target)?,
        };
        let timeouts = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(CONNECT_TIMEOUT))
            .set_response_timeout(Some(REPLY_TIMEOUT));
        client.get_multiplexed_async_connection_with_config(&timeouts).await
    }
}
