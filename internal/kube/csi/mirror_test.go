package csi_test

import (
	"os"
	"strings"
	"testing"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/kube/csi"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
)

func TestAMirrorIsNamedAfterTheClaimThatKubeletDoesNotName(t *testing.T) {
	dir, ctx := testenv.Dir(t, "mkfs.ext4"), t.Context()
	cfg := &config.Config{
		Root: dir + "/root", PluginDir: dir + "/plugins", CollectDir: dir + "/collect",
		NodeName: "node1", DriverTimeout: time.Minute,
	}
	testenv.Must(t, cfg.Load())
	m, err := node.Open(ctx, cfg)
	testenv.Must(t, err)
	defer m.Close()
	server, attributes := &csi.Server{Manager: m}, map[string]string{"logCollectCopy": "true"}
	stage := func(id, mirror string) {
		t.Helper()
		_, err := server.NodeStageVolume(ctx, &spec.NodeStageVolumeRequest{
			VolumeId: id, StagingTargetPath: dir + "/" + id, VolumeContext: attributes,
			VolumeCapability: publishRequest(t, dir, nil).GetVolumeCapability(),
		})
		testenv.Must(t, err)
		staged := m.Inspect.StagePath(volume.Spec{ID: volume.ID(id), Name: id})
		testenv.Must(t, os.WriteFile(staged+"/"+id, nil, 0o600))
		if _, err := os.Stat(cfg.CollectDir + "/" + mirror + "/" + id); err != nil {
			t.Error(err)
		}
	}
	unstage := func(id string) {
		t.Helper()
		_, err := server.NodeUnstageVolume(ctx,
			&spec.NodeUnstageVolumeRequest{VolumeId: id, StagingTargetPath: dir + "/" + id})
		testenv.Must(t, err)
	}
	for id, claim := range map[string]string{"first": "shop/logs", "second": "shop/logs", "unclaimed": ""} {
		v := objects.FromAttributes(attributes)
		v.ID, v.Name, v.Dynamic, v.Size, v.Claim = volume.ID(id), id, true, 4*volume.MiB, claim
		_, err := m.Provision(ctx, node.InCluster(v))
		testenv.Must(t, err)
	}
	testenv.Must(t, m.Store.DeleteVolume("first")) // As after the loss of the database, only the pool knows its claim.

	stage("first", "shop_claims/logs")
	stage("second", "volumes/second")
	stage("unclaimed", "volumes/unclaimed")
	unstage("second")
	unstage("unclaimed")
	stage("first", "shop_claims/logs")
	unstage("first")
	if left, err := os.ReadDir(cfg.CollectDir); err != nil || len(left) > 0 {
		t.Errorf("left behind: %v, %v", left, err)
	}
}

func TestAPodCannotNameTheDriverOfProjectedVolumes(t *testing.T) {
	dir, endpoint := standalone(t)
	request := publishRequest(t, dir, map[string]string{
		"driver": volume.Projected, "csi.storage.k8s.io/ephemeral": "true",
	})
	_, err := nodeClient(t, endpoint).NodePublishVolume(t.Context(), request)
	if err == nil || !strings.Contains(err.Error(), "may not use driver "+volume.Projected) {
		t.Errorf("got %v", err)
	}
}
