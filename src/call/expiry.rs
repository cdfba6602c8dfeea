//! What happens to a hold whose deadline has passed, which depends on its stage.

use super::context::WorkerContext;
use super::types::Call;
use super::{auto_pay, pending, settlement};
use crate::error::Result;
use crate::ledger::Hold;
use crate::ledger::hold::Stage;

/// The call that asks once more about a job whose buyer has not come back. A result is charged, and kept for its key.
pub(super) async fn last_question(context: &WorkerContext, hold: &Hold) -> Result<Option<Call>> {
    if !matches!(hold.stage(), Stage::Pending(_)) {
        return Ok(None);
    }
    Ok(context
        .books
        .pending_request(&hold.id)
        .await?
        .and_then(|request| pending::call_from(hold, &request, context.memory.for_request(&hold.buyer))))
}

pub(super) async fn end(context: &WorkerContext, hold: Hold) -> Result<()> {
    match hold.stage() {
        Stage::Settling { .. } => settlement::look_up(context, &hold).await,
        Stage::Owed { .. } => auto_pay::look_up(context, &hold).await,
        Stage::Running | Stage::Streaming | Stage::Pending(_) | Stage::Polling { .. } => {
            if context.holds.apply(hold.expire(context.now_ms())?).await? {
                context.metrics.holds_expired.inc();
                tracing::warn!(charge = &*hold.id, "a hold expired");
            }
            Ok(())
        }
    }
}
