package pool

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/linux/durable"
	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/volume"
)

// An encrypted volume's record, and that of its snapshot, have a version of their own. A Berth that knows no encryption
// then refuses them, where it would otherwise hand the ciphertext to a workload that overwrites it.
const plainVersion, encryptedVersion = 1, 2

func versionFor(spec volume.Spec) int {
	if spec.Encrypted() {
		return encryptedVersion
	}
	return plainVersion
}

// A Record lies beside each volume, so that a pool can be read without the database.
type Record struct {
	FSType   filesystem.Type // This is empty for a raw volume and for a directory.
	Capacity int64
	Thin     bool
	Spec     volume.Spec // This is the volume as it was first asked for.
}

// storedRecord is the format of a record's file. It is apart from volume.Spec, so that a field reaches users' pools
// only when somebody adds it here.
type storedRecord struct {
	Version  int             `json:"version"`
	FSType   filesystem.Type `json:"fsType"`
	Capacity int64           `json:"capacity"`
	Thin     bool            `json:"thin"`
	Spec     storedSpec      `json:"spec"`
}

type storedSpec struct {
	ID           volume.ID                           `json:"id"`
	Name         string                              `json:"name"`
	Driver       string                              `json:"driver"`
	FSType       string                              `json:"fsType,omitempty"`
	Options      map[string]string                   `json:"options,omitempty"`
	MountOptions []string                            `json:"mountOptions,omitempty"`
	Block        bool                                `json:"block,omitempty"`
	ReadOnly     bool                                `json:"readOnly,omitempty"`
	Size         int64                               `json:"size,omitempty"`
	Pod          *storedPod                          `json:"pod,omitempty"`
	Dynamic      bool                                `json:"dynamic,omitempty"`
	MustExist    bool                                `json:"mustExist,omitempty"`
	Claim        string                              `json:"claim,omitempty"`
	Class        string                              `json:"class,omitempty"`
	AccessModes  []corev1.PersistentVolumeAccessMode `json:"accessModes,omitempty"`
	GivenName    string                              `json:"givenName,omitempty"`
	FromSnapshot volume.SnapshotID                   `json:"fromSnapshot,omitempty"`
	FromVolume   volume.ID                           `json:"fromVolume,omitempty"`
	KeyFile      string                              `json:"keyFile,omitempty"`
	KeySecret    string                              `json:"keySecret,omitempty"`
}

type storedPod struct {
	Namespace      string `json:"namespace,omitempty"`
	Name           string `json:"name,omitempty"`
	UID            string `json:"uid,omitempty"`
	ServiceAccount string `json:"serviceAccount,omitempty"`
}

func storeSpec(s volume.Spec) storedSpec {
	return storedSpec{
		ID: s.ID, Name: s.Name, Driver: s.Driver, FSType: s.FSType, Options: s.Options, MountOptions: s.MountOptions,
		Block: s.Block, ReadOnly: s.ReadOnly, Size: s.Size, Pod: (*storedPod)(s.Pod), Dynamic: s.Dynamic,
		MustExist: s.MustExist, Claim: s.Claim, Class: s.Class, AccessModes: s.AccessModes, GivenName: s.GivenName,
		FromSnapshot: s.Source.Snapshot, FromVolume: s.Source.Volume, KeyFile: s.KeyFile, KeySecret: s.KeySecret,
	}
}

func (s storedSpec) load() volume.Spec {
	return volume.Spec{
		ID: s.ID, Name: s.Name, Driver: s.Driver, FSType: s.FSType, Options: s.Options, MountOptions: s.MountOptions,
		Block: s.Block, ReadOnly: s.ReadOnly, Size: s.Size, Pod: (*volume.Pod)(s.Pod), Dynamic: s.Dynamic,
		MustExist: s.MustExist, Claim: s.Claim, Class: s.Class, AccessModes: s.AccessModes, GivenName: s.GivenName,
		KeyFile: s.KeyFile, KeySecret: s.KeySecret,
		Source: volume.Source{Snapshot: s.FromSnapshot, Volume: s.FromVolume},
	}
}

// ReadRecord reads the volume's record. It refuses one of an unknown version.
func (e Entry) ReadRecord() (Record, error) {
	var stored storedRecord
	err := readVersioned(e.RecordPath(), encryptedVersion, &stored)
	if _, unreadable := errors.AsType[*fs.PathError](err); unreadable {
		return Record{}, fmt.Errorf("pool %s has lost this volume's record: %w; restore the file or, if the database "+
			"knows the volume, run `berth sync`", e.Pool.Name, err)
	} else if err != nil {
		return Record{}, err
	}
	return Record{stored.FSType, stored.Capacity, stored.Thin, stored.Spec.load()}, nil
}

// readVersioned decodes one of a pool's JSON files, unless that is of an unknown version.
func readVersioned[T any](path string, newest int, into *T) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var head struct{ Version int }
	if err = json.Unmarshal(data, &head); err == nil && (head.Version < 1 || head.Version > newest) {
		return fmt.Errorf("%s is version %d, and this berth knows only up to %d; use the berth that wrote it",
			path, head.Version, newest)
	}
	if err := json.Unmarshal(data, into); err != nil {
		return fmt.Errorf("%s is damaged: %w; restore the file", path, err)
	}
	return nil
}

// WriteRecord replaces the volume's record, atomically and durably.
func (e Entry) WriteRecord(r Record) error {
	stored := storedRecord{versionFor(r.Spec), r.FSType, r.Capacity, r.Thin, storeSpec(r.Spec)}
	data, err := json.MarshalIndent(stored, "", "  ")
	if err != nil {
		return err
	}
	return durable.WriteFile(e.RecordPath(), append(data, '\n'), 0o600)
}
