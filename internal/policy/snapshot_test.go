package policy

import "testing"

func TestParseSnapshotParameters(t *testing.T) {
	parameters := map[string]string{"thin": "true", "maxPause": "2s", "csi.storage.k8s.io/volumesnapshot/name": "a"}
	if got, err := ParseSnapshotParameters(parameters); got != (SnapshotSettings{Thin: true, MaxPause: 2e9}) {
		t.Errorf("got %+v (%v)", got, err)
	}
	for _, c := range [][3]string{
		{"maxpause", "2s", `did you mean "maxPause"`}, {"maxPause", "0", "more than 0"}, {"thin", "maybe", "neither"},
	} {
		_, err := ParseSnapshotParameters(map[string]string{c[0]: c[1]})
		expectError(t, c[0], err, c[2])
	}
}
