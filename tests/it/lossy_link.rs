//! A proxy in front of Redis that loses requests and replies, and sends old requests again.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UnixStream};

pub struct LossyLink {
    pub url: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    dice: Option<StdRng>,
    scripts_sent: Vec<Vec<u8>>,
    faults: usize,
}

enum Fault {
    LoseRequest,
    LoseReply,
    Resend(Vec<u8>),
}

impl LossyLink {
    pub async fn start(redis: PathBuf) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let state = Arc::default();
        let link = Self { url: format!("redis://{}", listener.local_addr().unwrap()), state: Arc::clone(&state) };
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let redis = redis.clone();
                let state = Arc::clone(&state);
                tokio::spawn(async move { relay(client, &redis, &state).await });
            }
        });
        link
    }

    pub fn misbehave(&self, seed: u64) {
        self.state.lock().dice = Some(StdRng::seed_from_u64(seed));
    }

    pub fn faults(&self) -> usize {
        self.state.lock().faults
    }
}

impl State {
    fn fault_for(&mut self, request: &[u8]) -> Option<Fault> {
        let is_batch = request.windows(7).take(20).any(|word| word == b"EVALSHA");
        let dice = self.dice.as_mut().filter(|_| is_batch)?;
        self.scripts_sent.push(request.into());
        let fault = match dice.random_range(0..60) {
            0 => Fault::LoseRequest,
            1 => Fault::LoseReply,
            2..10 => Fault::Resend(self.scripts_sent.choose(dice)?.clone()),
            _ => return None,
        };
        self.faults += 1;
        Some(fault)
    }
}

async fn relay(mut client: TcpStream, redis: &Path, state: &Mutex<State>) -> std::io::Result<()> {
    client.set_nodelay(true)?;
    let mut server = UnixStream::connect(redis).await?;
    let (mut request, mut reply) = (vec![0; 1 << 16], vec![0; 1 << 16]);
    loop {
        let size = tokio::select! {
            size = client.read(&mut request) => size?,
            size = server.read(&mut reply) => match size? {
                0 => 0,
                size => {
                    client.write_all(&reply[..size]).await?;
                    continue;
                }
            },
        };
        let fault = state.lock().fault_for(&request[..size]);
        match fault {
            _ if size == 0 => return Ok(()),
            Some(Fault::LoseRequest) => return Ok(()),
            Some(Fault::LoseReply) => return send_apart(redis, &request[..size]).await,
            Some(Fault::Resend(old)) => send_apart(redis, &old).await?,
            None => {}
        }
        server.write_all(&request[..size]).await?;
    }
}

/// Runs a request on a connection of its own, and throws the reply away.
async fn send_apart(redis: &Path, request: &[u8]) -> std::io::Result<()> {
    let mut server = UnixStream::connect(redis).await?;
    server.write_all(request).await?;
    server.read_u8().await.map(drop)
}
