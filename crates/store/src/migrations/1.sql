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
    created_at INTEGER NOT NULL,
    disable TEXT NOT NULL -- one name a line
) STRICT, WITHOUT ROWID;
CREATE INDEX keys_by_sandbox ON keys (sandbox);

CREATE TABLE sessions (
    id TEXT PRIMARY KEY,
    expires_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE secrets (
    name TEXT PRIMARY KEY,
    hosts TEXT NOT NULL,
    sealed BLOB NOT NULL,
    updated_at INTEGER NOT NULL
) STRICT;

-- The log. Every index would cost each event a further page write, so there is none.
CREATE TABLE events (
    seq INTEGER PRIMARY KEY,
    time INTEGER NOT NULL,
    sandbox TEXT NOT NULL,
    workspace TEXT,
    actor TEXT NOT NULL,
    action INTEGER,
    kind TEXT NOT NULL,
    verdict TEXT,
    payload_hash BLOB NOT NULL,
    hash BLOB NOT NULL -- of the previous event's hash and the columns above
) STRICT;

CREATE TABLE payloads (
    seq INTEGER PRIMARY KEY,
    json TEXT NOT NULL
) STRICT;

CREATE TABLE approvals (
    id TEXT PRIMARY KEY,
    sandbox TEXT NOT NULL REFERENCES sandboxes ON DELETE CASCADE,
    requested_at INTEGER NOT NULL,
    approval TEXT NOT NULL
) STRICT;
CREATE INDEX approvals_by_sandbox ON approvals (sandbox);

-- What was said in a conversation is in the log.
CREATE TABLE conversations (
    id TEXT PRIMARY KEY,
    record TEXT NOT NULL,
    state TEXT -- its agent's own
) STRICT;

CREATE TABLE automations (
    name TEXT PRIMARY KEY,
    hook TEXT,
    record TEXT NOT NULL,
    since INTEGER NOT NULL -- its schedule owes no run up to here
) STRICT;

CREATE TABLE runs (
    seq INTEGER PRIMARY KEY AUTOINCREMENT,
    id TEXT NOT NULL UNIQUE,
    automation TEXT NOT NULL,
    thread TEXT,
    stage INTEGER NOT NULL, -- 0 queued, 1 active, 2 ended
    created_at INTEGER NOT NULL,
    record TEXT NOT NULL
) STRICT;
CREATE INDEX runs_by_stage ON runs (stage);
CREATE INDEX runs_by_thread ON runs (automation, thread, stage);

-- Apart, as a payload is large and its run's row is rewritten often.
CREATE TABLE run_inputs (
    seq INTEGER PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    input TEXT NOT NULL
) STRICT;

-- Hashes of what identifies each delivery that started a run.
CREATE TABLE deliveries (key BLOB PRIMARY KEY) STRICT, WITHOUT ROWID;

-- A pull request that a run opened belongs to that run's thread.
CREATE TABLE thread_links (
    automation TEXT NOT NULL,
    place TEXT NOT NULL,
    thread TEXT NOT NULL,
    PRIMARY KEY (automation, place)
) STRICT, WITHOUT ROWID;

-- Events that retention must spare.
CREATE TABLE pins (
    holder TEXT PRIMARY KEY,
    sandbox TEXT NOT NULL,
    first INTEGER NOT NULL,
    last INTEGER -- null while the holder goes on
) STRICT, WITHOUT ROWID;
CREATE INDEX pins_by_sandbox ON pins (sandbox);

-- Places in the log: the latest retention event, and how far the export has come.
CREATE TABLE cursors (
    name TEXT PRIMARY KEY,
    seq INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- Machines that run sandboxes for this one.
CREATE TABLE machines (
    name TEXT PRIMARY KEY,
    address TEXT NOT NULL,
    fingerprint TEXT NOT NULL UNIQUE
) STRICT, WITHOUT ROWID;

-- A row outlasts its sandbox, whose last events may come later.
CREATE TABLE far_sandboxes (
    id TEXT PRIMARY KEY,
    machine TEXT NOT NULL REFERENCES machines ON DELETE CASCADE,
    upload TEXT,
    info TEXT -- NULL while it is being asked for, and JSON's null if it does not exist
) STRICT;
CREATE INDEX far_sandboxes_in_use ON far_sandboxes (machine) WHERE info IS NOT 'null';

-- The number that a copied event has in its own machine's log.
CREATE TABLE far_events (
    seq INTEGER PRIMARY KEY REFERENCES events ON DELETE CASCADE,
    machine TEXT NOT NULL REFERENCES machines ON DELETE CASCADE,
    far_seq INTEGER NOT NULL,
    UNIQUE (machine, far_seq)
) STRICT;

-- Machines that this one runs sandboxes for.
CREATE TABLE peers (
    name TEXT PRIMARY KEY,
    fingerprint TEXT NOT NULL UNIQUE,
    paired_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

CREATE TABLE invitations (
    name TEXT PRIMARY KEY,
    hash TEXT NOT NULL UNIQUE, -- of its token
    expires_at INTEGER NOT NULL
) STRICT, WITHOUT ROWID;

-- Whose a sandbox is, or was.
CREATE TABLE tenancies (
    sandbox TEXT PRIMARY KEY,
    peer TEXT NOT NULL
) STRICT, WITHOUT ROWID;
