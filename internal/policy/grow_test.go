package policy

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

func TestNeedsGrowth(t *testing.T) {
	underWay := func(c *corev1.PersistentVolumeClaim) {
		c.Status.AllocatedResourceStatuses = map[corev1.ResourceName]corev1.ClaimResourceStatus{
			corev1.ResourceStorage: corev1.PersistentVolumeClaimNodeResizePending,
		}
	}
	for name, c := range map[string]struct {
		claim                *corev1.PersistentVolumeClaim
		onMachine, onCluster bool
	}{
		"a claim that has its size":  {newClaim(bound), false, false},
		"a claim that has more":      {newClaim(bound, asksFor(volume.MiB)), false, false},
		"a claim that asks for more": {newClaim(bound, asksFor(2*volume.GiB)), true, true},
		"a pending claim":            {newClaim(), true, false},
		"a condition":                {newClaim(bound, condition("Resizing", "")), true, false},
		"Kubernetes' resize status":  {newClaim(bound, underWay), false, true},
	} {
		expect(t, name+" on one machine", OneMachine.NeedsGrowth(c.claim), c.onMachine)
		expect(t, name+" on a cluster", Cluster.NeedsGrowth(c.claim), c.onCluster)
	}
}

func TestResizeCheck(t *testing.T) {
	const gi = volume.GiB
	growing, fixed := &Class{AllowsGrowth: true}, &Class{}
	for name, c := range map[string]struct {
		resize  Resize
		class   *Class
		refusal string
	}{
		"growing":                        {Resize{Old: gi, New: 2 * gi, Capacity: gi}, growing, ""},
		"growing against the class":      {Resize{Old: gi, New: 2 * gi, Capacity: gi}, fixed, "does not allow growth"},
		"growing without a class":        {Resize{Old: gi, New: 2 * gi, Capacity: gi}, nil, "does not allow growth"},
		"asking for what is there":       {Resize{Old: gi, New: 2 * gi, Capacity: 2 * gi}, fixed, ""},
		"withdrawing a growth":           {Resize{Old: 3 * gi, New: gi, Capacity: gi}, fixed, ""},
		"shrinking":                      {Resize{Old: 3 * gi, New: gi, Capacity: 2 * gi}, growing, "at least 2Gi"},
		"asking for less of a larger PV": {Resize{Old: 2 * gi, New: gi, Capacity: 5 * gi}, growing, "at least 2Gi"},
	} {
		expectError(t, name, c.resize.Check("fast", c.class), c.refusal)
	}
}

func TestJudgeGrowth(t *testing.T) {
	unfinished := &store.Growth{Size: volume.GiB, DeviceDone: true}
	for name, c := range map[string]struct {
		record *store.Volume
		err    error
		want   GrowthOutcome
	}{
		"done":            {&store.Volume{}, nil, Grown},
		"no room":         {nil, volume.ErrNoSpace, GrowthRefused},
		"a failure":       {nil, errors.New("input/output error"), GrowthFailed},
		"an image":        {&store.Volume{Growth: unfinished, Plan: volume.Plan{OnNode: true}}, nil, GrowthPending},
		"a share in use":  {&store.Volume{Growth: unfinished, Uses: []*store.Use{{}}}, nil, GrowthPending},
		"an unused share": {&store.Volume{Growth: unfinished}, nil, GrowthDeferred},
	} {
		expect(t, name, JudgeGrowth(c.record, c.err), c.want)
	}
}

func TestAPVsCapacityIsNeverLowered(t *testing.T) {
	pv := newPV()
	RaiseCapacity(pv, 3*volume.GiB)
	RaiseCapacity(pv, 2*volume.GiB)
	expect(t, "the capacity", pv.Spec.Capacity.Storage().Value(), 3*volume.GiB)
}
