-- Version 5 changes no table. It adds encrypted volumes and I/O limits. An older Berth must not open such a database:
-- it would drop the path of a volume's key file and the record of a change of passphrase, and would ignore the limits.
SELECT 1;
