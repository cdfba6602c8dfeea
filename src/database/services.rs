//! Services' revisions and their measured calls.

use super::handle::Database;
use super::query::Query;
use super::value::{FromColumn, ToValue};
use crate::catalog::Revision;
use crate::catalog::listing::Counts;
use crate::error::{Error, Result};
use crate::ids::{RevisionId, ServiceId};
use crate::json::json_text;

/// Older revisions are deleted. A few stay for replicas that are a moment behind.
const REVISIONS_KEPT: i64 = 20;
const SUMS: &str = ", CAST(SUM(succeeded) AS BIGINT) AS succeeded, CAST(SUM(failed) AS BIGINT) AS failed, \
                    CAST(SUM(latency_ms) AS BIGINT) AS latency_ms FROM service_days";

/// The revision that a service has followed since the journal entry `seq`.
pub struct CurrentRevision {
    pub service: ServiceId,
    pub revision: RevisionId,
    pub seq: i64,
}

impl Database {
    /// A revision counts only once the journal names it.
    pub async fn save_revision(&self, revision: &Revision) -> Result<()> {
        let body = json_text(revision);
        // One that could not be read back would keep every replica from starting.
        serde_json::from_str::<Revision>(&body)
            .map_err(|cause| Error::invalid(format!("The manifest cannot be stored: {cause}. Simplify it.")))?;
        let values = [revision.id.to_value(), revision.service.to_value(), revision.number.to_value(), body.to_value()];
        self.run(self.query("INSERT INTO revisions VALUES ").tuple(values)).await?;
        // A pause takes a number and stores nothing, so the numbers have gaps.
        let prune = self
            .query("DELETE FROM revisions")
            .with(" WHERE service = ", &revision.service)
            .with(
                " AND number < (SELECT MIN(number) FROM (SELECT DISTINCT number FROM revisions WHERE service = ",
                &revision.service,
            )
            .with(" ORDER BY number DESC LIMIT ", &REVISIONS_KEPT)
            .sql(") AS kept)");
        self.run(prune).await?;
        Ok(())
    }

    pub async fn revision(&self, id: &RevisionId) -> Result<Option<Revision>> {
        let row = self.row(self.query("SELECT body FROM revisions").with(" WHERE id = ", id)).await?;
        Ok(row.map(|row| row.json("body")).transpose()?)
    }

    pub async fn services_changed_after(&self, seq: i64) -> Result<Vec<CurrentRevision>> {
        let rows =
            self.rows(self.query("SELECT * FROM services").with(" WHERE seq > ", &seq).sql(" ORDER BY seq")).await?;
        rows.iter()
            .map(|row| {
                Ok(CurrentRevision { service: row.get("id")?, revision: row.get("revision")?, seq: row.get("seq")? })
            })
            .collect()
    }

    pub async fn has_other_buyers(&self, service: &ServiceId) -> Result<bool> {
        let select = self
            .query("SELECT buyer FROM daily")
            .with(" WHERE provider = ", service.provider())
            .with(" AND service = ", service)
            .sql(" AND buyer <> provider LIMIT 1");
        Ok(self.row(select).await?.is_some())
    }

    pub async fn add_counts(&self, service: &ServiceId, day: i64, counts: Counts) -> Result<()> {
        let Counts { succeeded, failed, latency_ms } = &counts;
        let values =
            [service.to_value(), day.to_value(), succeeded.to_value(), failed.to_value(), latency_ms.to_value()];
        let add = self.query("INSERT INTO service_days VALUES ").tuple(values).sql(
            " ON CONFLICT (day, service) DO UPDATE SET succeeded = service_days.succeeded + excluded.succeeded, \
             failed = service_days.failed + excluded.failed, latency_ms = service_days.latency_ms + excluded.latency_ms",
        );
        self.run(add).await?;
        Ok(())
    }

    pub async fn delete_counts_before(&self, day: i64) -> Result<()> {
        self.run(self.query("DELETE FROM service_days").with(" WHERE day < ", &day)).await?;
        Ok(())
    }

    pub async fn counts_by_service(&self, first_day: i64) -> Result<Vec<(ServiceId, Counts)>> {
        self.counts(self.query("SELECT service AS grouped").sql(SUMS).with(" WHERE day >= ", &first_day)).await
    }

    pub async fn counts_by_day(&self, service: &ServiceId, first_day: i64) -> Result<Vec<(i64, Counts)>> {
        let select = self.query("SELECT day AS grouped").sql(SUMS).with(" WHERE day >= ", &first_day);
        self.counts(select.with(" AND service = ", service)).await
    }

    async fn counts<Group: FromColumn>(&self, select: Query) -> Result<Vec<(Group, Counts)>> {
        let mut groups = Vec::new();
        for row in self.rows(select.sql(" GROUP BY 1")).await? {
            let counts = Counts {
                succeeded: row.get("succeeded")?,
                failed: row.get("failed")?,
                latency_ms: row.get("latency_ms")?,
            };
            groups.push((row.get("grouped")?, counts));
        }
        Ok(groups)
    }
}
