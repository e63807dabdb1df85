package store

import (
	"context"
	"errors"
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
)

func openEmpty(t *testing.T) *Store {
	t.Helper()
	s := open(t, t.TempDir())
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func annotated(name, key, value string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Annotations: map[string]string{key: value}}
}

func available(s *Store, class string, minBytes int64) (pvs []*corev1.PersistentVolume, err error) {
	for pv, err := range s.AvailablePVs(class, minBytes) {
		if err != nil {
			return nil, err
		}
		pvs = append(pvs, pv)
	}
	return pvs, nil
}

func TestPodsAndClaimsAreFoundByTheirFields(t *testing.T) {
	s := openEmpty(t)
	web := podUsing("web", "data")
	web.Status.Reason = "Waiting"
	web.Spec.Volumes = append(web.Spec.Volumes,
		corev1.Volume{Name: "tmp", VolumeSource: corev1.VolumeSource{Ephemeral: &corev1.EphemeralVolumeSource{}}},
		corev1.Volume{Name: "dir", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}},
	)
	testenv.Must(t, Pods.Put(s.Tx, web))
	testenv.Must(t, Pods.Put(s.Tx, podUsing("other", "database")))
	found(s.PodsUsing("shop", "data"))(t, "web")
	found(s.PodsUsing("shop", "web-tmp"))(t, "web")
	found(s.PodsUsing("shop", "web-dir"))(t)
	found(Pods.WithReason(s.Tx, "Waiting"))(t, "web")

	owned := &corev1.PersistentVolumeClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web-tmp"}}
	owned.OwnerReferences = []metav1.OwnerReference{{UID: "owner"}, {UID: "controller", Controller: new(true)}}
	owned.Status.Conditions = []corev1.PersistentVolumeClaimCondition{{Reason: "Waiting"}}
	docker := &corev1.PersistentVolumeClaim{ObjectMeta: annotated("my-db", "berth.dev/docker-name", "My_DB")}
	testenv.Must(t, Claims.Put(s.Tx, owned))
	testenv.Must(t, Claims.Put(s.Tx, docker))
	found(s.ClaimsControlledBy("shop", "controller"))(t, "web-tmp")
	found(s.ClaimsControlledBy("shop", "owner"))(t)
	found(Claims.WithReason(s.Tx, "Waiting"))(t, "web-tmp")
	found(s.DockerClaims())(t, "my-db")
	found(s.ClaimsWithDockerName("My_DB"))(t, "my-db")
}

func TestPVsAndClassesAreFoundByTheirFields(t *testing.T) {
	s := openEmpty(t)
	local := &corev1.PersistentVolume{ObjectMeta: annotated("local", "berth.dev/discovered-in", "/mnt")}
	local.Spec.Local = &corev1.LocalVolumeSource{Path: "/mnt/a"}
	hostPath := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "host"}}
	hostPath.Spec.HostPath = &corev1.HostPathVolumeSource{Path: "/srv"}
	csi := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: "csi"}}
	csi.Spec.CSI = &corev1.CSIPersistentVolumeSource{VolumeHandle: "a<b>"}
	for _, pv := range []*corev1.PersistentVolume{local, hostPath, csi} {
		testenv.Must(t, PVs.Put(s.Tx, pv))
	}
	found(s.PVsWithPaths())(t, "host", "local")
	found(s.DiscoveredPVs())(t, "local")
	found(s.PVsWithHandle("a<b>"))(t, "csi")
	found(s.PVsWithHandle("csi"))(t)
	found(s.PVsWithHandle("host"))(t, "host")

	const mark = "storageclass.kubernetes.io/is-default-class"
	testenv.Must(t, Classes.Put(s.Tx, &storagev1.StorageClass{ObjectMeta: annotated("marked", mark, "true")}))
	testenv.Must(t, Classes.Put(s.Tx, &storagev1.StorageClass{ObjectMeta: annotated("plain", "note", mark)}))
	found(s.ClassesWithDefaultMark())(t, "marked")
}

func TestAvailablePVsComeInOrderOfFit(t *testing.T) {
	s := openEmpty(t)
	add := func(name, size string, phase corev1.PersistentVolumePhase, modes int) {
		pv := &corev1.PersistentVolume{ObjectMeta: metav1.ObjectMeta{Name: name}}
		pv.Spec.Capacity = corev1.ResourceList{corev1.ResourceStorage: resource.MustParse(size)}
		pv.Spec.AccessModes, pv.Status.Phase = make([]corev1.PersistentVolumeAccessMode, modes), phase
		testenv.Must(t, PVs.Put(s.Tx, pv))
	}
	ascending := strings.Fields("1500m 999 1k 1Ki 2e3 1M 1Mi 1G 1Gi 1.5Gi 12e9 1T 1Ti 1P 1Pi 1E 1Ei")
	for _, size := range slices.Backward(ascending) {
		add(size, size, corev1.VolumeAvailable, 1)
	}
	add("versatile", "1Mi", corev1.VolumeAvailable, 2)
	add("bound", "1Mi", corev1.VolumeBound, 1)
	found(available(s, "", 2))(t, append(ascending, "versatile")...)
	found(available(s, "", 1<<50))(t, "1Pi", "1E", "1Ei")
	found(available(s, "fast", 0))(t)
}

func TestOnlyAttachedAndPersistentVolumesTakeAName(t *testing.T) {
	inline := volume.Spec{ID: "other", Name: "disk", Pod: &volume.Pod{}}
	plan := volume.Plan{Driver: "acme/san"}
	for name, c := range map[string]struct {
		other Volume
		taken bool
	}{
		"persistent":   {Volume{Spec: volume.Spec{ID: "other", Name: "disk"}, Plan: plan}, true},
		"attached":     {Volume{Spec: inline, Plan: plan, Attach: Uncertain}, true},
		"not attached": {Volume{Spec: inline, Plan: plan}, false},
		"under an alias": {
			Volume{Spec: inline, Plan: plan, Attach: Done, DriverState: volume.DriverState{Alias: "disk-1"}}, false,
		},
		"another driver": {Volume{Spec: inline, Plan: volume.Plan{Driver: "acme/nas"}, Attach: Done}, false},
		"itself":         {Volume{Spec: volume.Spec{ID: "asking", Name: "disk"}, Plan: plan}, false},
	} {
		s := openEmpty(t)
		testenv.Must(t, s.Update(func(tx Tx) error { return tx.PutVolume(&c.other) }))
		taken, err := s.NameTaken(&Volume{Spec: volume.Spec{ID: "asking", Name: "disk"}, Plan: plan})
		if err != nil || taken != c.taken {
			t.Errorf("%s: got %v, %v", name, taken, err)
		}
	}
}

func TestVolumesAreFoundByDriveAndByTime(t *testing.T) {
	s, now := openEmpty(t), time.Now()
	testenv.Must(t, s.Update(func(tx Tx) error {
		return errors.Join(
			tx.PutVolume(&Volume{Spec: volume.Spec{ID: "on-drive"}, DriverState: volume.DriverState{DriveID: "wwn"}}),
			tx.PutVolume(&Volume{Spec: volume.Spec{ID: "expired", Pod: &volume.Pod{}}, Expires: now}),
			tx.PutVolume(&Volume{Spec: volume.Spec{ID: "lingers", Pod: &volume.Pod{}}, Expires: now.Add(time.Hour)}),
		)
	}))
	if got, err := s.VolumesOnDrive("wwn"); err != nil || len(got) != 1 || got[0].Spec.ID != "on-drive" {
		t.Errorf("on the drive: %v, %v", got, err)
	}
	if got, err := s.VolumesDueBy(now); err != nil || len(got) != 1 || got[0].Spec.ID != "expired" {
		t.Errorf("due: %v, %v", got, err)
	}
}

func TestAReaderThatFallsBehindTheChangesIsTold(t *testing.T) {
	const kept = 4096
	s := openEmpty(t)
	testenv.Must(t, s.Update(func(tx Tx) error {
		for range kept + 1 {
			testenv.Must(t, tx.PutVolume(&Volume{Spec: volume.Spec{ID: "v"}}))
		}
		return nil
	}))
	if _, _, err := s.ChangesSince(0); !errors.Is(err, ErrTooOld) {
		t.Errorf("got %v", err)
	}
	keys, last, err := s.ChangesSince(1)
	if now, _ := s.Revision(); err != nil || len(keys) != kept || last != now {
		t.Errorf("got %d changes up to revision %d of %d, %v", len(keys), last, now, err)
	}
}

// planOf returns the steps that SQLite takes for a query.
func planOf(t *testing.T, s *Store, query string) (steps []string) {
	t.Helper()
	rows, err := s.conn.QueryContext(context.Background(), "EXPLAIN QUERY PLAN "+query, make([]any, 8)...)
	testenv.Must(t, err)
	defer rows.Close()
	for rows.Next() {
		var id, parent, unused int
		var step string
		testenv.Must(t, rows.Scan(&id, &parent, &unused, &step))
		steps = append(steps, step)
	}
	testenv.Must(t, rows.Err())
	return steps
}

func TestQueriesAboutOneThingUseAnIndex(t *testing.T) {
	s := openEmpty(t)
	earlier := maps.Clone(s.prepared)
	// Only the statements that these calls compile matter here, not their answers.
	_, _ = s.PodsUsing("", "")
	_, _ = Pods.WithReason(s.Tx, "")
	_, _ = s.ClaimsControlledBy("", "")
	_, _ = s.ClaimsNaming("")
	_, _ = s.DockerClaims()
	_, _ = s.ClaimsWithDockerName("")
	_, _ = s.ClassesWithDefaultMark()
	_, _ = s.PVsWithHandle("")
	_, _ = s.PVsReservedFor("", "")
	_, _ = s.PVsWithPaths()
	_, _ = s.DiscoveredPVs()
	_, _ = available(s, "", 0)
	_, _ = s.NameTaken(&Volume{})
	_, _ = s.VolumesCalled("")
	_, _ = s.VolumesOnDrive("")
	_, _ = s.VolumesOfPod("")
	_, _ = s.VolumeAt("")
	_, _ = s.VolumesDueBy(time.Now())
	_, _ = s.Events("")
	_, _ = s.CallsFor("")
	_, _ = s.CallsOf("")
	_, _, _ = s.ChangesSince(0)
	// This is the query of the trigger that keeps refs up to date.
	const trigger = "SELECT target FROM derived_refs WHERE kind = ? AND namespace = ? AND name = ?"
	_, _ = column[string](s.Tx, trigger, "", "", "")

	// The primary key of objects starts with the kind, so a search by that alone reads all of a kind.
	readsAll := regexp.MustCompile(`^SCAN (objects|volumes|uses|refs|events|calls|changes)|autoindex.*\(kind=\?\)`)
	checked := 0
	for query := range s.prepared {
		if earlier[query] != nil {
			continue
		}
		checked++
		if plan := planOf(t, s, query); len(plan) == 0 || slices.ContainsFunc(plan, readsAll.MatchString) {
			t.Errorf("%s\nhas the plan %q", query, plan)
		}
	}
	if checked < 23 {
		t.Errorf("only %d queries were compiled", checked)
	}
}
