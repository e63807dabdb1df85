-- Version 3 adds snapshots and their schedules. An older Berth must not open such a database: it would make a volume
-- that has a source empty, and would mount one that is halfway through a rollback.

CREATE TABLE snapshots (
	id TEXT PRIMARY KEY, record TEXT NOT NULL,
	volume TEXT NOT NULL, claim TEXT NOT NULL, taken INTEGER NOT NULL, transient INTEGER NOT NULL) STRICT;
CREATE INDEX snapshots_volume ON snapshots (volume);
CREATE INDEX snapshots_claim ON snapshots (claim);
CREATE INDEX snapshots_transient ON snapshots (transient) WHERE transient = 1;

CREATE TABLE schedules (id TEXT PRIMARY KEY, record TEXT NOT NULL) STRICT;
