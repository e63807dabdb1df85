package volume

import "testing"

func TestParseCSITarget(t *testing.T) {
	for target, want := range map[string]CSITarget{
		"/kubelet/pods/uid/volumes/kubernetes.io~csi/db/mount":            {"db", true, "uid"},
		"/kubelet/pods/uid/volumes/other/db/mount":                        {"db", false, "uid"},
		"/kubelet/plugins/kubernetes.io/csi/volumeDevices/publish/db/uid": {"db", false, ""},
		"/volumes/kubernetes.io~csi/db/mount":                             {"db", true, ""},
		"/mnt/target":                                                     {"mnt", false, ""},
	} {
		if got := ParseCSITarget(target); got != want {
			t.Errorf("%s: got %+v, want %+v", target, got, want)
		}
	}
}
