//! The guard at connection time, on loopback.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use stallage::upstream::guard::Guard;
use stallage::upstream::{Client, Failure, Request};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

#[tokio::test]
async fn a_name_is_checked_each_time_that_it_resolves() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url: url::Url = format!("http://provider.test:{}/", listener.local_addr().unwrap().port()).parse().unwrap();
    tokio::spawn(async move {
        let (mut connection, _) = listener.accept().await.unwrap();
        assert!(connection.read(&mut [0; 4096]).await.unwrap() > 0);
        connection.write_all(b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 0\r\n\r\n").await.unwrap();
    });
    let lookups = AtomicUsize::new(0);
    let guard = Guard::with_lookup(
        &["127.0.0.1/32".parse().unwrap()],
        Arc::new(move |_| {
            let address = IpAddr::from([127, 0, 0, 1 + lookups.fetch_add(1, Ordering::Relaxed) as u8]);
            Box::pin(async move { Ok(vec![address]) })
        }),
    );
    let client = Client::guarded(guard);
    let fetch = || client.fetch(Request::get(url.clone()), 100, Duration::from_secs(30));
    assert_eq!(fetch().await.unwrap().status, 200);
    assert_eq!(fetch().await.unwrap_err(), Failure::Forbidden);
}
