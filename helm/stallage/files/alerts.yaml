# A Prometheus rule file. The chart narrows the job's selector to its own release.
# Each alert has an entry of its name in docs/operations/runbook.md.
groups:
  - name: stallage
    rules:
      - alert: StallageDown
        expr: absent(up{job="stallage"}) or max by (namespace, job) (up{job="stallage"}) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No replica answers Prometheus.

      - alert: StallageLedgerStoreDown
        expr: min by (namespace, job) (stallage_store_up{job="stallage"}) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: A replica cannot use the ledger store, and refuses paid calls.

      - alert: StallageRedisFull
        expr: max by (namespace, job) (stallage_store_full{job="stallage"}) == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: Redis is out of memory, so new calls are refused.

      - alert: StallageRedisMemoryHigh
        expr: >-
          max by (namespace, job) (
            stallage_store_memory_bytes{job="stallage"} / (stallage_store_memory_max_bytes{job="stallage"} > 0)
          ) > 0.8
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Redis uses more than 80% of its maxmemory.

      - alert: StallageSharesRefused
        expr: sum by (namespace, job, limit) (rate(stallage_shares_refused_total{job="stallage"}[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Requests keep being refused for using their whole share of {{ $labels.limit }}."

      # `20 * 2^30` is the size of the database's disk. The chart replaces it; without the chart, write your own.
      - alert: StallageDatabaseFilling
        expr: >-
          (
            max by (namespace, job) (stallage_database_bytes{job="stallage"}) + 14 * (
              max by (namespace, job) (stallage_database_bytes{job="stallage"})
              - max by (namespace, job) (stallage_database_bytes{job="stallage"} offset 1d) > 0
            )
            or max by (namespace, job) (stallage_database_bytes{job="stallage"})
          ) > 0.8 * 20 * 2^30
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: The database takes 80% of its disk, or will within 14 days.

      # A hub with much live state lets more entries gather, but still makes a checkpoint each hour.
      - alert: StallageCheckpointsBehind
        expr: max by (namespace, job) (stallage_entries_since_checkpoint{job="stallage"}) > 50000
        for: 2h
        labels: { severity: warning }
        annotations:
          summary: Checkpoints are not keeping up, so a rebuild would take longer and longer.

      - alert: StallageDatabaseDown
        expr: min by (namespace, job) (stallage_database_up{job="stallage"}) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: A replica cannot use the database.

      - alert: StallageArchiveBehind
        expr: max by (namespace, job) (stallage_archive_lag_seconds{job="stallage"}) > 60
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: Recent charges exist only in the ledger store.

      - alert: StallageArchiveBacklogFilling
        expr: max by (namespace, job) (stallage_archive_lag_entries{job="stallage"}) > 250000
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The archive's backlog is half way to the point where paid calls are refused.

      # An unreachable database or ledger store has its own alert.
      - alert: StallageArchiveBlocked
        expr: max by (namespace, job, cause) (stallage_archive_blocked{job="stallage", cause!~".*_unreachable"}) == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The journal cannot be archived: {{ $labels.cause }}."

      # A replica that rebuilds as it starts is first scraped with a count of one, which is no increase.
      - alert: StallageLedgerRebuilt
        expr: >-
          max by (namespace, job) (
            increase(stallage_rebuilds_total{job="stallage"}[30m]) > 0
            or (stallage_rebuilds_total{job="stallage"} > 0 unless stallage_rebuilds_total{job="stallage"} offset 30m)
          )
        labels: { severity: warning }
        annotations:
          summary: The ledger store lost data and was rebuilt from the journal.

      - alert: StallageEntriesSetAside
        expr: >-
          max by (namespace, job) (
            increase(stallage_entries_set_aside_total{job="stallage"}[30m]) > 0
            or (stallage_entries_set_aside_total{job="stallage"} > 0 unless stallage_entries_set_aside_total{job="stallage"} offset 30m)
          )
        labels: { severity: warning }
        annotations:
          summary: A journal entry could not be archived as it was, and was set aside.

      - alert: StallageResultsRefunded
        expr: >-
          max by (namespace, job) (
            increase(stallage_results_refunded_total{job="stallage"}[30m]) > 0
            or (stallage_results_refunded_total{job="stallage"} > 0 unless stallage_results_refunded_total{job="stallage"} offset 30m)
          )
        labels: { severity: warning }
        annotations:
          summary: A paid result was lost before its buyer had it, and its charge was refunded.

      - alert: StallageJobsFailing
        expr: sum by (namespace, job, task) (rate(stallage_job_failures_total{job="stallage"}[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "A background job keeps failing: {{ $labels.task }}."

      - alert: StallageCallsFailing
        expr: >-
          sum by (namespace, job) (rate(stallage_calls_total{job="stallage", outcome=~"internal|outcome_unknown|unavailable"}[5m]))
          / sum by (namespace, job) (rate(stallage_calls_total{job="stallage"}[5m])) > 0.05
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: The hub cannot serve more than 5% of calls.

      - alert: StallageProvidersFailing
        expr: >-
          sum by (namespace, job) (rate(stallage_calls_total{job="stallage", outcome=~"upstream_error|upstream_timeout"}[5m]))
          / sum by (namespace, job) (rate(stallage_calls_total{job="stallage"}[5m])) > 0.25
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: More than 25% of calls fail at their provider.

      - alert: StallageHoldsExpiring
        expr: sum by (namespace, job) (increase(stallage_holds_expired_total{job="stallage"}[15m])) > 10
        labels: { severity: warning }
        annotations:
          summary: Calls are being abandoned before they settle.

      - alert: StallageSettlementUnknown
        expr: max by (namespace, job) (stallage_settlements_unknown{job="stallage"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The outcome of a wallet payment is unknown.

      - alert: StallagePayoutUnknown
        expr: max by (namespace, job) (stallage_payouts_unknown{job="stallage"}) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: A USDC payout has not settled.

      - alert: StallageWalletLow
        expr: max by (namespace, job) (stallage_wallet_low{job="stallage"}) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The hot wallet holds less than one day's budget.

      - alert: StallageWalletPaymentsOff
        expr: max by (namespace, job) (stallage_wallet_payments_off{job="stallage"}) == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: Wallet payments cannot settle, so they are no longer offered.

      - alert: StallageCardEventsRefused
        expr: >-
          max by (namespace, job) (
            increase(stallage_card_events_refused_total{job="stallage"}[30m]) > 0
            or (stallage_card_events_refused_total{job="stallage"} > 0 unless stallage_card_events_refused_total{job="stallage"} offset 30m)
          )
        labels: { severity: critical }
        annotations:
          summary: An event from Stripe was refused, so a card may have been charged with no credit.
