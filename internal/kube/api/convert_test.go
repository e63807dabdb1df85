package api

import (
	"regexp"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/randfill"

	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/volume"
)

// roundTrip fills every field at random, so it fails for a field that is added to one type and not converted.
func roundTrip[A, B any](t *testing.T, there func(A) B, back func(B) A) {
	t.Helper()
	filler := randfill.NewWithSeed(1).NilChance(0.1).
		SkipFieldsWithPattern(regexp.MustCompile("^(GivenName|KeyFile)$")) // No volume of a cluster has these.
	for range 100 {
		var a A
		filler.Fill(&a)
		if diff := cmp.Diff(a, back(there(a))); diff != "" {
			t.Fatalf("%T (-before +after):\n%s", a, diff)
		}
	}
}

func bothRoundTrips[Own, V1 any](t *testing.T, to func(Own) V1, from func(V1) Own) {
	t.Helper()
	roundTrip(t, to, from)
	roundTrip(t, from, to)
}

func TestConversionsLoseNothing(t *testing.T) {
	bothRoundTrips(t, SpecToV1, SpecFromV1)
	bothRoundTrips(t, DiskToV1, DiskFromV1)
	bothRoundTrips(t, HomeToV1, HomeFromV1)
	roundTrip(t, func(f volume.Fault) berthv1.Fault { return FaultToV1("disk", f) }, FaultFromV1)
}

func TestAConvertedSpecDoesNotChangeTheCache(t *testing.T) {
	cached := berthv1.VolumeSpec{Options: map[string]string{"lun": "7"}, MountOptions: []string{"ro"}}
	want := *cached.DeepCopy()
	spec := SpecFromV1(cached)
	spec.Options["lun"], spec.MountOptions[0] = "8", "rw"
	if diff := cmp.Diff(want, cached); diff != "" {
		t.Error(diff)
	}
}
