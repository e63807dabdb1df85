package csi_test

import (
	"testing"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
)

func TestAGroupOfSnapshotsAndTheVolumesMadeFromIt(t *testing.T) {
	_, endpoint := standalone(t)
	conn, ctx := connect(t, endpoint), t.Context()
	controller, groups := spec.NewControllerClient(conn), spec.NewGroupControllerClient(conn)
	expect := func(what string, want codes.Code, err error) {
		t.Helper()
		if status.Code(err) != want {
			t.Errorf("%s: got %v, want %v", what, err, want)
		}
	}
	create := func(name string, size int64, source *spec.VolumeContentSource) error {
		block := &spec.VolumeCapability{
			AccessType: &spec.VolumeCapability_Block{Block: &spec.VolumeCapability_BlockVolume{}},
		}
		_, err := controller.CreateVolume(ctx, &spec.CreateVolumeRequest{
			Name: name, CapacityRange: &spec.CapacityRange{RequiredBytes: size}, VolumeContentSource: source,
			VolumeCapabilities: []*spec.VolumeCapability{block},
		})
		return err
	}
	take := func(volumes ...string) (*spec.VolumeGroupSnapshot, error) {
		request := &spec.CreateVolumeGroupSnapshotRequest{Name: "both", SourceVolumeIds: volumes}
		reply, err := groups.CreateVolumeGroupSnapshot(ctx, request)
		return reply.GetGroupSnapshot(), err
	}
	testenv.Must(t, create("a", 8*volume.MiB, nil))
	testenv.Must(t, create("b", 8*volume.MiB, nil))
	group, err := take("a", "b")
	testenv.Must(t, err)
	if again, err := take("b", "a"); !again.GetCreationTime().AsTime().Equal(group.GetCreationTime().AsTime()) {
		t.Errorf("asking again gives %v (%v)", again, err)
	}
	_, err = take("a")
	expect("the same name for other volumes", codes.AlreadyExists, err)

	member := &spec.VolumeContentSource_SnapshotSource{SnapshotId: group.GetSnapshots()[0].GetSnapshotId()}
	source := &spec.VolumeContentSource{Type: &spec.VolumeContentSource_Snapshot{Snapshot: member}}
	expect("a smaller copy", codes.OutOfRange, create("copy", 4*volume.MiB, source))
	expect("a source that names nothing", codes.InvalidArgument, create("copy", 0, &spec.VolumeContentSource{}))
	expect("an empty volume of that name", codes.AlreadyExists, create("b", 8*volume.MiB, source))
	expect("a copy of no given size", codes.OK, create("copy", 0, source))

	_, err = groups.DeleteVolumeGroupSnapshot(ctx,
		&spec.DeleteVolumeGroupSnapshotRequest{GroupSnapshotId: group.GetGroupSnapshotId()})
	testenv.Must(t, err)
	expect("the same copy again", codes.OK, create("copy", 8*volume.MiB, source))
	expect("another copy", codes.NotFound, create("late", 8*volume.MiB, source))
}
