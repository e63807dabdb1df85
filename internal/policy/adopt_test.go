package policy

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/volume"
)

func TestCheckOrphans(t *testing.T) {
	wanted := volume.Spec{ID: "pvc-u1", Claim: "app/data"}
	for name, c := range map[string]struct {
		orphan               Orphan
		onMachine, onCluster string
	}{
		"another claim's":     {Orphan{"pvc-u0", "app/logs", "node1"}, "", ""},
		"an earlier claim's":  {Orphan{"pvc-u0", "app/data", "node1"}, "sync --adopt", "node node1 has volume pvc-u0"},
		"the new volume's id": {Orphan{"pvc-u1", "app/data", "node1"}, "sync --adopt", ""},
	} {
		expectError(t, name+" on one machine", OneMachine.CheckOrphans(wanted, []Orphan{c.orphan}), c.onMachine)
		expectError(t, name+" on a cluster", Cluster.CheckOrphans(wanted, []Orphan{c.orphan}), c.onCluster)
	}
}

func TestCheckAdoptedPVs(t *testing.T) {
	reserved := inPhase(corev1.VolumeAvailable, "")
	itsOwn := func(pv *corev1.PersistentVolume) { pv.Name = "pvc-u1" }
	for name, c := range map[string]struct {
		pv      *corev1.PersistentVolume
		refusal string
	}{
		"adopted":             {newPV(csi("a"), provisioned, reserved), "pv1 is reserved"},
		"about to be bound":   {newPV(csi("a"), provisioned, inPhase(corev1.VolumeBound, "u1")), "pv1 is reserved"},
		"an earlier claim's":  {newPV(csi("a"), provisioned, inPhase(corev1.VolumeReleased, "u0")), ""},
		"hand-written":        {newPV(csi("a"), reserved), ""},
		"the claim's own one": {newPV(csi("a"), provisioned, reserved, itsOwn), ""},
	} {
		expectError(t, name, CheckAdoptedPVs(newClaim(), []*corev1.PersistentVolume{c.pv}), c.refusal)
	}
}

func TestAdoptRebuildsAClaimThatFitsARetainedPV(t *testing.T) {
	spec := volume.Spec{ID: "pvc-u0", Name: "pvc-u0", Driver: volume.Bounded, Claim: "app/data", Size: 2 * volume.GiB}
	pv, claim := Adopt(spec, volume.GiB)
	expect(t, "the claim", claim.Namespace+"/"+claim.Name, "app/data")
	expect(t, "the PV is reserved for it", ReservedFor(claim, pv), true)
	pv.Status.Phase = corev1.VolumeAvailable
	expectText(t, "why they cannot be bound", WhyNotBindable(claim, pv, Machine{}), "")
	released(pv)
	expect(t, "the data is erased on release", OneMachine.MustReclaim(pv), false)

	expect(t, "a larger claim waits for it", WaitsForAdoptedPV(newClaim(asksFor(5*volume.GiB)), pv), true)
	expect(t, "a bound claim waits for it", WaitsForAdoptedPV(newClaim(bound), pv), false)
	expect(t, "a claim for a raw device waits for it", WaitsForAdoptedPV(newClaim(rawDevice), pv), false)
}
