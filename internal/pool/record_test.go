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

// releasedRecord has every field of format version 1.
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

func TestRecordOfVersion1IsReadAndWrittenWhole(t *testing.T) {
	e := Entry{Pool{Pool: config.Pool{Name: "p", Path: t.TempDir()}}, "v"}
	testenv.Must(t, os.WriteFile(e.RecordPath(), []byte(releasedRecord), 0o600))
	r, err := e.ReadRecord()
	testenv.Must(t, err)
	for field, value := range reflect.ValueOf(r.Spec).Fields() {
		if value.IsZero() {
			t.Errorf("a record does not keep Spec.%s, so adoption would lose it", field.Name)
		}
	}
	testenv.Must(t, os.Remove(e.RecordPath()))
	testenv.Must(t, e.WriteRecord(r))
	if written, err := os.ReadFile(e.RecordPath()); string(written) != releasedRecord {
		t.Errorf("the record became %s (%v)", written, err)
	}
}

func TestNewerRecordIsRefused(t *testing.T) {
	e := Entry{Pool{Pool: config.Pool{Name: "p", Path: t.TempDir()}}, "v"}
	testenv.Must(t, os.WriteFile(e.RecordPath(), []byte(`{"version": 2}`), 0o600))
	if _, err := e.ReadRecord(); err == nil || !strings.Contains(err.Error(), "is version 2") {
		t.Errorf("got %v", err)
	}
}

func TestAPoolThatCannotBeListedIsNotTakenForEmpty(t *testing.T) {
	p := Pool{config.Pool{Name: "p", Path: filepath.Join(t.TempDir(), "pool")}, t.TempDir()}
	testenv.Must(t, os.WriteFile(p.Path, nil, 0o600))
	if _, err := p.Contents(nil); !errors.Is(err, ErrUnlisted) {
		t.Errorf("the error is %v, want ErrUnlisted", err)
	}
}
