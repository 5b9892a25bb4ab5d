CREATE TABLE runs (
    tenant TEXT NOT NULL,
    run_id TEXT NOT NULL,
    revision INTEGER NOT NULL,
    status TEXT NOT NULL,
    bot TEXT NOT NULL,
    idempotency_key TEXT,
    queue TEXT,
    dispatch INTEGER,
    confirmed INTEGER,
    owner TEXT,
    has_request INTEGER NOT NULL,
    owes INTEGER NOT NULL,
    summary TEXT NOT NULL,
    -- Last, so that reading the other columns never walks its overflow pages.
    body TEXT NOT NULL,
    PRIMARY KEY (tenant, run_id)
) STRICT;

CREATE INDEX by_status ON runs (tenant, status, run_id);
CREATE INDEX by_bot ON runs (tenant, bot, run_id);
CREATE INDEX by_bot_and_status ON runs (tenant, bot, status, run_id);
CREATE UNIQUE INDEX by_idempotency_key ON runs (tenant, idempotency_key)
    WHERE idempotency_key IS NOT NULL;
CREATE INDEX by_owner ON runs (owner) WHERE owner IS NOT NULL;
CREATE INDEX unconfirmed ON runs (run_id) WHERE confirmed = 0;
CREATE INDEX confirmed ON runs (queue, run_id) WHERE confirmed = 1;
CREATE INDEX owing ON runs (run_id) WHERE owes = 1;

CREATE TABLE segments (
    tenant TEXT NOT NULL,
    run_id TEXT NOT NULL,
    last INTEGER NOT NULL,
    first INTEGER NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (tenant, run_id, last, first)
) STRICT;

CREATE TABLE leases (
    runner TEXT PRIMARY KEY,
    expires_at INTEGER NOT NULL,
    ended INTEGER NOT NULL,
    about TEXT
) STRICT, WITHOUT ROWID;

CREATE INDEX by_expiry ON leases (expires_at);

CREATE TABLE fleet (
    only INTEGER PRIMARY KEY CHECK (only = 1),
    revision INTEGER NOT NULL,
    body TEXT NOT NULL
) STRICT;

CREATE TABLE blobs (
    tenant TEXT NOT NULL,
    digest TEXT NOT NULL,
    used_at INTEGER NOT NULL,
    PRIMARY KEY (tenant, digest)
) STRICT, WITHOUT ROWID;
