#!/bin/sh
# Runs Debian's PostgreSQL on two volumes at fixed paths. The volumes grow by themselves under pgbench, and come back
# after a simulated reboot. It all happens in a temporary directory, which is removed afterwards.
#   sudo examples/postgres.sh [BERTH]
set -eu
BERTH=$(command -v "${1:-berth}")
BERTH=$(realpath "$BERTH")
PATH=$(printf '%s\n' /usr/lib/postgresql/*/bin | sort -V | tail -n 1):$PATH
command -v pgbench >/dev/null || { echo "This needs the package postgresql." >&2; exit 1; }

# On a real machine, leave BERTH_ROOT unset, use /srv, and let systemd run `berth serve` and PostgreSQL.
work=$(mktemp -d /var/tmp/berth-postgres.XXXXXX)
chmod 755 "$work"
cd "$work"
export BERTH_ROOT="$work/root" PGDATA="$work/srv/pg" PGHOST="$work/run" PGDATABASE=postgres
install -d -o postgres "$PGHOST"

berth() { "$BERTH" "$@"; }
postgres() { setpriv --reuid postgres --regid postgres --init-groups "$@"; }
sql() { postgres psql --no-psqlrc --no-align --tuples-only --command "$1"; }
step() { printf '\n== %s\n' "$1"; }

start() {
	"$BERTH" serve --plugin-socket= >>serve.log 2>&1 &
	serve=$!
	postgres pg_ctl start --wait --silent --log "$PGHOST/log" --options "-k $PGHOST -c listen_addresses="
}

# PostgreSQL gets no chance to write a checkpoint, so it has to recover from its log.
crash() {
	[ ! -e "$PGDATA/postmaster.pid" ] || postgres pg_ctl stop --silent --mode immediate
	[ -z "$serve" ] || { kill "$serve" && wait "$serve"; }
	serve=
}

clean_up() {
	crash
	for name in $(berth volume ls -o name); do
		berth volume unmount "$name"
		berth volume unprotect "$name"
		berth volume rm "$name"
	done
	rm -rf --one-file-system "$work"
}
serve=
trap clean_up EXIT
trap exit INT TERM

step "Make a volume for the data and one for the log. XFS grows while it is in use, on any kernel."
for name in pg wal; do
	berth volume create $name --size 300Mi --owner postgres --mode 0700 --protect \
		-o fsType=xfs -o mountOptions=noatime -o autoGrowTo=2Gi
	berth volume mount $name "$work/srv/$name"
done
postgres initdb --auth trust --waldir "$work/srv/wal" >/dev/null
start
berth df

step "Load more than the volumes hold, and run transactions."
postgres pgbench --initialize --scale 25 --quiet
postgres pgbench --client 4 --transactions 500 | grep -E 'processed|tps'
berth df
[ "$(df --output=size --block-size=1M "$PGDATA" | tail -n 1)" -gt 400 ]

step "Reboot. While a volume is away, not even root can write in its place."
crash
berth boot unmount
if touch "$PGDATA/stray"; then exit 1; fi
berth boot mount
start

step "Every transaction is there, and the accounts add up."
[ "$(sql 'SELECT count(*) FROM pgbench_history')" = 2000 ]
[ "$(sql 'SELECT sum(abalance) FROM pgbench_accounts')" = "$(sql 'SELECT sum(delta) FROM pgbench_history')" ]
postgres pg_amcheck --install-missing
berth df

step "The database has survived. A protected volume is erased only after it is unprotected."
