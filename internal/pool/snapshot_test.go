package pool

import (
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/testenv"
)

// snapshotOfVersion1 has every field of that version.
const snapshotOfVersion1 = `{
  "version": 1,
  "id": "snap-1",
  "name": "before-16",
  "taken": "2026-12-01T10:00:00.5Z",
  "capacity": 1048576,
  "thin": true,
  "group": "group-1",
  "schedule": "auto",
  "cloneFor": "w",
  "origin": "0123456789abcdef0123456789abcdef",
  "of": {
    "id": "v",
    "name": "data",
    "driver": "berth.dev/bounded"
  }
}
`

func TestSnapshotRecordOfVersion1IsReadAndWrittenWhole(t *testing.T) {
	e := SnapshotEntry{Pool{Pool: config.Pool{Name: "p", Path: t.TempDir()}}, "snap-1"}
	testenv.Must(t, os.WriteFile(e.RecordPath(), []byte(snapshotOfVersion1), 0o600))
	s, err := e.ReadRecord()
	testenv.Must(t, err)
	for field, value := range reflect.ValueOf(*s).Fields() {
		if onlyOutsidePools := field.Name == "VolumeContext"; value.IsZero() && !onlyOutsidePools {
			t.Errorf("a record does not keep %s, so adoption would lose it", field.Name)
		}
	}
	testenv.Must(t, e.WriteRecord(s))
	if written, err := os.ReadFile(e.RecordPath()); string(written) != snapshotOfVersion1 {
		t.Errorf("the record became %s (%v)", written, err)
	}
}

func TestSnapshotRecordIsRefused(t *testing.T) {
	e := SnapshotEntry{Pool{Pool: config.Pool{Name: "p", Path: t.TempDir()}}, "snap-2"}
	for text, want := range map[string]string{`{"version": 3}`: "is version 3", snapshotOfVersion1: `"snap-1"`} {
		testenv.Must(t, os.WriteFile(e.RecordPath(), []byte(text), 0o600))
		if _, err := e.ReadRecord(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestLedgerOfVersion1IsRead(t *testing.T) {
	p := Pool{Pool: config.Pool{Name: "p", Path: t.TempDir()}}
	const text = `{"version":1,"images":{"a":{"bytes":5},"b":{"bytes":7,"thin":true}}}`
	testenv.Must(t, os.WriteFile(p.ledgerPath(), []byte(text), 0o600))
	if a, err := sumLedgers([]Pool{p}, nil, byBounds); a != (account{owed: 5, unreserved: 7}) {
		t.Errorf("got %+v (%v)", a, err)
	}
}
