-- Version 2 indexes the fields by which documents are looked up, and adds the journal of long operations.
--
-- A process that knows only version 1 may still have the database open, and goes on writing with its own
-- statements. So SQLite itself derives everything here from the documents, with generated columns and
-- triggers, and no new column shares a name with one that those statements use in a join.

CREATE TABLE operations (id TEXT PRIMARY KEY, record TEXT NOT NULL) STRICT;

CREATE INDEX events_subject ON events (subject);
CREATE INDEX calls_volume ON calls (volume);
CREATE INDEX calls_driver ON calls (driver);

-- Volumes. A damaged document has no fields, so that it does not keep the whole database from opening.
-- The queries that guard data select it all the same, and so fail when they decode it.

ALTER TABLE volumes ADD COLUMN damaged INTEGER AS (NOT json_valid(record));
ALTER TABLE volumes ADD COLUMN fields TEXT AS (iif(damaged, '{}', record));
ALTER TABLE volumes ADD COLUMN name TEXT AS (fields ->> '$.spec.name');
ALTER TABLE volumes ADD COLUMN claim_name TEXT
	AS (substr(fields ->> '$.spec.claim', instr(fields ->> '$.spec.claim', '/') + 1));
ALTER TABLE volumes ADD COLUMN driver TEXT AS (fields ->> '$.plan.driver');
ALTER TABLE volumes ADD COLUMN drive_id TEXT AS (fields ->> '$.facts.driveID');
-- The name by which its driver knows a volume that is attached or persistent.
ALTER TABLE volumes ADD COLUMN name_in_driver TEXT AS (
	CASE WHEN fields ->> '$.attach' IS NOT NULL OR fields ->> '$.spec.pod' IS NULL
	THEN coalesce(fields ->> '$.facts.alias', name) END);

CREATE INDEX volumes_damaged ON volumes (damaged) WHERE damaged = 1;
CREATE INDEX volumes_name ON volumes (name);
CREATE INDEX volumes_claim_name ON volumes (claim_name) WHERE claim_name IS NOT NULL;
CREATE INDEX volumes_drive_id ON volumes (drive_id) WHERE drive_id IS NOT NULL;
CREATE INDEX volumes_name_in_driver ON volumes (name_in_driver, driver) WHERE name_in_driver IS NOT NULL;

-- Objects. Each column is NULL for the objects that lack its field, which keeps them out of its index.

ALTER TABLE objects ADD COLUMN damaged INTEGER AS (NOT json_valid(object));
ALTER TABLE objects ADD COLUMN fields TEXT AS (iif(damaged, '{}', object));
-- Why a pod or a claim is not ready. A claim has at most one condition.
ALTER TABLE objects ADD COLUMN reason TEXT
	AS (coalesce(fields ->> '$.status.reason', fields ->> '$.status.conditions[0].reason'));
ALTER TABLE objects ADD COLUMN volume_name TEXT AS (fields ->> '$.spec.volumeName');
ALTER TABLE objects ADD COLUMN docker_name TEXT AS (fields ->> '$.metadata.annotations."berth.dev/docker-name"');
ALTER TABLE objects ADD COLUMN discovered_in TEXT AS (fields ->> '$.metadata.annotations."berth.dev/discovered-in"');
ALTER TABLE objects ADD COLUMN default_class TEXT
	AS (fields ->> '$.metadata.annotations."storageclass.kubernetes.io/is-default-class"');
-- What the id of a PV's volume is made from.
ALTER TABLE objects ADD COLUMN handle TEXT
	AS (CASE kind WHEN 'PersistentVolume' THEN coalesce(fields ->> '$.spec.csi.volumeHandle', name) END);
ALTER TABLE objects ADD COLUMN claim_ref TEXT
	AS (coalesce(fields ->> '$.spec.claimRef.namespace', '') || '/' || (fields ->> '$.spec.claimRef.name'));
ALTER TABLE objects ADD COLUMN path TEXT
	AS (coalesce(fields ->> '$.spec.local.path', fields ->> '$.spec.hostPath.path'));
-- The class of a PV that is Available, and the two values by which such PVs are ranked.
ALTER TABLE objects ADD COLUMN available_in TEXT
	AS (CASE fields ->> '$.status.phase' WHEN 'Available' THEN coalesce(fields ->> '$.spec.storageClassName', '') END);
ALTER TABLE objects ADD COLUMN access_modes INTEGER AS (json_array_length(fields, '$.spec.accessModes'));
ALTER TABLE objects ADD COLUMN capacity REAL AS (
	CAST(fields ->> '$.spec.capacity.storage' AS REAL) *
	CASE ltrim(fields ->> '$.spec.capacity.storage', '+.0123456789')
		WHEN 'Ki' THEN 1 << 10 WHEN 'Mi' THEN 1 << 20 WHEN 'Gi' THEN 1 << 30
		WHEN 'Ti' THEN 1 << 40 WHEN 'Pi' THEN 1 << 50 WHEN 'Ei' THEN 1 << 60
		WHEN 'k' THEN 1e3 WHEN 'M' THEN 1e6 WHEN 'G' THEN 1e9 WHEN 'T' THEN 1e12 WHEN 'P' THEN 1e15 WHEN 'E' THEN 1e18
		WHEN 'm' THEN 1e-3 WHEN 'u' THEN 1e-6 WHEN 'n' THEN 1e-9
		ELSE 1 -- a plain number, or one with an exponent, which CAST has read
	END);

CREATE INDEX objects_damaged ON objects (kind) WHERE damaged = 1;
CREATE INDEX objects_reason ON objects (kind, reason) WHERE reason IS NOT NULL;
CREATE INDEX objects_volume_name ON objects (kind, volume_name) WHERE volume_name IS NOT NULL;
CREATE INDEX objects_docker_name ON objects (kind, docker_name) WHERE docker_name IS NOT NULL;
CREATE INDEX objects_discovered_in ON objects (kind) WHERE discovered_in IS NOT NULL;
CREATE INDEX objects_default_class ON objects (kind) WHERE default_class IS NOT NULL;
CREATE INDEX objects_handle ON objects (kind, handle) WHERE handle IS NOT NULL;
CREATE INDEX objects_claim_ref ON objects (kind, claim_ref) WHERE claim_ref IS NOT NULL;
CREATE INDEX objects_path ON objects (kind) WHERE path IS NOT NULL;
CREATE INDEX objects_available_in ON objects (available_in, access_modes, capacity, name)
	WHERE available_in IS NOT NULL;

-- A column cannot index a list, so refs has a row for each thing that an object refers to: for a pod, the name
-- of each claim that it uses, and for a claim, the UID of its controller. The view says what the table must hold.

CREATE TABLE refs (
	kind TEXT NOT NULL, namespace TEXT NOT NULL, name TEXT NOT NULL, target TEXT NOT NULL,
	PRIMARY KEY (kind, namespace, name, target)) STRICT, WITHOUT ROWID;
CREATE INDEX refs_target ON refs (kind, target);

CREATE VIEW derived_refs (kind, namespace, name, target) AS
	SELECT kind, namespace, name,
		coalesce(value ->> '$.persistentVolumeClaim.claimName', name || '-' || (value ->> '$.name'))
	FROM objects, json_each(fields, '$.spec.volumes')
	WHERE kind = 'Pod' AND coalesce(value ->> '$.persistentVolumeClaim', value ->> '$.ephemeral') IS NOT NULL
	UNION ALL
	SELECT kind, namespace, name, value ->> '$.uid'
	FROM objects, json_each(fields, '$.metadata.ownerReferences')
	WHERE kind = 'PersistentVolumeClaim' AND value ->> '$.controller';

INSERT INTO refs SELECT DISTINCT * FROM derived_refs;

-- The last 4,096 writes of objects and volumes, from which a daemon learns what to look at again. The newest row
-- is never deleted, so seq only grows.

CREATE TABLE changes (seq INTEGER PRIMARY KEY, kind TEXT NOT NULL, namespace TEXT NOT NULL, name TEXT NOT NULL) STRICT;

CREATE TRIGGER changes_inserted AFTER INSERT ON changes BEGIN
	DELETE FROM changes WHERE seq <= NEW.seq - 4096;
END;

-- Documents are written with REPLACE, never with UPDATE. REPLACE fires no trigger for the row that it deletes.

CREATE TRIGGER objects_inserted AFTER INSERT ON objects BEGIN
	DELETE FROM refs WHERE kind = NEW.kind AND namespace = NEW.namespace AND name = NEW.name;
	INSERT INTO refs SELECT DISTINCT * FROM derived_refs
		WHERE kind = NEW.kind AND namespace = NEW.namespace AND name = NEW.name;
	INSERT INTO changes (kind, namespace, name) VALUES (NEW.kind, NEW.namespace, NEW.name);
END;

CREATE TRIGGER objects_deleted AFTER DELETE ON objects BEGIN
	DELETE FROM refs WHERE kind = OLD.kind AND namespace = OLD.namespace AND name = OLD.name;
	INSERT INTO changes (kind, namespace, name) VALUES (OLD.kind, OLD.namespace, OLD.name);
END;

CREATE TRIGGER volumes_inserted AFTER INSERT ON volumes BEGIN
	INSERT INTO changes (kind, namespace, name) VALUES ('Volume', '', NEW.id);
END;

CREATE TRIGGER volumes_deleted AFTER DELETE ON volumes BEGIN
	INSERT INTO changes (kind, namespace, name) VALUES ('Volume', '', OLD.id);
END;
