package policy

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

func TestWhyNotBindable(t *testing.T) {
	reserved := inPhase(corev1.VolumeAvailable, "")
	slow := func(pv *corev1.PersistentVolume) { pv.Spec.StorageClassName = "slow" }
	elsewhere := func(pv *corev1.PersistentVolume) { pv.Spec.NodeAffinity = objects.OnlyOn("rack", "r2") }
	renamed := func(c *corev1.PersistentVolumeClaim) { c.Name = "other" }
	for name, c := range map[string]struct {
		claim *corev1.PersistentVolumeClaim
		pv    *corev1.PersistentVolume
		want  string
	}{
		"a PV that fits":              {newClaim(), newPV(), ""},
		"a bound PV":                  {newClaim(), newPV(inPhase(corev1.VolumeBound, "u0")), "bound to the claim"},
		"a released PV":               {newClaim(), newPV(released), "with the data of its last claim"},
		"reserved for another":        {newClaim(renamed), newPV(reserved), "reserved for the claim data"},
		"another class":               {newClaim(), newPV(slow), `its class is "slow"`},
		"reserved, in another class":  {newClaim(), newPV(reserved, slow), ""},
		"another mode":                {newClaim(rawDevice), newPV(), "volumeMode is Filesystem"},
		"too small":                   {newClaim(asksFor(volume.GiB + 1)), newPV(), "it has only 1Gi"},
		"another access mode":         {newClaim(accessMode(corev1.ReadWriteMany)), newPV(), "access modes"},
		"other labels":                {newClaim(withSelector), newPV(), "labels do not match"},
		"reserved, with other labels": {newClaim(withSelector), newPV(reserved), ""},
		"another node":                {newClaim(), newPV(elsewhere), "node m1 has rack=r1"},
	} {
		expectText(t, name, WhyNotBindable(c.claim, c.pv, Machine{"m1", map[string]string{"rack": "r1"}}), c.want)
	}
}
