//go:build guest

package guest_test

import (
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/net/dns/dnsmessage"

	"github.com/berth-storage/berth/internal/testenv"
)

// serviceName is known only to the name server that TestNFS starts, as a Service's name is only to the cluster's.
const serviceName = "nfs.storage.svc.cluster.local"

// publishShare publishes the export as kubelet would for a pod of that name. The change may alter the request first.
func publishShare(
	t *testing.T, client spec.NodeClient, dir, pod string, change func(*spec.NodePublishVolumeRequest),
) (*spec.NodePublishVolumeRequest, error) {
	r := &spec.NodePublishVolumeRequest{
		VolumeId: "share", StagingTargetPath: dir + "/staging", TargetPath: dir + "/" + pod + "/share/mount",
		VolumeContext: map[string]string{
			"driver": "nfs", "server": serviceName, "share": "/scratch/export",
			"csi.storage.k8s.io/pod.name": pod, "csi.storage.k8s.io/pod.namespace": "app",
			"csi.storage.k8s.io/pod.uid": "uid-" + pod,
		},
		VolumeCapability: &spec.VolumeCapability{
			AccessType: &spec.VolumeCapability_Mount{Mount: &spec.VolumeCapability_MountVolume{}},
			AccessMode: &spec.VolumeCapability_AccessMode{
				Mode: spec.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER,
			},
		},
	}
	change(r)
	testenv.Must(t, os.MkdirAll(filepath.Dir(r.GetTargetPath()), 0o750))
	if r.GetStagingTargetPath() != "" {
		testenv.Must(t, os.MkdirAll(r.GetStagingTargetPath(), 0o750))
		if _, err := client.NodeStageVolume(t.Context(), &spec.NodeStageVolumeRequest{
			VolumeId: r.GetVolumeId(), StagingTargetPath: r.GetStagingTargetPath(),
			VolumeContext: r.GetVolumeContext(), VolumeCapability: r.GetVolumeCapability(),
		}); err != nil {
			return r, err
		}
	}
	_, err := client.NodePublishVolume(t.Context(), r)
	return r, err
}

func testNFSThroughCSI(t *testing.T) {
	dir := testenv.Dir(t) // It fails the test if a mount is left behind.
	conn, _ := startAgent(t, dir)
	client := spec.NewNodeClient(conn)
	writer, err := publishShare(t, client, dir, "writer", func(*spec.NodePublishVolumeRequest) {})
	testenv.Must(t, err)
	reader, err := publishShare(t, client, dir, "reader", func(r *spec.NodePublishVolumeRequest) { r.Readonly = true })
	testenv.Must(t, err)
	inline, err := publishShare(t, client, dir, "inline", func(r *spec.NodePublishVolumeRequest) {
		r.VolumeId, r.StagingTargetPath, r.VolumeContext["csi.storage.k8s.io/ephemeral"] = "csi-1", "", "true"
	})
	testenv.Must(t, err)
	old, err := publishShare(t, client, dir, "old", func(r *spec.NodePublishVolumeRequest) {
		r.VolumeId, r.StagingTargetPath, r.GetVolumeCapability().GetMount().MountFlags = "old", dir+"/3", []string{
			"vers=3",
		}
	})
	testenv.Must(t, err)
	missing, err := publishShare(t, client, dir, "missing", func(r *spec.NodePublishVolumeRequest) {
		r.VolumeId, r.StagingTargetPath, r.VolumeContext["share"] = "missing", dir+"/none", "/scratch/missing"
	})
	if err == nil || !strings.Contains(err.Error(), "check that the server exports /scratch/missing") {
		t.Errorf("a missing export gave %v", err)
	}

	testenv.Must(t, os.WriteFile(writer.GetTargetPath()+"/csi", []byte("hello"), 0o600))
	for _, path := range []string{"/scratch/export", reader.GetTargetPath(), inline.GetTargetPath(), old.GetTargetPath()} {
		if got, err := os.ReadFile(path + "/csi"); string(got) != "hello" {
			t.Errorf("%s has %q, %v", path, got, err)
		}
	}
	if os.WriteFile(reader.GetTargetPath()+"/csi", nil, 0o600) == nil {
		t.Error("the reader can write")
	}
	shell(t, `grep -q " `+old.GetTargetPath()+` nfs .*vers=3" /proc/self/mounts`)
	stats, err := client.NodeGetVolumeStats(t.Context(),
		&spec.NodeGetVolumeStatsRequest{VolumeId: "share", VolumePath: writer.GetTargetPath()})
	if err != nil || stats.GetUsage()[0].GetTotal() == 0 {
		t.Errorf("the statistics are %v, %v", stats, err)
	}

	published := []*spec.NodePublishVolumeRequest{writer, reader, inline, old, missing}
	for _, r := range published {
		_, err := client.NodeUnpublishVolume(t.Context(),
			&spec.NodeUnpublishVolumeRequest{VolumeId: r.GetVolumeId(), TargetPath: r.GetTargetPath()})
		testenv.Must(t, err)
	}
	for _, r := range []*spec.NodePublishVolumeRequest{writer, old, missing} {
		_, err := client.NodeUnstageVolume(t.Context(),
			&spec.NodeUnstageVolumeRequest{VolumeId: r.GetVolumeId(), StagingTargetPath: r.GetStagingTargetPath()})
		testenv.Must(t, err)
	}
	testenv.Must(t, os.Remove("/scratch/export/csi")) // The data has outlived the mounts.
}

// startNameServer makes serviceName resolve to this machine for the length of a test.
func startNameServer(t *testing.T) {
	shell(t, "echo nameserver 127.0.0.1 >/etc/resolv.conf")
	conn, err := new(net.ListenConfig).ListenPacket(t.Context(), "udp", "127.0.0.1:53")
	testenv.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	go func() {
		for packet := make([]byte, 1500); ; {
			n, client, err := conn.ReadFrom(packet)
			var m dnsmessage.Message
			if err != nil || m.Unpack(packet[:n]) != nil {
				return
			}
			m.Response, m.Authoritative = true, true
			if q := m.Questions[0]; q.Name.String() != serviceName+"." {
				m.RCode = dnsmessage.RCodeNameError
			} else if q.Type == dnsmessage.TypeA {
				header := dnsmessage.ResourceHeader{Name: q.Name, Class: q.Class}
				m.Answers = []dnsmessage.Resource{
					{Header: header, Body: &dnsmessage.AResource{A: [4]byte{127, 0, 0, 1}}},
				}
			}
			reply, _ := m.Pack() // If there is no reply, the test's mount fails.
			_, _ = conn.WriteTo(reply, client)
		}
	}()
}
