CREATE TABLE sandboxes (
    id TEXT PRIMARY KEY,
    role TEXT NOT NULL,
    spec TEXT NOT NULL,
    created_at INTEGER NOT NULL, -- milliseconds since 1970, as are all times
    idempotency_key TEXT UNIQUE
) STRICT, WITHOUT ROWID;

CREATE TABLE keys (
    id TEXT PRIMARY KEY,
    sandbox TEXT NOT NULL REFERENCES sandboxes ON DELETE CASCADE,
    hash TEXT NOT NULL UNIQUE,
    created_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;
CREATE INDEX keys_by_sandbox ON keys (sandbox);
