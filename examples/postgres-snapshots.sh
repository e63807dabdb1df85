#!/bin/sh
# Takes snapshots of PostgreSQL's data and log while pgbench runs, starts a second server on clones of them, and then
# undoes a mistake with a rollback. It all happens in a temporary directory, which is removed afterwards.
#   sudo examples/postgres-snapshots.sh [BERTH]
set -eu
BERTH=$(command -v "${1:-berth}")
BERTH=$(realpath "$BERTH")
PATH=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1):$PATH
command -v pgbench >/dev/null || { echo "This needs the package postgresql." >&2; exit 1; }

work=$(mktemp -d /var/tmp/berth-postgres.XXXXXX)
chmod 755 "$work"
cd "$work"
export BERTH_ROOT="$work/root" PGHOST="$work/run" PGDATABASE=postgres
install -d -o postgres "$PGHOST"

berth() { "$BERTH" "$@"; }
postgres() { setpriv --reuid postgres --regid postgres --init-groups "$@"; }
sql() { postgres psql --no-psqlrc --no-align --tuples-only --command "$1"; }
step() { printf '\n== %s\n' "$1"; }

# start SERVER PORT: the server's volumes are SERVER-data and SERVER-wal.
start() {
	berth volume mount "$1-data" "$1/data"
	berth volume mount "$1-wal" "$1/wal"
	[ -e "$1/data/PG_VERSION" ] || postgres initdb --auth trust --waldir "$work/$1/wal" "$1/data" >/dev/null
	# In a clone, this link still leads to the log of the first server, and the file names that server's process.
	postgres ln -sfn "$work/$1/wal" "$1/data/pg_wal"
	rm -f "$1/data/postmaster.pid"
	postgres pg_ctl start --pgdata "$1/data" --wait --silent --log "$PGHOST/$1.log" \
		--options "-p $2 -k $PGHOST -c listen_addresses="
	export PGPORT="$2"
}

stop() {
	[ ! -e "$1/data/postmaster.pid" ] || postgres pg_ctl stop --pgdata "$1/data" --silent --mode immediate
	for name in $(berth volume ls -o name | grep "^$1-"); do berth volume unmount "$name"; done
}

clean_up() {
	stop live
	stop staging
	wait
	for name in $(berth volume ls -o name); do berth volume rm --with-snapshots "$name"; done
	berth pool rm fast || true
	losetup --detach "$drive"
	rm -rf --one-file-system "$work"
}
truncate --size 4G drive
# Another program may remove the free device that losetup is offered.
drive=$(losetup --find --show drive || { sleep 1 && losetup --find --show drive; })
trap clean_up EXIT
trap exit INT TERM

step "Make a pool with reflinks. A file stands in for its drive."
berth pool create fast --device "$drive"
for name in live-data live-wal; do
	berth volume create $name --size 400Mi --pool fast --owner postgres --mode 0700
done
start live 5432
postgres pgbench --initialize --scale 5 --quiet

step "Take snapshots of both volumes at one instant, while transactions run."
postgres pgbench --client 4 --time 3600 >/dev/null 2>&1 &
until [ "$(sql 'SELECT count(*) FROM pgbench_history')" -gt 1000 ]; do sleep 0.1; done
sql 'COPY pgbench_history TO STDOUT' | sort >committed
berth snapshot create live-data live-wal --name before-16
berth snapshot ls

step "Start a second server on clones. It recovers as after a power cut."
berth volume create staging-data --from live-data@before-16
berth volume create staging-wal --from live-wal@before-16
start staging 5433
grep 'redo done' "$PGHOST/staging.log"
postgres pg_amcheck --install-missing --heapallindexed
[ "$(sql 'SELECT sum(abalance) FROM pgbench_accounts')" = "$(sql 'SELECT sum(delta) FROM pgbench_history')" ]
[ -z "$(sql 'COPY pgbench_history TO STDOUT' | sort | comm -13 - committed)" ]
echo "The clone has all of the $(wc -l <committed) transactions that were committed before the snapshot."
rows=$(sql 'SELECT count(*) FROM pgbench_history')

step "Make a mistake on the first server, and roll it back."
PGPORT=5432
sql 'DROP TABLE pgbench_history'
stop live
berth volume rollback live-data@before-16 live-wal@before-16
start live 5432
[ "$(sql 'SELECT count(*) FROM pgbench_history')" = "$rows" ]
echo "The dropped table is back, with its $rows rows."
