-- Version 4 changes no table. It adds moves between pools, volumes that are filled from outside, and schedules of
-- backups. An older Berth must not open such a database: it would mount a volume that is halfway between two pools,
-- would let one be written to that is on record as the same as a snapshot, and would take a schedule of backups for
-- one of snapshots.

SELECT 1;
