# For `promtool test rules`. Samples are a minute apart, and each check lists all that fires at its time.
rule_files: [../../../helm/stallage/files/alerts.yaml]
evaluation_interval: 1m

tests:
  - name: a hub that was never scraped
    interval: 1m
    input_series:
      - { series: 'up{job="other"}', values: 1x10 }
    promql_expr_test:
      - expr: &firing count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - expr: *firing
        eval_time: 2m
        exp_samples:
          - { labels: '{alertname="StallageDown"}', value: 1 }

  - name: one replica down, and then both
    interval: 1m
    input_series:
      - { series: 'up{job="stallage", instance="a"}', values: 0x20 }
      - { series: 'up{job="stallage", instance="b"}', values: 1x9 0x10 }
    promql_expr_test:
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - expr: *firing
        eval_time: 13m
        exp_samples:
          - { labels: '{alertname="StallageDown"}', value: 1 }

  - name: the ledger store blinks, and then stays away
    interval: 1m
    input_series:
      - { series: 'up{job="stallage"}', values: 1x70 }
      - { series: 'stallage_store_up{job="stallage", instance="a"}', values: 1 0 1 1 0 0 0 1 }
      - { series: 'stallage_store_up{job="stallage", instance="b"}', values: 1x7 }
    promql_expr_test:
      - { expr: *firing, eval_time: 1m, exp_samples: [] }
      - { expr: *firing, eval_time: 2m, exp_samples: [] }
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - { labels: '{alertname="StallageLedgerStoreDown"}', value: 1 }
      - { expr: *firing, eval_time: 7m, exp_samples: [] }

  - name: the database is away while the backlog grows
    interval: 1m
    input_series:
      - { series: 'up{job="stallage"}', values: 1x70 }
      - { series: 'stallage_database_up{job="stallage"}', values: 1 0x9 1 }
      - { series: 'stallage_archive_lag_seconds{job="stallage"}', values: 0+60x10 0 }
      - { series: 'stallage_archive_lag_entries{job="stallage"}', values: 0+40000x10 0 }
    promql_expr_test:
      - { expr: *firing, eval_time: 2m, exp_samples: [] }
      - expr: *firing
        eval_time: 3m
        exp_samples:
          - { labels: '{alertname="StallageDatabaseDown"}', value: 1 }
      - expr: *firing
        eval_time: 4m
        exp_samples:
          - { labels: '{alertname="StallageDatabaseDown"}', value: 1 }
          - { labels: '{alertname="StallageArchiveBehind"}', value: 1 }
      - expr: *firing
        eval_time: 8m
        exp_samples:
          - { labels: '{alertname="StallageDatabaseDown"}', value: 1 }
          - { labels: '{alertname="StallageArchiveBehind"}', value: 1 }
          - { labels: '{alertname="StallageArchiveBacklogFilling"}', value: 1 }
      - { expr: *firing, eval_time: 11m, exp_samples: [] }

  - name: a running replica rebuilds
    interval: 1m
    input_series:
      - { series: 'up{job="stallage"}', values: 1x70 }
      - { series: 'stallage_rebuilds_total{job="stallage"}', values: 0x34 1x35 }
    promql_expr_test:
      - { expr: *firing, eval_time: 34m, exp_samples: [] }
      - expr: *firing
        eval_time: 36m
        exp_samples:
          - { labels: '{alertname="StallageLedgerRebuilt"}', value: 1 }
      - { expr: *firing, eval_time: 70m, exp_samples: [] }

  - name: a replica rebuilds before its first scrape
    interval: 1m
    input_series:
      - { series: 'up{job="stallage"}', values: 1x70 }
      - { series: 'stallage_rebuilds_total{job="stallage"}', values: 1x40 }
    promql_expr_test:
      - expr: *firing
        eval_time: 1m
        exp_samples:
          - { labels: '{alertname="StallageLedgerRebuilt"}', value: 1 }
      - { expr: *firing, eval_time: 35m, exp_samples: [] }

  - name: refusals and a few failures
    interval: 1m
    input_series:
      - { series: 'up{job="stallage"}', values: 1x70 }
      - { series: 'stallage_calls_total{job="stallage", outcome="charged"}', values: 0+100x30 }
      - { series: 'stallage_calls_total{job="stallage", outcome="budget_exceeded"}', values: 0+900x30 }
      - { series: 'stallage_calls_total{job="stallage", outcome="unavailable"}', values: 0+40x30 }
      - { series: 'stallage_calls_total{job="stallage", outcome="upstream_error"}', values: 0+200x30 }
    promql_expr_test:
      - { expr: *firing, eval_time: 30m, exp_samples: [] }

  - name: many failures
    interval: 1m
    input_series:
      - { series: 'up{job="stallage"}', values: 1x70 }
      - { series: 'stallage_calls_total{job="stallage", outcome="charged"}', values: 0+50x30 }
      - { series: 'stallage_calls_total{job="stallage", outcome="outcome_unknown"}', values: 0+10x30 }
      - { series: 'stallage_calls_total{job="stallage", outcome="upstream_timeout"}', values: 0+40x30 }
    promql_expr_test:
      - { expr: *firing, eval_time: 9m, exp_samples: [] }
      - expr: *firing
        eval_time: 12m
        exp_samples:
          - { labels: '{alertname="StallageCallsFailing"}', value: 1 }
      - expr: *firing
        eval_time: 17m
        exp_samples:
          - { labels: '{alertname="StallageCallsFailing"}', value: 1 }
          - { labels: '{alertname="StallageProvidersFailing"}', value: 1 }

  - name: no traffic
    interval: 1m
    input_series:
      - { series: 'up{job="stallage"}', values: 1x70 }
      - { series: 'stallage_calls_total{job="stallage", outcome="charged"}', values: 0x30 }
      - { series: 'stallage_calls_total{job="stallage", outcome="internal"}', values: 0x30 }
    promql_expr_test:
      - { expr: *firing, eval_time: 30m, exp_samples: [] }

  - name: a few holds expire, and then many
    interval: 1m
    input_series:
      - { series: 'up{job="stallage"}', values: 1x70 }
      - { series: 'stallage_holds_expired_total{job="stallage"}', values: 0 3x20 50x20 }
    promql_expr_test:
      - { expr: *firing, eval_time: 15m, exp_samples: [] }
      - expr: *firing
        eval_time: 23m
        exp_samples:
          - { labels: '{alertname="StallageHoldsExpiring"}', value: 1 }
      - { expr: *firing, eval_time: 40m, exp_samples: [] }

  - name: money on a chain stays unclear
    interval: 1m
    input_series:
      - { series: 'up{job="stallage"}', values: 1x70 }
      - { series: 'stallage_settlements_unknown{job="stallage"}', values: 1x20 0 }
      - { series: 'stallage_payouts_unknown{job="stallage"}', values: 2x20 0 }
      - { series: 'stallage_wallet_low{job="stallage"}', values: 1x20 0 }
    promql_expr_test:
      - { expr: *firing, eval_time: 14m, exp_samples: [] }
      - expr: *firing
        eval_time: 15m
        exp_samples:
          - { labels: '{alertname="StallageSettlementUnknown"}', value: 1 }
          - { labels: '{alertname="StallagePayoutUnknown"}', value: 1 }
          - { labels: '{alertname="StallageWalletLow"}', value: 1 }
      - { expr: *firing, eval_time: 21m, exp_samples: [] }

  - name: the archive is blocked by one cause after another
    interval: 1m
    input_series:
      - { series: 'up{job="stallage"}', values: 1x70 }
      - { series: 'stallage_archive_blocked{job="stallage", cause="database_unreachable"}', values: 1x4 0x15 }
      - { series: 'stallage_archive_blocked{job="stallage", cause="database_refuses"}', values: 0x4 1x4 0x10 }
      - { series: 'stallage_archive_blocked{job="stallage", cause="mismatch"}', values: 0x9 1x4 0x5 }
    promql_expr_test:
      - { expr: *firing, eval_time: 5m, exp_samples: [] }
      - expr: &causes count by (alertname, cause) (ALERTS{alertstate="firing"})
        eval_time: 6m
        exp_samples:
          - { labels: '{alertname="StallageArchiveBlocked", cause="database_refuses"}', value: 1 }
      - expr: *causes
        eval_time: 11m
        exp_samples:
          - { labels: '{alertname="StallageArchiveBlocked", cause="mismatch"}', value: 1 }
      - { expr: *firing, eval_time: 15m, exp_samples: [] }

  - name: an entry is set aside at the start, and later a result is refunded and a card event refused
    interval: 1m
    input_series:
      - { series: 'up{job="stallage"}', values: 1x90 }
      - { series: 'stallage_entries_set_aside_total{job="stallage"}', values: 1x90 }
      - { series: 'stallage_results_refunded_total{job="stallage"}', values: 0x39 1x50 }
      - { series: 'stallage_card_events_refused_total{job="stallage"}', values: 0x44 1x45 }
    promql_expr_test:
      - expr: *firing
        eval_time: 1m
        exp_samples:
          - { labels: '{alertname="StallageEntriesSetAside"}', value: 1 }
      - { expr: *firing, eval_time: 39m, exp_samples: [] }
      - expr: *firing
        eval_time: 41m
        exp_samples:
          - { labels: '{alertname="StallageResultsRefunded"}', value: 1 }
      - expr: *firing
        eval_time: 46m
        exp_samples:
          - { labels: '{alertname="StallageResultsRefunded"}', value: 1 }
          - { labels: '{alertname="StallageCardEventsRefused"}', value: 1 }
      - { expr: *firing, eval_time: 80m, exp_samples: [] }

  # Prometheus keeps `job` for the scrape, and renames the metric's own label.
  - name: one background job fails once, and another keeps failing
    interval: 1m
    input_series:
      - { series: 'up{job="stallage"}', values: 1x70 }
      - { series: 'stallage_job_failures_total{job="stallage", task="webhooks"}', values: 0 1x40 }
      - { series: 'stallage_job_failures_total{job="stallage", task="payouts"}', values: 0+3x20 60x20 }
    promql_expr_test:
      - { expr: *firing, eval_time: 15m, exp_samples: [] }
      - expr: count by (alertname, task) (ALERTS{alertstate="firing"})
        eval_time: 17m
        exp_samples:
          - { labels: '{alertname="StallageJobsFailing", task="payouts"}', value: 1 }
      - { expr: *firing, eval_time: 30m, exp_samples: [] }

  - name: wallet payments are off for a moment, and then for long
    interval: 1m
    input_series:
      - { series: 'up{job="stallage"}', values: 1x70 }
      - { series: 'stallage_wallet_payments_off{job="stallage"}', values: 0 1 0 0 1 1 1 1 0 }
    promql_expr_test:
      - { expr: *firing, eval_time: 1m, exp_samples: [] }
      - { expr: *firing, eval_time: 5m, exp_samples: [] }
      - expr: *firing
        eval_time: 6m
        exp_samples:
          - { labels: '{alertname="StallageWalletPaymentsOff"}', value: 1 }
      - { expr: *firing, eval_time: 8m, exp_samples: [] }

  - name: Redis is full for a moment, runs short, and then stays full
    interval: 1m
    input_series:
      - { series: 'up{job="stallage"}', values: 1x70 }
      - { series: 'stallage_store_memory_max_bytes{job="stallage"}', values: 100x40 }
      - { series: 'stallage_store_memory_bytes{job="stallage"}', values: 50 100 79x7 84x19 100x4 50x5 }
      - { series: 'stallage_store_full{job="stallage"}', values: 0 1 0x27 1x4 0x5 }
    promql_expr_test:
      - { expr: *firing, eval_time: 2m, exp_samples: [] }
      - { expr: *firing, eval_time: 24m, exp_samples: [] }
      - expr: *firing
        eval_time: 25m
        exp_samples:
          - { labels: '{alertname="StallageRedisMemoryHigh"}', value: 1 }
      - expr: *firing
        eval_time: 31m
        exp_samples:
          - { labels: '{alertname="StallageRedisMemoryHigh"}', value: 1 }
          - { labels: '{alertname="StallageRedisFull"}', value: 1 }
      - { expr: *firing, eval_time: 35m, exp_samples: [] }

  - name: a Redis with no maxmemory
    interval: 1m
    input_series:
      - { series: 'up{job="stallage"}', values: 1x70 }
      - { series: 'stallage_store_memory_max_bytes{job="stallage"}', values: 0x30 }
      - { series: 'stallage_store_memory_bytes{job="stallage"}', values: 100x30 }
    promql_expr_test:
      - { expr: *firing, eval_time: 30m, exp_samples: [] }

  - name: one burst of reports is refused, and requests for memory again and again
    interval: 1m
    input_series:
      - { series: 'up{job="stallage"}', values: 1x70 }
      - { series: 'stallage_shares_refused_total{job="stallage", limit="reports"}', values: 0 90x40 }
      - { series: 'stallage_shares_refused_total{job="stallage", limit="memory"}', values: 0+3x20 60x20 }
    promql_expr_test:
      - { expr: *firing, eval_time: 15m, exp_samples: [] }
      - expr: count by (alertname, limit) (ALERTS{alertstate="firing"})
        eval_time: 17m
        exp_samples:
          - { labels: '{alertname="StallageSharesRefused", limit="memory"}', value: 1 }
      - { expr: *firing, eval_time: 30m, exp_samples: [] }

  - name: the database grows by 0.14 GB a day, and then by 2.9 GB
    interval: 1m
    input_series:
      - { series: 'up{job="stallage"}', values: 1x4400 }
      - { series: 'stallage_database_bytes{job="stallage"}', values: 1000000000+100000x2879 1288000000+2000000x1440 }
    promql_expr_test:
      - { expr: *firing, eval_time: 48h, exp_samples: [] }
      - expr: *firing
        eval_time: 60h
        exp_samples:
          - { labels: '{alertname="StallageDatabaseFilling"}', value: 1 }

  - name: a database that is nearly full when it is first scraped
    interval: 1m
    input_series:
      - { series: 'up{job="stallage"}', values: 1x70 }
      - { series: 'stallage_database_bytes{job="stallage"}', values: 18000000000x70 }
    promql_expr_test:
      - { expr: *firing, eval_time: 59m, exp_samples: [] }
      - expr: *firing
        eval_time: 60m
        exp_samples:
          - { labels: '{alertname="StallageDatabaseFilling"}', value: 1 }

  - name: a large hub makes a checkpoint each hour, and then stops
    interval: 1m
    input_series:
      - { series: 'up{job="stallage"}', values: 1x330 }
      - { series: 'stallage_entries_since_checkpoint{job="stallage"}', values: 0+12000x59 0+12000x59 0+12000x59 0+12000x130 0 }
    promql_expr_test:
      - { expr: *firing, eval_time: 179m, exp_samples: [] }
      - { expr: *firing, eval_time: 304m, exp_samples: [] }
      - expr: *firing
        eval_time: 305m
        exp_samples:
          - { labels: '{alertname="StallageCheckpointsBehind"}', value: 1 }
      - { expr: *firing, eval_time: 311m, exp_samples: [] }
