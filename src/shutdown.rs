//! How far this process has come in stopping. `app` takes the steps, and the other modules watch them.

use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

#[derive(Clone, Default)]
pub struct Shutdown {
    /// The first step: readiness fails, so that a load balancer sends its requests elsewhere.
    pub draining: CancellationToken,
    /// Every call and change in flight. Closing it is the second step, after which new calls are refused.
    pub in_flight: TaskTracker,
    /// The last step, for streams that have still not ended.
    pub cut_streams: CancellationToken,
}
