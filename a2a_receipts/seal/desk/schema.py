"""The tables of the desk's file. A new file takes every step, and an older one takes those that it lacks."""

_TO_VERSION_1 = (
    "CREATE TABLE desk (sequence INTEGER NOT NULL, origin TEXT)",
    "CREATE TABLE gates (tenant TEXT, audience TEXT, token BLOB NOT NULL UNIQUE, PRIMARY KEY (tenant, audience))",
    # An approver has an invitation until enrolment, and a credential from then on.
    """CREATE TABLE approvers (reference TEXT PRIMARY KEY, tenant TEXT NOT NULL, authority INTEGER NOT NULL,
        label TEXT NOT NULL, state TEXT NOT NULL, invitation BLOB UNIQUE, invited_until REAL NOT NULL,
        credential_id BLOB UNIQUE, public_key BLOB, sign_count INTEGER)""",
    """CREATE TABLE sessions (secret BLOB PRIMARY KEY, approver TEXT NOT NULL REFERENCES approvers,
        expires_at REAL NOT NULL)""",
    # `expires_at` ends the wait while the action is pending, and is its Seals' expiry once it is decided.
    """CREATE TABLE actions (id TEXT PRIMARY KEY, collect BLOB NOT NULL UNIQUE, tenant TEXT NOT NULL,
        audience TEXT NOT NULL, source TEXT NOT NULL, caller TEXT NOT NULL, type TEXT NOT NULL,
        content_hash TEXT NOT NULL, tier TEXT NOT NULL, needed INTEGER NOT NULL, min_authority INTEGER NOT NULL,
        max_age REAL NOT NULL, state TEXT NOT NULL, parked_at REAL NOT NULL, expires_at REAL NOT NULL, ended_at REAL,
        collected INTEGER NOT NULL DEFAULT 0)""",
    "CREATE TABLE contents (action TEXT PRIMARY KEY REFERENCES actions ON DELETE CASCADE, content BLOB NOT NULL)",
    """CREATE TABLE reviews (action TEXT NOT NULL REFERENCES actions ON DELETE CASCADE,
        approver TEXT NOT NULL REFERENCES approvers, shown_at REAL NOT NULL, decision TEXT, decided_at REAL,
        seal_id TEXT UNIQUE, seal TEXT, PRIMARY KEY (action, approver))""",
    "CREATE TABLE revoked (kind TEXT, name TEXT, listed_until REAL, PRIMARY KEY (kind, name))",
    """CREATE TABLE alerts (number INTEGER PRIMARY KEY, id TEXT, tenant TEXT NOT NULL, audience TEXT NOT NULL,
        kind TEXT NOT NULL, subject TEXT NOT NULL, detail TEXT NOT NULL, source TEXT NOT NULL, count INTEGER NOT NULL,
        first_at REAL NOT NULL, last_at REAL NOT NULL, UNIQUE (tenant, audience, id))""",
    "CREATE INDEX actions_by_state ON actions (state, tenant, audience)",
    "CREATE INDEX actions_by_hash ON actions (content_hash)",
    "CREATE INDEX alerts_by_kind ON alerts (tenant, kind, subject)",
    "INSERT INTO desk VALUES (0, NULL)",
)
_TO_VERSION_2 = (
    "ALTER TABLE actions ADD reports INTEGER NOT NULL DEFAULT 0",  # whether its gate reports the use of Seals
    "ALTER TABLE actions ADD cancelled INTEGER NOT NULL DEFAULT 0",  # its caller made it expire early
    "ALTER TABLE actions ADD did TEXT",
    "ALTER TABLE actions ADD name TEXT",
    # A refusal is in the row of the refused action. The twins that it ended point there.
    "ALTER TABLE actions ADD reason TEXT",
    "ALTER TABLE actions ADD ended_by_twin TEXT",
    "ALTER TABLE contents ADD fields TEXT NOT NULL DEFAULT '[]'",
    # The table `revoked` feeds the signed list, and forgets expired Seals. These columns are the lasting record.
    "ALTER TABLE reviews ADD revoked_for TEXT",
    "ALTER TABLE reviews ADD revoked_by TEXT",
    "ALTER TABLE reviews ADD revoked_at REAL",
    "ALTER TABLE approvers ADD revoked_by TEXT",
    "ALTER TABLE approvers ADD revoked_at REAL",
    """UPDATE reviews SET revoked_for = (SELECT max(kind) FROM revoked
        WHERE (kind = 'seal' AND name = seal_id) OR (kind = 'approver' AND name = approver))
        WHERE decision = 'approved'""",
    # Approvals that stopped counting while their action still waited.
    """CREATE TABLE withdrawn (action TEXT NOT NULL REFERENCES actions ON DELETE CASCADE,
        approver TEXT NOT NULL REFERENCES approvers, shown_at REAL NOT NULL, decided_at REAL NOT NULL)""",
    """CREATE TABLE runs (seal_id TEXT NOT NULL REFERENCES reviews (seal_id) ON DELETE CASCADE, run_id TEXT NOT NULL,
        state TEXT NOT NULL, at REAL NOT NULL, task_id TEXT, task_state TEXT, receipt TEXT,
        PRIMARY KEY (seal_id, run_id))""",
    "CREATE INDEX withdrawn_by_action ON withdrawn (action)",
    "CREATE INDEX actions_by_end ON actions (tenant, ended_at)",
    "CREATE INDEX reviews_by_approver ON reviews (approver)",
    "ALTER TABLE approvers ADD transports TEXT NOT NULL DEFAULT ''",
    # For a person who signs on through a provider.
    "ALTER TABLE approvers ADD issuer TEXT",
    "ALTER TABLE approvers ADD subject TEXT",
    "ALTER TABLE approvers ADD tokens BLOB",
    "CREATE UNIQUE INDEX approvers_by_subject ON approvers (issuer, subject, tenant)",
)

STEPS = (_TO_VERSION_1, _TO_VERSION_2)
