//! Watches each connection, to tell whether a paid result reached its buyer.
//!
//! TCP does not say when the other side has read something. So a result counts as delivered once all of it has been
//! written, and the client has then sent its next request, closed in order, or stayed quiet for a while. A client that
//! left before the write, or that resets the connection, did not get it.

use std::cell::{Cell, RefCell};
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::task::{Context, Poll};
use std::time::Duration;

use actix_web::HttpRequest;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio::time::{Instant, Sleep, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::books::DeliveryGuard;

const QUIET_SECONDS_TO_CONFIRM: u8 = 5;
/// A client that closed just before a result was written answers that result with a reset, a round trip later.
const AWAIT_RESET: Duration = Duration::from_millis(200);
/// A client that reads nothing for this long has left.
const UNREAD_MAX: Duration = Duration::from_secs(60);
/// On each thread. A further closed connection is judged at once.
const AWAITING_RESET_MAX: usize = 256;

#[derive(Default)]
pub struct Connection {
    hung_up: CancellationToken,
    has_ended: Cell<bool>,
    unwritten: RefCell<Vec<DeliveryGuard>>,
    written: RefCell<Vec<DeliveryGuard>>,
    quiet_seconds: Cell<u8>,
    /// The server has been given only part of an answer.
    is_mid_answer: Cell<bool>,
}

impl Connection {
    pub fn of(request: &HttpRequest) -> Rc<Self> {
        request.conn_data::<Rc<Self>>().cloned().unwrap_or_default()
    }

    /// Cancelled once the client has closed its side.
    pub fn closed(&self) -> CancellationToken {
        self.hung_up.clone()
    }

    /// Call it just as the results' bytes are handed to the server, with no wait in between.
    pub fn sending(&self, results: impl IntoIterator<Item = DeliveryGuard>) {
        if !self.has_ended.get() {
            self.unwritten.borrow_mut().extend(results);
        }
    }

    pub fn set_mid_answer(&self, is_mid_answer: bool) {
        self.is_mid_answer.set(is_mid_answer);
    }

    fn confirm_written(&self) {
        self.written.borrow_mut().drain(..).for_each(DeliveryGuard::confirm);
    }

    fn flushed(&self) {
        if self.is_mid_answer.get() {
            return;
        }
        for mut result in self.unwritten.borrow_mut().drain(..).filter(|_| !self.hung_up.is_cancelled()) {
            result.written();
            self.written.borrow_mut().push(result);
            self.quiet_seconds.set(0);
        }
    }

    /// Dropping a result's guard saves the result.
    fn end(&self) {
        self.hung_up.cancel();
        self.has_ended.set(true);
        self.unwritten.take();
        self.written.take();
    }

    fn watch<T>(&self, polled: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        if matches!(polled, Poll::Ready(Err(_))) {
            self.end();
        }
        polled
    }
}

/// One worker thread's connections.
#[derive(Clone)]
pub struct Connections {
    open: Rc<RefCell<Vec<Weak<Connection>>>>,
    closed: mpsc::Sender<Closed>,
}

impl Connections {
    pub fn start() -> Self {
        let (closed, mut awaiting_reset) = mpsc::channel::<Closed>(AWAITING_RESET_MAX);
        tokio::task::spawn_local(async move {
            while let Some(closed) = awaiting_reset.recv().await {
                sleep_until(closed.at + AWAIT_RESET).await;
            }
        });
        let connections = Self { open: Rc::default(), closed };
        let watched = connections.clone();
        tokio::task::spawn_local(async move {
            loop {
                tokio::time::sleep(Duration::from_secs(1)).await;
                watched.count_a_quiet_second();
            }
        });
        connections
    }

    fn count_a_quiet_second(&self) {
        self.open.borrow_mut().retain(|connection| {
            let Some(connection) = connection.upgrade() else { return false };
            connection.quiet_seconds.update(|seconds| seconds.saturating_add(1));
            if connection.quiet_seconds.get() > QUIET_SECONDS_TO_CONFIRM {
                connection.confirm_written();
            }
            true
        });
    }

    pub fn accept(&self, stream: TcpStream) -> Socket {
        let connection = Rc::new(Connection::default());
        self.open.borrow_mut().push(Rc::downgrade(&connection));
        Socket { stream: Some(stream), connection, closed: self.closed.clone(), unread: None }
    }
}

pub struct Socket {
    /// Nothing only while the socket is being dropped.
    stream: Option<TcpStream>,
    pub connection: Rc<Connection>,
    closed: mpsc::Sender<Closed>,
    /// Set while the client takes nothing of what is written to it.
    unread: Option<Pin<Box<Sleep>>>,
}

/// A connection that the server has finished with. Dropping it confirms its results, unless it was reset.
struct Closed {
    stream: TcpStream,
    results: Vec<DeliveryGuard>,
    at: Instant,
}

impl Drop for Closed {
    fn drop(&mut self) {
        if matches!(self.stream.take_error(), Ok(None)) {
            self.results.drain(..).for_each(DeliveryGuard::confirm);
        }
    }
}

impl Socket {
    fn stream(&mut self) -> Pin<&mut TcpStream> {
        Pin::new(self.stream.as_mut().expect("the socket is in use"))
    }

    /// Fails a write that has waited too long, so that an answer which no one reads gives its memory back.
    fn watch_write(
        &mut self,
        context: &mut Context<'_>,
        mut polled: Poll<io::Result<usize>>,
    ) -> Poll<io::Result<usize>> {
        if polled.is_ready() {
            self.unread = None;
        } else if self.unread.get_or_insert_with(|| Box::pin(sleep(UNREAD_MAX))).as_mut().poll(context).is_ready() {
            polled = Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
        }
        self.connection.watch(polled)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let results = self.connection.written.take();
        self.connection.end();
        let Some(stream) = self.stream.take().filter(|_| !results.is_empty()) else { return };
        let closed = Closed { stream, results, at: Instant::now() };
        // From this machine a reset comes at once, so there is nothing to wait for.
        if closed.stream.peer_addr().is_ok_and(|peer| !peer.ip().to_canonical().is_loopback()) {
            let _ = self.closed.try_send(closed);
        }
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let filled_before = buffer.filled().len();
        let polled = self.stream().poll_read(context, buffer);
        match polled {
            Poll::Ready(Ok(())) if buffer.filled().len() == filled_before => self.connection.hung_up.cancel(),
            Poll::Ready(Ok(())) => self.connection.confirm_written(),
            _ => {}
        }
        self.connection.watch(polled)
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let polled = self.stream().poll_write(context, bytes);
        self.watch_write(context, polled)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let polled = self.stream().poll_write_vectored(context, slices);
        self.watch_write(context, polled)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.as_ref().is_some_and(TcpStream::is_write_vectored)
    }

    /// The server flushes only when it has written all that it was given.
    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.connection.flushed();
        self.stream().poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream().poll_shutdown(context)
    }
}
