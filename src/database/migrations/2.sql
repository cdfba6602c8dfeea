-- Format 2, which version 0.1.0 wrote. On a database that has it already, this changes nothing.
-- `migrate.rs` fills in the words in braces.

CREATE TABLE IF NOT EXISTS format (version BIGINT NOT NULL);

CREATE TABLE IF NOT EXISTS meta (name {text} PRIMARY KEY, value TEXT NOT NULL);

-- The archive's cursor. One row.
CREATE TABLE IF NOT EXISTS head (epoch BIGINT NOT NULL, seq BIGINT NOT NULL, last_entry TEXT NOT NULL, rebuilding_until_ms BIGINT NOT NULL);
INSERT INTO head SELECT 0, 0, '', 0 WHERE NOT EXISTS (SELECT 1 FROM head);

-- `body` is the entry. The other columns repeat parts of it for queries.
CREATE TABLE IF NOT EXISTS journal (
    seq {key},
    epoch BIGINT NOT NULL,
    id {text} NOT NULL,
    at_ms BIGINT NOT NULL,
    kind {text} NOT NULL,
    buyer {text} NOT NULL,
    provider {text} NOT NULL,
    service {text} NOT NULL,
    token {text} NOT NULL,
    labels {text} NOT NULL,
    amount BIGINT NOT NULL,
    fee BIGINT NOT NULL,
    cost BIGINT NOT NULL,
    body TEXT NOT NULL
);
CREATE UNIQUE INDEX IF NOT EXISTS journal_by_id ON journal (id);
CREATE INDEX IF NOT EXISTS journal_by_buyer ON journal ({by_buyer});
CREATE INDEX IF NOT EXISTS journal_by_provider ON journal (provider, seq);

-- The journal's sums by UTC day, kept in the same transaction.
CREATE TABLE IF NOT EXISTS daily (
    day BIGINT NOT NULL,
    kind {text} NOT NULL,
    buyer {text} NOT NULL,
    provider {text} NOT NULL,
    service {text} NOT NULL,
    token {text} NOT NULL,
    labels {text} NOT NULL,
    entries BIGINT NOT NULL,
    amount BIGINT NOT NULL,
    fee BIGINT NOT NULL,
    cost BIGINT NOT NULL,
    first_seq BIGINT NOT NULL,
    last_seq BIGINT NOT NULL,
    PRIMARY KEY (buyer, day, kind, provider, service, token, labels)
);
CREATE INDEX IF NOT EXISTS daily_by_provider ON daily (provider, day);

CREATE TABLE IF NOT EXISTS revisions (id {text} PRIMARY KEY, service {text} NOT NULL, number BIGINT NOT NULL, body TEXT NOT NULL);
CREATE INDEX IF NOT EXISTS revisions_by_service ON revisions (service, number);

-- Each service's current revision, as of the journal entry `seq`.
CREATE TABLE IF NOT EXISTS services (id {text} PRIMARY KEY, revision {text} NOT NULL, seq BIGINT NOT NULL);
CREATE INDEX IF NOT EXISTS services_by_seq ON services (seq);

CREATE TABLE IF NOT EXISTS service_days (
    service {text} NOT NULL,
    day BIGINT NOT NULL,
    succeeded BIGINT NOT NULL,
    failed BIGINT NOT NULL,
    latency_ms BIGINT NOT NULL,
    PRIMARY KEY (day, service)
);

-- Format 3 moves these records into a table for each kind.
CREATE TABLE IF NOT EXISTS records (
    kind {text} NOT NULL,
    id {text} NOT NULL,
    account {text} NOT NULL,
    tag {text} NOT NULL,
    place {text} NOT NULL,
    due_ms BIGINT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (kind, id)
);
CREATE INDEX IF NOT EXISTS records_by_account ON records (kind, account, place);
CREATE INDEX IF NOT EXISTS records_by_place ON records (kind, place);
CREATE INDEX IF NOT EXISTS records_by_tag ON records (kind, tag);
CREATE INDEX IF NOT EXISTS records_by_due ON records (kind, due_ms);
CREATE INDEX IF NOT EXISTS records_by_account_due ON records (kind, account, due_ms);
