-- Format 3: a table for each kind of record, and what recovery, undelivered results and old history need.
-- Amounts are whole millionths of a USDC, and times are Unix milliseconds.

-- `opened_epoch` is the last epoch whose recovery finished, and `server` is the Redis process that it opened.
ALTER TABLE head ADD COLUMN opened_epoch BIGINT NOT NULL DEFAULT 0;
ALTER TABLE head ADD COLUMN server TEXT NOT NULL DEFAULT '';
UPDATE head SET opened_epoch = epoch WHERE rebuilding_until_ms = 0;

CREATE INDEX journal_refunds ON journal (provider, at_ms) WHERE kind = 'refund';

-- The running replicas. Each raises `beats` every second, and has handed in all that it knew before `epoch`.
CREATE TABLE replicas (id {text} PRIMARY KEY, epoch BIGINT NOT NULL, beats BIGINT NOT NULL);

-- What the next recovery must take into account. It is empty at all other times.
CREATE TABLE handed_in (
    kind {text} NOT NULL CHECK (kind IN ('entry', 'hold', 'rebuild', 'restore')),
    id {text} NOT NULL,
    epoch BIGINT NOT NULL,
    seq BIGINT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (kind, id)
);

-- Paid results that did not reach their buyers.
CREATE TABLE results (
    charge {text} PRIMARY KEY,
    buyer {text} NOT NULL,
    bytes BIGINT NOT NULL,
    expires_at_ms BIGINT NOT NULL,
    reply {bytes} NOT NULL
);
CREATE INDEX results_by_expires_at_ms ON results (expires_at_ms, buyer, bytes);

-- The last day's idempotency keys. `used_keys.rs` has the form of `items`.
CREATE TABLE used_keys (
    minute BIGINT NOT NULL,
    first_seq BIGINT NOT NULL,
    items {bytes} NOT NULL,
    PRIMARY KEY (minute, first_seq)
);
INSERT INTO meta SELECT 'keys_unlisted_through', CAST(seq AS TEXT) FROM head WHERE seq > 0;

-- Values that have left the ledger store, as they were at the entry `seq`.
CREATE TABLE retired (name {text} PRIMARY KEY, seq BIGINT NOT NULL, value {bytes} NOT NULL);

-- The entries up to `packed_through` are in packs, and those up to `moved_out_through` only in the operator's files.
ALTER TABLE head ADD COLUMN packed_through BIGINT NOT NULL DEFAULT 0;
ALTER TABLE head ADD COLUMN moved_out_through BIGINT NOT NULL DEFAULT 0;

-- `packs.rs` has the form of the last three columns.
CREATE TABLE packs (
    first_seq {key},
    last_seq BIGINT NOT NULL,
    from_ms BIGINT NOT NULL,
    to_ms BIGINT NOT NULL,
    names {bytes} NOT NULL,
    sums {bytes} NOT NULL,
    entries {bytes} NOT NULL
);

-- The range of a pack's ids that start with `prefix`.
CREATE TABLE pack_ids (
    prefix {text} NOT NULL,
    pack BIGINT NOT NULL,
    lowest_id {text} NOT NULL,
    highest_id {text} NOT NULL,
    PRIMARY KEY (prefix, pack)
);

CREATE TABLE checkpoints (seq {key}, made_at_ms BIGINT NOT NULL, size BIGINT NOT NULL, ends_month BIGINT);
CREATE TABLE checkpoint_parts (
    seq BIGINT NOT NULL REFERENCES checkpoints (seq) ON DELETE CASCADE,
    number BIGINT NOT NULL,
    part {bytes} NOT NULL,
    PRIMARY KEY (seq, number)
);

CREATE INDEX daily_by_day ON daily (day);

CREATE VIEW released AS SELECT kind, id, account, tag, due_ms, {document} AS doc FROM records;

-- The id is the account's name.
CREATE TABLE accounts (
    id {text} PRIMARY KEY,
    created_at_ms BIGINT NOT NULL,
    fee_bps BIGINT CHECK (fee_bps BETWEEN 0 AND 10000),
    wallet TEXT
);
CREATE INDEX accounts_by_created_at_ms ON accounts (created_at_ms, id);
CREATE INDEX accounts_by_fee_bps ON accounts (fee_bps) WHERE fee_bps IS NOT NULL;
INSERT INTO accounts
SELECT id, CAST(doc ->> 'createdAtMs' AS BIGINT), CAST(doc ->> 'feeBps' AS BIGINT), doc ->> 'wallet'
FROM released WHERE kind = 'account';

CREATE TABLE api_keys (
    id {text} PRIMARY KEY,
    account {text} NOT NULL REFERENCES accounts (id),
    created_at_ms BIGINT NOT NULL,
    name TEXT NOT NULL,
    role TEXT NOT NULL CHECK (role IN ('owner', 'developer', 'finance')),
    hash {text} NOT NULL UNIQUE,
    hint TEXT NOT NULL
);
CREATE INDEX api_keys_by_account ON api_keys (account, created_at_ms, id);
CREATE INDEX api_keys_by_created_at_ms ON api_keys (created_at_ms, id);
INSERT INTO api_keys
SELECT id, account, CAST(doc ->> 'createdAtMs' AS BIGINT), doc ->> 'name', doc ->> 'role', doc ->> 'hash',
    doc ->> 'hint'
FROM released WHERE kind = 'key' AND account IN (SELECT id FROM accounts);

-- Operators are the members of the account `*`, which has no row in `accounts`.
CREATE TABLE members (
    id {text} PRIMARY KEY,
    account {text} NOT NULL,
    created_at_ms BIGINT NOT NULL,
    email TEXT NOT NULL UNIQUE,
    role TEXT NOT NULL CHECK (role IN ('owner', 'developer', 'finance')),
    password_hash TEXT NOT NULL
);
CREATE INDEX members_by_account ON members (account, created_at_ms, id);
INSERT INTO members
SELECT id, account, CAST(doc ->> 'createdAtMs' AS BIGINT), doc ->> 'email', doc ->> 'role', doc ->> 'passwordHash'
FROM released WHERE kind = 'member';

CREATE TABLE invitations (
    id {text} PRIMARY KEY,
    account {text} NOT NULL,
    created_at_ms BIGINT NOT NULL,
    role TEXT NOT NULL CHECK (role IN ('owner', 'developer', 'finance')),
    expires_at_ms BIGINT NOT NULL
);
CREATE INDEX invitations_by_account ON invitations (account);
CREATE INDEX invitations_by_expires_at_ms ON invitations (expires_at_ms);
INSERT INTO invitations
SELECT id, account, CAST(doc ->> 'createdAtMs' AS BIGINT), doc ->> 'role', CAST(doc ->> 'expiresAtMs' AS BIGINT)
FROM released WHERE kind = 'invitation';

CREATE TABLE logins (
    id {text} PRIMARY KEY,
    account {text} NOT NULL,
    created_at_ms BIGINT NOT NULL,
    member {text} NOT NULL REFERENCES members (id) ON DELETE CASCADE,
    expires_at_ms BIGINT NOT NULL
);
CREATE INDEX logins_by_member ON logins (member);
CREATE INDEX logins_by_expires_at_ms ON logins (expires_at_ms);
INSERT INTO logins
SELECT id, account, CAST(doc ->> 'createdAtMs' AS BIGINT), tag, CAST(doc ->> 'expiresAtMs' AS BIGINT)
FROM released WHERE kind = 'login' AND tag IN (SELECT id FROM members);

CREATE TABLE sent_forms (
    id {text} PRIMARY KEY,
    created_at_ms BIGINT NOT NULL,
    outcome TEXT,
    expires_at_ms BIGINT NOT NULL
);
CREATE INDEX sent_forms_by_expires_at_ms ON sent_forms (expires_at_ms);
INSERT INTO sent_forms
SELECT id, CAST(doc ->> 'createdAtMs' AS BIGINT), doc ->> 'outcome', CAST(doc ->> 'expiresAtMs' AS BIGINT)
FROM released WHERE kind = 'form';

-- The id is the account's name.
CREATE TABLE drafts (
    id {text} PRIMARY KEY REFERENCES accounts (id),
    created_at_ms BIGINT NOT NULL,
    imported TEXT NOT NULL,
    expires_at_ms BIGINT NOT NULL
);
CREATE INDEX drafts_by_expires_at_ms ON drafts (expires_at_ms);
INSERT INTO drafts
SELECT id, CAST(doc ->> 'createdAtMs' AS BIGINT), doc ->> 'imported', CAST(doc ->> 'expiresAtMs' AS BIGINT)
FROM released WHERE kind = 'draft' AND account IN (SELECT id FROM accounts);

CREATE TABLE changes (
    id {text} PRIMARY KEY,
    account {text} NOT NULL,
    created_at_ms BIGINT NOT NULL,
    actor TEXT NOT NULL,
    action TEXT NOT NULL,
    subject TEXT NOT NULL
);
CREATE INDEX changes_by_account ON changes (account, created_at_ms, id);
CREATE INDEX changes_by_created_at_ms ON changes (created_at_ms, id);
INSERT INTO changes
SELECT id, account, CAST(doc ->> 'createdAtMs' AS BIGINT), doc ->> 'actor', doc ->> 'action', doc ->> 'subject'
FROM released WHERE kind = 'change';

-- `call_id` names the token, the request and the price. Each time that call is asked for, it gets a row.
CREATE TABLE approvals (
    id {text} PRIMARY KEY,
    account {text} NOT NULL,
    created_at_ms BIGINT NOT NULL,
    call_id {text} NOT NULL,
    token {text} NOT NULL,
    service TEXT NOT NULL,
    tool TEXT NOT NULL,
    arguments TEXT NOT NULL,
    price BIGINT NOT NULL,
    decision TEXT NOT NULL CHECK (decision IN ('wanted', 'approved', 'rejected', 'void')),
    expires_at_ms BIGINT NOT NULL
);
CREATE INDEX approvals_by_account ON approvals (account, created_at_ms, id);
CREATE INDEX approvals_by_call_id ON approvals (call_id);
CREATE INDEX approvals_by_expires_at_ms ON approvals (expires_at_ms);
INSERT INTO approvals
SELECT id, account, CAST(doc ->> 'createdAtMs' AS BIGINT), id, doc ->> 'token', doc ->> 'service', doc ->> 'tool',
    doc ->> 'arguments', CAST(REPLACE(doc ->> 'price', '.', '') AS BIGINT),
    CASE WHEN doc ->> 'approved' IS NULL THEN 'wanted' WHEN CAST(doc ->> 'approved' AS BOOLEAN) THEN 'approved' ELSE 'rejected' END,
    CAST(doc ->> 'expiresAtMs' AS BIGINT)
FROM released WHERE kind = 'approval';

-- `events` is a JSON array.
CREATE TABLE webhooks (
    id {text} PRIMARY KEY,
    account {text} NOT NULL REFERENCES accounts (id),
    created_at_ms BIGINT NOT NULL,
    url TEXT NOT NULL,
    events TEXT NOT NULL,
    low_balance BIGINT
);
CREATE INDEX webhooks_by_account ON webhooks (account, created_at_ms, id);
INSERT INTO webhooks
SELECT id, account, CAST(doc ->> 'createdAtMs' AS BIGINT), doc ->> 'url', doc ->> 'events',
    CAST(REPLACE(doc ->> 'lowBalance', '.', '') AS BIGINT)
FROM released WHERE kind = 'webhook' AND account IN (SELECT id FROM accounts);

-- `next_attempt_ms` is null once a delivery has succeeded or been given up.
CREATE TABLE deliveries (
    id {text} PRIMARY KEY,
    account {text} NOT NULL,
    created_at_ms BIGINT NOT NULL,
    webhook {text} NOT NULL REFERENCES webhooks (id) ON DELETE CASCADE,
    event TEXT NOT NULL,
    body TEXT NOT NULL,
    attempts BIGINT NOT NULL,
    last_result TEXT,
    delivered BOOLEAN NOT NULL,
    next_attempt_ms BIGINT
);
CREATE INDEX deliveries_by_webhook ON deliveries (webhook, created_at_ms, id);
CREATE INDEX deliveries_by_created_at_ms ON deliveries (created_at_ms);
CREATE INDEX deliveries_by_next_attempt_ms ON deliveries (next_attempt_ms) WHERE next_attempt_ms IS NOT NULL;
INSERT INTO deliveries
SELECT id, account, CAST(doc ->> 'createdAtMs' AS BIGINT), tag, doc ->> 'event', doc ->> 'body',
    CAST(doc ->> 'attempts' AS BIGINT), doc ->> 'lastResult', CAST(doc ->> 'delivered' AS BOOLEAN),
    NULLIF(due_ms, 9223372036854775807)
FROM released WHERE kind = 'delivery' AND tag IN (SELECT id FROM webhooks);

CREATE TABLE reversals (
    id {text} PRIMARY KEY,
    created_at_ms BIGINT NOT NULL,
    payment {text} NOT NULL,
    amount BIGINT NOT NULL CHECK (amount > 0),
    is_undone BOOLEAN NOT NULL,
    kept BIGINT NOT NULL
);
CREATE INDEX reversals_by_payment ON reversals (payment);
INSERT INTO reversals
SELECT id, CAST(doc ->> 'createdAtMs' AS BIGINT), tag, CAST(REPLACE(doc ->> 'amount', '.', '') AS BIGINT),
    CAST(doc ->> 'isUndone' AS BOOLEAN), COALESCE(CAST(REPLACE(doc ->> 'kept', '.', '') AS BIGINT), 0)
FROM released WHERE kind = 'reversal';

-- `redirect_uris` is a JSON array.
CREATE TABLE oauth_clients (
    id {text} PRIMARY KEY,
    created_at_ms BIGINT NOT NULL,
    name TEXT NOT NULL,
    redirect_uris TEXT NOT NULL,
    expires_at_ms BIGINT NOT NULL
);
CREATE INDEX oauth_clients_by_expires_at_ms ON oauth_clients (expires_at_ms);
INSERT INTO oauth_clients
SELECT id, CAST(doc ->> 'createdAtMs' AS BIGINT), doc ->> 'name', doc ->> 'redirectUris',
    CAST(doc ->> 'expiresAtMs' AS BIGINT)
FROM released WHERE kind = 'oauth client';

CREATE TABLE oauth_grants (
    id {text} PRIMARY KEY,
    account {text} NOT NULL,
    created_at_ms BIGINT NOT NULL,
    client_id TEXT NOT NULL,
    token TEXT NOT NULL,
    redirect_uri TEXT NOT NULL,
    code_challenge TEXT NOT NULL,
    generation BIGINT NOT NULL,
    rotated_at_ms BIGINT NOT NULL,
    expires_at_ms BIGINT NOT NULL
);
CREATE INDEX oauth_grants_by_expires_at_ms ON oauth_grants (expires_at_ms);
INSERT INTO oauth_grants
SELECT id, account, CAST(doc ->> 'createdAtMs' AS BIGINT), doc ->> 'clientId', doc ->> 'token', doc ->> 'redirectUri',
    doc ->> 'codeChallenge', CAST(doc ->> 'generation' AS BIGINT), CAST(doc ->> 'rotatedAtMs' AS BIGINT),
    CAST(doc ->> 'expiresAtMs' AS BIGINT)
FROM released WHERE kind = 'oauth grant';

-- An index for listing and counting. A token's limits and state are in the journal and the ledger store.
CREATE TABLE tokens (
    id {text} PRIMARY KEY,
    account {text} NOT NULL,
    created_at_ms BIGINT NOT NULL,
    path {text} NOT NULL,
    live_until_ms BIGINT NOT NULL
);
CREATE INDEX tokens_by_account ON tokens (account, created_at_ms, id);
CREATE INDEX tokens_by_live_until_ms ON tokens (account, live_until_ms);
CREATE INDEX tokens_by_path ON tokens (path);
INSERT INTO tokens
SELECT id, account, CAST(doc ->> 'createdAtMs' AS BIGINT), tag, due_ms
FROM released WHERE kind = 'token';

CREATE TABLE payouts (
    id {text} PRIMARY KEY,
    account {text} NOT NULL,
    requested_at_ms BIGINT NOT NULL,
    source TEXT NOT NULL CHECK (source IN ('earned', 'balance')),
    amount BIGINT NOT NULL CHECK (amount > 0),
    rail TEXT NOT NULL,
    destination TEXT NOT NULL,
    state {text} NOT NULL CHECK (state IN ('requested', 'approved', 'unknown', 'paid', 'rejected', 'failed')),
    reference TEXT,
    valid_before_ms BIGINT NOT NULL,
    is_restored BOOLEAN NOT NULL
);
CREATE INDEX payouts_by_account ON payouts (account, requested_at_ms, id);
CREATE INDEX payouts_by_requested_at_ms ON payouts (requested_at_ms, id);
CREATE INDEX payouts_by_state ON payouts (state, requested_at_ms, id);
INSERT INTO payouts
SELECT id, account, CAST(doc ->> 'requestedAtMs' AS BIGINT), doc ->> 'source',
    CAST(REPLACE(doc ->> 'amount', '.', '') AS BIGINT), doc ->> 'rail', doc ->> 'destination', tag, doc ->> 'reference',
    CAST(doc ->> 'validBeforeMs' AS BIGINT), FALSE
FROM released WHERE kind = 'payout';

DROP VIEW released;
DROP TABLE records;

-- An older version refuses a database in which this table names a later format than its own.
INSERT INTO format VALUES (3);
