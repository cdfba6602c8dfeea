//! The HTTP server: its listener, its worker threads and its table of routes.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use actix_http::{HttpService, Protocol};
use actix_server::ServerHandle;
use actix_service::{ServiceFactoryExt, fn_service, map_config};
use actix_web::dev::{AppConfig, Service};
use actix_web::http::ConnectionType;
use actix_web::web::{self, Data, ServiceConfig};
use actix_web::{App, HttpServer};
use futures_util::TryFutureExt;
use tokio::net::TcpStream;

use super::connection::{Connections, Socket};
use super::site::{Site, SiteParts};
use super::{api, console, discovery, health, llm, mcp, oauth, proxy, wallet};
use crate::config::Settings;
use crate::error::{Error, Result};

/// For finished requests' answers to leave.
const CONNECTIONS_DRAIN_S: u64 = 5;
const REQUEST_HEAD_TIMEOUT: Duration = Duration::from_secs(5);
const DISCONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// Longer than load balancers keep an idle connection, so that they close it first.
const KEEP_ALIVE: Duration = Duration::from_secs(75);

/// A bound address, and the URL that the hub is known by.
pub struct Listener {
    socket: TcpListener,
    pub address: SocketAddr,
    pub url: String,
}

impl Listener {
    pub fn bind(settings: &Settings) -> Result<Self> {
        let socket = bind(settings.listen, "--listen")?;
        let mut address = socket.local_addr().map_err(Error::internal)?;
        if address.ip().is_unspecified() {
            address.set_ip(std::net::Ipv4Addr::LOCALHOST.into());
        }
        let url = settings
            .public_url
            .as_ref()
            .map_or_else(|| format!("http://{address}"), |url| url.origin().ascii_serialization());
        Ok(Self { socket, address, url })
    }
}

fn bind(address: SocketAddr, flag: &str) -> Result<TcpListener> {
    let listen = || {
        let socket = if address.is_ipv4() { tokio::net::TcpSocket::new_v4() } else { tokio::net::TcpSocket::new_v6() }?;
        socket.set_reuseaddr(cfg!(unix))?;
        socket.bind(address)?;
        socket.listen(4096)?.into_std()
    };
    listen().map_err(|cause| {
        Error::invalid(format!("Cannot listen on {address}: {cause}. Choose another address with `{flag}`."))
    })
}

pub struct Server {
    handles: Vec<ServerHandle>,
}

fn routes(config: &mut ServiceConfig) {
    config
        .service(web::scope(proxy::PREFIX.trim_end_matches('/')).default_service(web::to(proxy::handle)))
        .configure(mcp::routes)
        .configure(llm::routes)
        .configure(health::routes)
        .configure(discovery::routes)
        .configure(wallet::routes)
        .configure(oauth::routes)
        .configure(api::routes)
        .configure(console::routes);
}

impl Server {
    /// `new_site` runs once on each worker thread.
    ///
    /// This is actix-web's own `HttpServer`, put together from its parts so that each socket can be watched.
    pub fn start(
        listener: Listener,
        shared: Arc<SiteParts>,
        new_site: impl Fn() -> Site + Clone + Send + 'static,
        more_routes: impl Fn(&mut ServiceConfig) + Clone + Send + 'static,
    ) -> Result<Self> {
        let address = listener.address;
        let mut builder = actix_server::Server::build().disable_signals().shutdown_timeout(CONNECTIONS_DRAIN_S);
        if let Some(workers) = shared.settings.workers {
            builder = builder.workers(workers.get() as usize);
        }
        let stopping = builder.graceful_shutdown_signal();
        let on_each_worker = move || {
            let site = new_site();
            let draining = site.shutdown.draining.child_token();
            let app = App::new()
                .app_data(Data::new(site))
                .configure(routes)
                .configure(more_routes.clone())
                .default_service(web::to(console::no_such_route))
                .wrap_fn(move |request, routes| {
                    // While draining, each answer sends its client to another replica for the next request.
                    let is_draining = draining.is_cancelled();
                    routes.call(request).map_ok(move |mut response| {
                        if is_draining {
                            response.response_mut().head_mut().set_connection_type(ConnectionType::Close);
                        }
                        response
                    })
                });
            let stopping = stopping.clone();
            let http = HttpService::build()
                .graceful_shutdown_signal(move || {
                    let stopping = stopping.clone();
                    async move { stopping.notified().await }
                })
                .keep_alive(KEEP_ALIVE)
                .client_request_timeout(REQUEST_HEAD_TIMEOUT)
                .client_disconnect_timeout(DISCONNECT_TIMEOUT)
                .local_addr(address)
                .on_connect_ext(|socket: &Socket, data| drop(data.insert(socket.connection.clone())))
                .finish(map_config(app, move |()| AppConfig::new(address)));
            let connections = Connections::start();
            let accept = fn_service(move |stream: TcpStream| {
                let _ = stream.set_nodelay(true);
                let peer = stream.peer_addr().ok();
                std::future::ready(Ok((connections.accept(stream), Protocol::Http1, peer)))
            });
            accept.and_then(http)
        };
        let mut servers =
            vec![builder.listen("stallage", listener.socket, on_each_worker).map_err(Error::internal)?.run()];
        if let Some(address) = shared.settings.metrics_listen {
            servers.push(metrics_server(address, shared)?);
        }
        let handles = servers.iter().map(actix_server::Server::handle).collect();
        for server in servers {
            actix::spawn(server);
        }
        Ok(Self { handles })
    }

    pub async fn stop(self) {
        for handle in &self.handles {
            handle.stop(true).await;
        }
    }
}

fn metrics_server(address: SocketAddr, shared: Arc<SiteParts>) -> Result<actix_server::Server> {
    let shared = Data::from(shared);
    let app = move || {
        App::new()
            .app_data(shared.clone())
            .route("/metrics", web::get().to(async |site: Data<SiteParts>| health::metrics(&site)))
    };
    let server = HttpServer::new(app).disable_signals().workers(1).shutdown_timeout(0);
    Ok(server.listen(bind(address, "STALLAGE_METRICS_LISTEN")?).map_err(Error::internal)?.run())
}
