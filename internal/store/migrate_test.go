package store

import (
	"os/exec"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
)

// The statements with which a process that knows only version 1 writes and reads.
const (
	oldPutObject    = "REPLACE INTO objects (object, kind, namespace, name) VALUES (?, ?, ?, ?)"
	oldDeleteObject = "DELETE FROM objects WHERE kind = ? AND namespace = ? AND name = ?"
	oldPutVolume    = "REPLACE INTO volumes (record, id, due) VALUES (?, ?, ?)"
	oldPutUse       = "INSERT INTO uses VALUES (?, ?, ?)"
	oldVolumeAt     = "SELECT record FROM volumes JOIN uses ON id = volume WHERE target = ?"
)

// releasedRoot unpacks the database of a root that the first release made. It has the pod shop/p, which
// uses the claim shop/data and a volume of its own, and the claim default/raw.
func releasedRoot(t *testing.T) string {
	t.Helper()
	const archive = "../../test/cli/testdata/formats/version1.tar.gz"
	root := t.TempDir()
	tar := exec.CommandContext(t.Context(), "tar", "--no-same-owner", "-C", root, "-xzf", archive, "berth.db")
	testenv.Must(t, tar.Run())
	return root
}

// openUnmigrated connects as a process of the first release does.
func openUnmigrated(t *testing.T, root string) *Store {
	t.Helper()
	s, err := dial(t.Context(), root, "")
	testenv.Must(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

// found returns a function that checks the names in the answer of a query.
func found[T any, P interface {
	*T
	metav1.Object
}](objects []*T, err error) func(t *testing.T, want ...string) {
	return func(t *testing.T, want ...string) {
		t.Helper()
		var got []string
		for _, object := range objects {
			got = append(got, P(object).GetName())
		}
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("found %q, %v; want %q", got, err, want)
		}
	}
}

func podUsing(name string, claims ...string) *corev1.Pod {
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name}}
	for _, claim := range claims {
		pod.Spec.Volumes = append(pod.Spec.Volumes, corev1.Volume{Name: "v", VolumeSource: corev1.VolumeSource{
			PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim},
		}})
	}
	return pod
}

func TestMigrationIndexesWhatTheReleaseStored(t *testing.T) {
	root := releasedRoot(t)
	const everything = "SELECT object FROM objects UNION ALL SELECT record FROM volumes ORDER BY 1"
	before, err := column[string](openUnmigrated(t, root).Tx, everything)
	testenv.Must(t, err)

	s := open(t, root)
	defer s.Close()
	testenv.Must(t, s.Check())
	if after, err := column[string](s.Tx, everything); err != nil || !slices.Equal(before, after) {
		t.Errorf("the documents have changed: %v", err)
	}
	claim, err := Claims.Get(s.Tx, "shop", "data")
	testenv.Must(t, err)
	pv := claim.Spec.VolumeName
	found(s.PodsUsing("shop", "data"))(t, "p")
	found(s.PodsUsing("default", "data"))(t)
	found(s.ClaimsNaming(pv))(t, "data")
	found(s.PVsWithHandle(pv))(t, pv)
	found(s.PVsReservedFor("shop", "data"))(t, pv)
	if records, err := s.VolumesCalled("data"); err != nil || len(records) != 1 || records[0].Spec.Name != pv {
		t.Errorf("the volumes of the claim are %v, %v", records, err)
	}
	testenv.Must(t, s.exec("INSERT INTO operations (id, record) VALUES ('a', '{}')"))
}

func TestIndexesFollowAProcessOfTheRelease(t *testing.T) {
	root := releasedRoot(t)
	old := openUnmigrated(t, root)
	putPod := func(pod *corev1.Pod) {
		testenv.Must(t, put(old.Tx, oldPutObject, pod, Pods.Kind, pod.Namespace, pod.Name))
	}
	putPod(podUsing("early", "data")) // The statement is now compiled against version 1.

	s := open(t, root)
	defer s.Close()
	putPod(podUsing("late", "data", "data", "logs"))
	found(s.PodsUsing("shop", "data"))(t, "early", "late", "p")
	putPod(podUsing("early", "logs"))
	testenv.Must(t, old.exec(oldDeleteObject, Pods.Kind, "shop", "late"))
	found(s.PodsUsing("shop", "data"))(t, "p")
	found(s.PodsUsing("shop", "logs"))(t, "early")

	disk := Volume{Spec: volume.Spec{ID: "first", Name: "disk"}, Plan: volume.Plan{Driver: "acme/san"}}
	testenv.Must(t, put(old.Tx, oldPutVolume, disk, disk.Spec.ID, nil))
	testenv.Must(t, old.exec(oldPutUse, "/target", disk.Spec.ID, "uid"))
	_, err := document[Volume](old.Tx, "the volume", oldVolumeAt, "/target")
	testenv.Must(t, err)
	disk.Spec.ID = "second"
	if taken, err := s.NameTaken(&disk); !taken || err != nil {
		t.Errorf("the name is taken: %v, %v", taken, err)
	}

	early, late := Key{Pods.Kind, "shop", "early"}, Key{Pods.Kind, "shop", "late"}
	want := []Key{late, early, late, {VolumeKind, "", "first"}}
	if got, _, err := s.ChangesSince(0); err != nil || !slices.Equal(got, want) {
		t.Errorf("the changes are %v, %v", got, err)
	}
}

func TestOpenReadOnlyReadsVersion1AndLeavesIt(t *testing.T) {
	s, err := OpenReadOnly(t.Context(), releasedRoot(t))
	testenv.Must(t, err)
	defer s.Close()
	ids, err := s.VolumeIDs()
	testenv.Must(t, err)
	records, err := s.Volumes()
	testenv.Must(t, err)
	if version, _ := s.version(); version != 1 || len(ids) != 3 || len(records) != 3 {
		t.Errorf("version %d has %d ids and %d records", version, len(ids), len(records))
	}
}

func TestDamagedDocumentsAreMigratedAndNeverTakenForAbsent(t *testing.T) {
	root := releasedRoot(t)
	old := openUnmigrated(t, root)
	testenv.Must(t, old.exec("UPDATE objects SET object = substr(object, 2) WHERE kind IN ('Pod', 'PersistentVolume')"))
	testenv.Must(t, old.exec("UPDATE volumes SET record = substr(record, 2)"))

	s := open(t, root)
	defer s.Close()
	_, err := Claims.Get(s.Tx, "shop", "data")
	testenv.Must(t, err)
	if _, err := s.PodsUsing("shop", "data"); err == nil {
		t.Error("a damaged pod does not count as a user")
	}
	if _, err := s.PVsWithHandle("any"); err == nil {
		t.Error("a damaged PV does not count as an owner")
	}
	if _, err := s.PVsWithPaths(); err == nil {
		t.Error("a damaged PV does not count as having a path")
	}
	if _, err := s.NameTaken(&Volume{}); err == nil {
		t.Error("a damaged volume does not count as having a name")
	}
}
