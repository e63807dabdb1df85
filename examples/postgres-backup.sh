#!/bin/sh
# Backs PostgreSQL's data and log up to an S3 server while pgbench runs, loses the machine, and restores both into an
# empty root. It all happens in a temporary directory, which is removed afterwards. It needs restic and MinIO.
#   sudo examples/postgres-backup.sh [BERTH]
set -eu
BERTH=$(command -v "${1:-berth}")
BERTH=$(realpath "$BERTH")
PATH=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1):$PATH
for program in pgbench restic minio curl; do
	command -v $program >/dev/null || { echo "This needs the program $program." >&2; exit 1; }
done

work=$(mktemp -d /var/tmp/berth-backup.XXXXXX)
chmod 755 "$work"
cd "$work"
export BERTH_ROOT="$work/root" PGHOST="$work/run" PGDATABASE=postgres
install -d -o postgres "$PGHOST"

berth() { "$BERTH" "$@"; }
postgres() { setpriv --reuid postgres --regid postgres --init-groups "$@"; }
sql() { postgres psql --no-psqlrc --no-align --tuples-only --command "$1"; }
step() { printf '\n== %s\n' "$1"; }

start() {
	berth volume mount data data
	berth volume mount wal wal
	[ -e data/PG_VERSION ] || postgres initdb --auth trust --waldir "$work/wal" data >/dev/null
	rm -f data/postmaster.pid # In a backup, this file still names the process of the first server.
	postgres pg_ctl start --pgdata data --wait --silent --log "$PGHOST/log" --options "-k $PGHOST -c listen_addresses="
}

lose_machine() {
	[ ! -e data/postmaster.pid ] || postgres pg_ctl stop --pgdata data --silent --mode immediate
	for name in $(berth volume ls -o name); do
		berth volume unmount "$name"
		berth volume rm "$name"
	done
	rm -rf --one-file-system "$BERTH_ROOT"
}

clean_up() {
	lose_machine
	kill "$s3" || true
	wait
	rm -rf --one-file-system "$work"
}

step "Start an S3 server that only this machine can reach."
address=127.0.0.1:$((20000 + $$ % 10000))
export AWS_ACCESS_KEY_ID=berth-example AWS_SECRET_ACCESS_KEY="$(cat /proc/sys/kernel/random/uuid)"
export RESTIC_REPOSITORY="s3:http://$address/backups" RESTIC_PASSWORD_FILE=password NO_PROXY=127.0.0.1
cat /proc/sys/kernel/random/uuid >password
MINIO_ROOT_USER=$AWS_ACCESS_KEY_ID MINIO_ROOT_PASSWORD=$AWS_SECRET_ACCESS_KEY MINIO_UPDATE=off MINIO_BROWSER=off \
	minio server --quiet --address "$address" --certs-dir "$work/certs" "$work/s3" >s3.log 2>&1 &
s3=$!
trap clean_up EXIT
trap exit INT TERM
until curl --silent --fail --noproxy '*' "http://$address/minio/health/cluster"; do kill -0 $s3; sleep 0.1; done

for name in data wal; do berth volume create $name --size 200Mi --owner postgres --mode 0700; done
start
postgres pgbench --initialize --scale 2 --quiet

step "Back both volumes up at one instant, while transactions run."
postgres pgbench --client 2 --rate 500 --time 3600 >/dev/null 2>&1 &
until [ "$(sql 'SELECT count(*) FROM pgbench_history')" -gt 500 ]; do sleep 0.1; done
sql 'COPY pgbench_history TO STDOUT' | sort >committed
berth backup create data wal
echo "With restic alone, one file can be read: PostgreSQL $(restic --no-cache dump latest /data/PG_VERSION)"

step "Lose the machine, and restore into an empty root. The server recovers as after a power cut."
lose_machine
berth backup ls
berth backup restore data wal
start
grep 'redo done' "$PGHOST/log"
postgres pg_amcheck --install-missing --heapallindexed
[ "$(sql 'SELECT sum(abalance) FROM pgbench_accounts')" = "$(sql 'SELECT sum(delta) FROM pgbench_history')" ]
[ -z "$(sql 'COPY pgbench_history TO STDOUT' | sort | comm -13 - committed)" ]
echo "The restored server has all of the $(wc -l <committed) transactions that were committed before the backup."
