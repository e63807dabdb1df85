package policy

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/volume"
)

const mib = volume.MiB

// fillOf returns the fill of a volume with an inode for each 16 KiB, none of them used. All figures are in MiB.
func fillOf(capacity, free, rate int64) volume.Fill {
	return volume.Fill{
		Capacity: capacity * mib,
		Bytes:    volume.Supply{Total: capacity * mib, Free: free * mib, Rate: rate * mib},
		Inodes:   volume.Supply{Total: capacity * 64, Free: capacity * 64},
	}
}

func withInodes(f volume.Fill, inodes volume.Supply) volume.Fill {
	f.Inodes = inodes
	return f
}

func TestNeedOf(t *testing.T) {
	roomy := fillOf(1024, 1000, 0)
	for name, c := range map[string]struct {
		fill volume.Fill
		want Need
	}{
		"a small volume that is half full": {fillOf(64, 32, 0), Need{}},
		"a small volume past half":         {fillOf(64, 31, 0), Need{112 * mib, "space"}},
		"a large one with a fifth free":    {fillOf(10000, 2000, 0), Need{}},
		"a large one with less":            {fillOf(10000, 1999, 0), Need{12016 * mib, "space"}},
		"a slow writer":                    {fillOf(1024, 600, 100), Need{}},
		"a fast writer":                    {fillOf(1024, 600, 200), Need{2032 * mib, "space"}},
		"no fixed inodes":                  {withInodes(roomy, volume.Supply{}), Need{}},
		"few inodes": {
			withInodes(roomy, volume.Supply{Total: 65536, Free: 13000}), Need{1232 * mib, "inodes"},
		},
		"a fast maker of files": {
			withInodes(roomy, volume.Supply{Total: 65536, Free: 60000, Rate: 20000}), Need{2592 * mib, "inodes"},
		},
		"few inodes in one group": {
			withInodes(fillOf(16, 16, 0), volume.Supply{Total: 8192, Free: 1000}), Need{144 * mib, "inodes"},
		},
	} {
		expect(t, name, OneMachine.NeedOf(c.fill), c.want)
	}
	expect(t, "a cluster starts earlier", Cluster.NeedOf(fillOf(1024, 600, 100)).Size, 2032*mib)
}

func TestAutoGrow(t *testing.T) {
	type evidence = AutoGrowEvidence
	const poolFull = "it is nearly full, and its pool has no room for it to grow; free some space there"
	limit := func(text string) func(*evidence) {
		return func(e *evidence) { e.PV.Annotations[objects.AutoGrowToKey] = text }
	}
	inFullPool := func(free int64, said string) func(*evidence) {
		return func(e *evidence) {
			e.Range.Most, e.Fill = volume.GiB, fillOf(1024, free, 0)
			objects.SetAutoGrowBlocked(e.PV, said)
		}
	}
	for name, c := range map[string]struct {
		edit    func(*evidence)
		to      int64
		blocked string
	}{
		"it is short":           {func(*evidence) {}, 1536 * mib, ""},
		"it has room":           {func(e *evidence) { e.Fill = fillOf(1024, 900, 0) }, 0, ""},
		"the limit is near":     {limit("1100Mi"), 1100 * mib, ""},
		"the limit is reached":  {limit("1Gi"), 0, "has reached its autoGrowTo of 1Gi"},
		"it is turned off":      {limit("off"), 0, ""},
		"the limit is no size":  {limit("lots"), 0, ""},
		"the pool has a little": {func(e *evidence) { e.Range.Most = 1030 * mib }, 1030 * mib, ""},
		"the pool is full":      {inFullPool(0, ""), 0, poolFull},
		"it is only tight":      {inFullPool(250, ""), 0, ""},
		"it is tight again":     {inFullPool(250, poolFull), 0, poolFull},
		"it is roomy again":     {inFullPool(400, poolFull), 0, ""},
		"the class forbids it":  {func(e *evidence) { e.Class.AllowsGrowth = false }, 0, "does not allow growth"},
		"the class has gone":    {func(e *evidence) { e.Class = nil }, 0, "does not allow growth"},
		"it is rounded up":      {func(e *evidence) { e.Range.Least = 2 * volume.GiB }, 2 * volume.GiB, ""},
		"rounding is too much":  {func(e *evidence) { e.Range.Least = 11 * volume.GiB }, 0, "to less than 11Gi"},
		"it is growing":         {func(e *evidence) { asksFor(1100 * mib)(e.Claim) }, 0, ""},
		"it is being deleted":   {func(e *evidence) { deleted(e.Claim) }, 0, ""},
		"the fill is old":       {func(e *evidence) { e.Fill = fillOf(512, 0, 0) }, 0, ""},
	} {
		for _, site := range []Site{OneMachine, Cluster} {
			e := evidence{
				Claim: newClaim(bound, asksFor(volume.GiB)),
				PV:    newPV(csi("v"), annotated(objects.AutoGrowToKey, "10Gi")),
				Class: &Class{AllowsGrowth: true},
				Fill:  fillOf(1024, 0, 0),
				Range: volume.GrowthRange{Most: 100 * volume.GiB},
			}
			e.Claim.Status.Capacity = objects.Storage(volume.GiB)
			c.edit(&e)
			got := site.AutoGrow(e)
			expect(t, name+": the request", got.To, c.to)
			expect(t, name+": whether it is blocked", got.Blocked != "", c.blocked != "")
			expectText(t, name, got.Blocked, c.blocked)
		}
	}
}

func TestAutoGrowToIsBerthsOwnOnlyForBoundedVolumes(t *testing.T) {
	bounded := newClass("autoGrowTo", "10Gi")
	expect(t, "the limit", bounded.AutoGrowTo, 10*volume.GiB)
	expect(t, "the options and warnings", len(bounded.Template.Options)+len(bounded.Ignored), 0)

	flex := newClass("driver", "example/array", "autoGrowTo", "its own word")
	expect(t, "the limit", flex.AutoGrowTo, 0)
	expect(t, "the error", flex.AutoGrowErr, nil)
	expect(t, "the driver's option", flex.Template.Options["autoGrowTo"], "its own word")
	expectText(t, "the warning", flex.Ignored[0], "write option.autoGrowTo")
}

func TestOnlyOneMachineLetsAClaimSetItsLimit(t *testing.T) {
	class := newClass("autoGrowTo", "10Gi")
	class.Object.AllowVolumeExpansion = new(true)
	claim := newClaim(func(c *corev1.PersistentVolumeClaim) {
		c.Annotations = map[string]string{
			objects.ClaimParametersKey: `{"autoGrowTo": "1Ti"}`, objects.AutoGrowToKey: "2Ti",
		}
	})
	for site, want := range map[Site]string{OneMachine: "1Ti", Cluster: "10Gi"} {
		order, err := site.OrderForClaim(claim, class)
		expectError(t, site.String(), err, "")
		expect(t, site.String(), order.PV(order.Spec, volume.DriverState{}).Annotations[objects.AutoGrowToKey], want)
	}
}
