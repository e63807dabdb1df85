package csi_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	spec "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
)

func TestFaultsShowInTheCondition(t *testing.T) {
	unlink := func(t *testing.T, dir, _ string) {
		images, err := filepath.Glob(dir + "/root/pools/default/*.img")
		testenv.Must(t, err)
		testenv.Must(t, os.Remove(images[0]))
		t.Cleanup(func() { testenv.Reboot(dir) }) // Berth keeps the last copy of a deleted image mounted.
	}
	fill := func(t *testing.T, _, target string) { testenv.Fill(t, target) }
	for name, c := range map[string]struct {
		raw      bool
		damage   func(t *testing.T, dir, target string)
		reason   volume.FaultReason
		severity spec.VolumeHealthErrorType
	}{
		"full":         {false, fill, volume.FaultFull, spec.VolumeHealthErrorType_DEGRADED},
		"unlinked":     {false, unlink, volume.FaultImageDeleted, spec.VolumeHealthErrorType_INACCESSIBLE},
		"unlinked raw": {true, unlink, volume.FaultImageDeleted, spec.VolumeHealthErrorType_INACCESSIBLE},
	} {
		t.Run(name, func(t *testing.T) {
			dir, endpoint := standalone(t)
			client, request := nodeClient(t, endpoint), publishRequest(t, dir, map[string]string{"size": "16"})
			if c.raw {
				raw := &spec.VolumeCapability_BlockVolume{}
				request.VolumeCapability.AccessType = &spec.VolumeCapability_Block{Block: raw}
			}
			_, err := client.NodePublishVolume(t.Context(), request)
			testenv.Must(t, err)
			target := request.GetTargetPath()
			c.damage(t, dir, target)

			health, err := client.NodeGetVolumeHealth(t.Context(), &spec.NodeGetVolumeHealthRequest{VolumeId: "v"})
			testenv.Must(t, err)
			faults := health.GetVolumeHealth().GetHealthStatuses()
			if len(faults) == 0 || faults[0].GetReason() != string(c.reason) || faults[0].GetStatus() != c.severity {
				t.Fatalf("got %v", faults)
			}
			stats, err := client.NodeGetVolumeStats(t.Context(),
				&spec.NodeGetVolumeStatsRequest{VolumeId: "v", VolumePath: target})
			testenv.Must(t, err)
			const abnormal = "\x08\x01"
			condition := string(stats.ProtoReflect().GetUnknown())
			if !strings.Contains(condition, abnormal) || !strings.Contains(condition, faults[0].GetMessage()) {
				t.Errorf("got %q", condition)
			}
			if c.reason == volume.FaultFull && stats.GetUsage()[0].GetUsed() == 0 {
				t.Errorf("a full volume shows no use: %v", stats.GetUsage())
			}
			unpublish(t, client, request)
		})
	}
}
