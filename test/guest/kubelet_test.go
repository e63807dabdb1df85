//go:build guest

package guest_test

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/kube/agent"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
)

// This file plays kubelet and a provisioner at the CSI socket of an agent.

// startAgent runs an agent until stop is called or the test ends, and returns a connection to its CSI socket.
func startAgent(t *testing.T, dir string) (conn *grpc.ClientConn, stop func()) {
	cfg := &config.Config{
		Root: dir + "/root", PluginDir: dir + "/plugins", CollectDir: dir + "/collect",
		NodeName: "guest", DriverTimeout: time.Minute,
	}
	testenv.Must(t, cfg.Load())
	cfg.Inline.Drivers, cfg.KeyMemory = []string{"nfs"}, leastKeyMemory
	ctx, cancel := context.WithCancel(t.Context())
	endpoint, ended := "unix://"+dir+"/csi.sock", make(chan error)
	go func() { ended <- agent.Run(ctx, cfg, agent.Options{Standalone: true, Endpoint: endpoint}) }()
	plaintext := grpc.WithTransportCredentials(insecure.NewCredentials())
	conn, err := grpc.NewClient(endpoint, plaintext, grpc.WithDefaultCallOptions(grpc.WaitForReady(true)))
	testenv.Must(t, err)
	stop = sync.OnceFunc(func() {
		_ = conn.Close()
		cancel()
		testenv.Must(t, <-ended)
	})
	t.Cleanup(stop)
	return conn, stop
}

// A csiVolume is a volume in a pool, with the agent that has made it.
type csiVolume struct {
	*spec.Volume
	t          *testing.T
	dir        string
	node       spec.NodeClient
	controller spec.ControllerClient
	stopAgent  func()
}

var mountOnOneNode = &spec.VolumeCapability{
	AccessType: &spec.VolumeCapability_Mount{Mount: &spec.VolumeCapability_MountVolume{}},
	AccessMode: &spec.VolumeCapability_AccessMode{Mode: spec.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER},
}

func createThroughCSI(t *testing.T, dir string, parameters map[string]string) *csiVolume {
	v := &csiVolume{t: t, dir: dir}
	v.startAgent()
	reply, err := v.controller.CreateVolume(t.Context(), &spec.CreateVolumeRequest{
		Name: "data", Parameters: parameters, VolumeCapabilities: []*spec.VolumeCapability{mountOnOneNode},
		CapacityRange: &spec.CapacityRange{RequiredBytes: 16 * volume.MiB},
	})
	testenv.Must(t, err)
	v.Volume = reply.GetVolume()
	return v
}

func (v *csiVolume) startAgent() {
	conn, stop := startAgent(v.t, v.dir)
	v.node, v.controller, v.stopAgent = spec.NewNodeClient(conn), spec.NewControllerClient(conn), stop
}

func (v *csiVolume) stage(secrets map[string]string) error {
	_, err := v.node.NodeStageVolume(v.t.Context(), &spec.NodeStageVolumeRequest{
		VolumeId: v.GetVolumeId(), StagingTargetPath: v.dir + "/staging", VolumeContext: v.GetVolumeContext(),
		VolumeCapability: mountOnOneNode, Secrets: secrets,
	})
	return err
}

func (v *csiVolume) unstage() {
	_, err := v.node.NodeUnstageVolume(v.t.Context(),
		&spec.NodeUnstageVolumeRequest{VolumeId: v.GetVolumeId(), StagingTargetPath: v.dir + "/staging"})
	testenv.Must(v.t, err)
}

func (v *csiVolume) target(uid string) string { return v.dir + "/pods/" + uid + "/mount" }

// publish mounts the volume for the pod with a UID, and returns where.
func (v *csiVolume) publish(uid string) string {
	testenv.Must(v.t, os.MkdirAll(filepath.Dir(v.target(uid)), 0o750))
	attributes := map[string]string{"csi.storage.k8s.io/pod.uid": uid}
	maps.Copy(attributes, v.GetVolumeContext())
	_, err := v.node.NodePublishVolume(v.t.Context(), &spec.NodePublishVolumeRequest{
		VolumeId: v.GetVolumeId(), StagingTargetPath: v.dir + "/staging", TargetPath: v.target(uid),
		VolumeContext: attributes, VolumeCapability: mountOnOneNode,
	})
	testenv.Must(v.t, err)
	return v.target(uid)
}

func (v *csiVolume) unpublish(uid string) {
	_, err := v.node.NodeUnpublishVolume(v.t.Context(),
		&spec.NodeUnpublishVolumeRequest{VolumeId: v.GetVolumeId(), TargetPath: v.target(uid)})
	testenv.Must(v.t, err)
}

func (v *csiVolume) grow(size int64) *spec.ControllerExpandVolumeResponse {
	reply, err := v.controller.ControllerExpandVolume(v.t.Context(), &spec.ControllerExpandVolumeRequest{
		VolumeId: v.GetVolumeId(), CapacityRange: &spec.CapacityRange{RequiredBytes: size},
	})
	testenv.Must(v.t, err)
	return reply
}
