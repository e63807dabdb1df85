package pool

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/testenv"
)

// releasedRecord has every field that the release wrote.
const releasedRecord = `{
  "version": 1,
  "fsType": "xfs",
  "capacity": 314572800,
  "thin": true,
  "spec": {
    "id": "v",
    "name": "data",
    "driver": "berth.dev/bounded",
    "fsType": "xfs",
    "options": {
      "thin": "true"
    },
    "mountOptions": [
      "noatime"
    ],
    "block": true,
    "readOnly": true,
    "size": 1048576,
    "pod": {
      "namespace": "shop",
      "name": "db",
      "uid": "1",
      "serviceAccount": "default"
    },
    "dynamic": true,
    "mustExist": true,
    "claim": "shop/data",
    "class": "fast",
    "accessModes": [
      "ReadWriteOnce"
    ]
  }
}
`

// rewrite reads a record, and checks that writing it gives the same text.
func rewrite(t *testing.T, text string) Record {
	e := Entry{Pool{Pool: config.Pool{Name: "p", Path: t.TempDir()}}, "v"}
	testenv.Must(t, os.WriteFile(e.RecordPath(), []byte(text), 0o600))
	r, err := e.ReadRecord()
	testenv.Must(t, err)
	testenv.Must(t, os.Remove(e.RecordPath()))
	testenv.Must(t, e.WriteRecord(r))
	if written, err := os.ReadFile(e.RecordPath()); string(written) != text {
		t.Errorf("the record became %s (%v)", written, err)
	}
	return r
}

func TestRecordOfVersion1IsReadAndWrittenWhole(t *testing.T) {
	rewrite(t, releasedRecord)
	// A reader that does not know these optional fields passes over them, so they need no new version.
	const later = "],\n    \"givenName\": \"Data\",\n    \"fromSnapshot\": \"s\",\n    \"fromVolume\": \"w\"\n  }"
	rewrite(t, strings.Replace(releasedRecord, "]\n  }", later, 1))
}

func TestRecordOfVersion2IsReadAndWrittenWhole(t *testing.T) {
	r := rewrite(t, strings.NewReplacer(
		`"version": 1`, `"version": 2`,
		`"thin": "true"`, `"encrypted": "true"`,
		"]\n  }", `],
    "givenName": "Data",
    "fromSnapshot": "s",
    "fromVolume": "w",
    "keyFile": "/etc/keys/data",
    "keySecret": "shop/key"
  }`).Replace(releasedRecord))
	for field, value := range reflect.ValueOf(r.Spec).Fields() {
		if value.IsZero() {
			t.Errorf("a record does not keep Spec.%s, so adoption would lose it", field.Name)
		}
	}
}

func TestNewerRecordIsRefused(t *testing.T) {
	e := Entry{Pool{Pool: config.Pool{Name: "p", Path: t.TempDir()}}, "v"}
	testenv.Must(t, os.WriteFile(e.RecordPath(), []byte(`{"version": 3}`), 0o600))
	if _, err := e.ReadRecord(); err == nil || !strings.Contains(err.Error(), "is version 3") {
		t.Errorf("got %v", err)
	}
}

func TestAPoolThatCannotBeListedIsNotTakenForEmpty(t *testing.T) {
	p := Pool{Pool: config.Pool{Name: "p", Path: filepath.Join(t.TempDir(), "pool")}, root: t.TempDir()}
	testenv.Must(t, os.WriteFile(p.Path, nil, 0o600))
	if _, err := p.Contents(nil); !errors.Is(err, ErrUnlisted) {
		t.Errorf("the error is %v, want ErrUnlisted", err)
	}
}
