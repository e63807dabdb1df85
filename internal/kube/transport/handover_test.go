package transport_test

import (
	"errors"
	"testing"

	"github.com/berth-storage/berth/internal/kube/kubetest"
	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
)

var kinds = map[string]struct {
	from, to filesystem.Type
	spec     volume.Spec
}{
	"an image, with reflinks":    {filesystem.XFS, filesystem.XFS, volume.Spec{}},
	"an image, without reflinks": {filesystem.Ext4, filesystem.Btrfs, volume.Spec{FSType: "btrfs"}},
	"a thin raw volume": {
		filesystem.Btrfs, filesystem.Ext4, volume.Spec{Block: true, Options: map[string]string{"thin": "true"}},
	},
	"a directory": {filesystem.Btrfs, filesystem.Btrfs, volume.Spec{Options: map[string]string{"layout": "quota"}}},
}

// data returns the file that a pod writes to.
func data(spec volume.Spec, pod string) string {
	if spec.Block {
		return pod
	}
	return pod + "/file"
}

// write writes so many MiB of new data, at so many MiB from the start.
func (m *machine) write(spec volume.Spec, pod, at, count string) {
	m.t.Helper()
	m.sh("dd if=/dev/urandom of=" + data(spec, pod) + " bs=1M conv=notrunc,fsync seek=" + at + " count=" + count)
}

func (m *machine) digest(spec volume.Spec, pod string) string {
	m.t.Helper()
	return m.sh("head -c 32M " + data(spec, pod) + " | md5sum")
}

func TestAVolumeMovesWhileItIsWrittenAndResumesWhereItWasCut(t *testing.T) {
	for name, kind := range kinds {
		t.Run(name, func(t *testing.T) {
			from, to := newMachine(t, "node1", kind.from), newMachine(t, "node2", kind.to)
			spec := from.create("db", kind.spec)
			testenv.Must(t, from.mount(spec, "pod"))
			from.write(spec, "pod", "0", "32")
			x := connect(from, to, node.Handover{ID: "first", Volumes: []volume.Spec{spec}})

			x.peer.cutAfter = 24 * volume.MiB
			_, err := x.receiver.Round(t.Context(), x.peer, 0)
			expectError(t, err, "cut short")
			if sent := x.round(0); sent < 4*volume.MiB || sent > 16*volume.MiB {
				t.Errorf("after 24 of 32 MiB, the next round sends %d bytes", sent)
			}
			expectError(t, to.mount(spec, "early"), "still being moved here from node node1")

			// The seal lets the pod go on, and admits no other.
			kubetest.Equal(t, "the users", x.hold(2), []volume.Pod{{Name: "pod", UID: "pod"}})
			expectError(t, from.mount(spec, "next"), "is being moved to node node2")
			from.write(spec, "pod", "7", "1")
			wanted := from.digest(spec, "pod")
			from.unmount("pod")
			kubetest.Equal(t, "the users", x.hold(2), nil)
			if sent := x.round(2); sent < volume.MiB || sent > 4*volume.MiB {
				t.Errorf("for 1 MiB of changes, the last round sends %d bytes", sent)
			}
			_, err = from.Grow(t.Context(), node.ByID(spec.ID), node.GrowOptions{Size: 300 * volume.MiB})
			expectError(t, err, "is being moved")
			expectError(t, from.Delete(t.Context(), node.ByID(spec.ID), node.DeleteOptions{}), "is being moved")

			x.finish(2)
			kubetest.Equal(t, "what the source has", from.stored(), "")
			expectError(t, from.mount(spec, "late"), "is missing")
			testenv.Must(t, to.mount(spec, "pod"))
			kubetest.Equal(t, "the data", to.digest(spec, "pod"), wanted)
			faults, err := to.Repair(t.Context(), spec.ID)
			if len(faults) > 0 || err != nil {
				t.Errorf("it has the faults %v and %v", faults, err)
			}
			to.unmount("pod")

			// It goes back, and the first handover's steps are repeated late. They must not touch it.
			back := connect(to, from, node.Handover{ID: "second", Volumes: []volume.Spec{spec}})
			back.hold(2)
			back.round(2)
			back.finish(2)
			testenv.Must(t, errors.Join(x.sender.Erase(t.Context()), back.receiver.Drop(t.Context())))
			testenv.Must(t, from.mount(spec, "pod"))
			kubetest.Equal(t, "the data", from.digest(spec, "pod"), wanted)
			from.unmount("pod")
		})
	}
}

// withSealedCopy runs a test after the last round of a volume that has 8 MiB of data.
func withSealedCopy(t *testing.T, test func(from, to *machine, x *handover, spec volume.Spec)) {
	from, to := newMachine(t, "node1", filesystem.XFS), newMachine(t, "node2", filesystem.Ext4)
	spec := from.create("db", volume.Spec{})
	testenv.Must(t, from.mount(spec, "pod"))
	from.write(spec, "pod", "0", "8")
	x := connect(from, to, node.Handover{ID: "first", Volumes: []volume.Spec{spec}})
	x.round(0)
	from.unmount("pod")
	x.hold(2)
	x.round(2)
	test(from, to, x, spec)
}

func TestAHandoverIsUndoneEvenAfterItsCommit(t *testing.T) {
	withSealedCopy(t, func(from, to *machine, x *handover, spec volume.Spec) {
		testenv.Must(t, x.receiver.Commit(t.Context(), 2))
		expectError(t, to.mount(spec, "pod"), "still being moved here")
		testenv.Must(t, errors.Join(x.receiver.Drop(t.Context()), x.sender.Keep(t.Context())))
		kubetest.Equal(t, "what the target has", to.stored(), "")
		kubetest.Equal(t, "what the source has", from.stored(), "db.img\ndb.json")
		testenv.Must(t, x.sender.Erase(t.Context()))
		testenv.Must(t, from.mount(spec, "pod"))
		from.unmount("pod")
	})
}

func TestACopyFromBeforeTheVolumeWasOpenedAgainIsNotCommitted(t *testing.T) {
	withSealedCopy(t, func(from, to *machine, x *handover, spec volume.Spec) {
		x.hold(0)
		testenv.Must(t, from.mount(spec, "pod"))
		from.write(spec, "pod", "3", "1")
		wanted := from.digest(spec, "pod")
		testenv.Must(t, x.sender.Erase(t.Context())) // It has not sealed the volume, so it erases nothing.
		from.unmount("pod")
		x.hold(4)
		expectError(t, x.receiver.Commit(t.Context(), 4), "no longer the one that was verified")
		x.round(4)
		x.finish(4)
		testenv.Must(t, to.mount(spec, "pod"))
		kubetest.Equal(t, "the data", to.digest(spec, "pod"), wanted)
		to.unmount("pod")
	})
}

func TestALastRoundCountsOnlyUnderItsOwnOrder(t *testing.T) {
	withSealedCopy(t, func(from, _ *machine, x *handover, spec volume.Spec) {
		x.hold(0)
		testenv.Must(t, from.mount(spec, "pod"))
		from.write(spec, "pod", "3", "1")
		from.unmount("pod")
		x.hold(2)
		x.receiver.Order = "made anew"
		if sent := x.round(2); sent < volume.MiB || sent > 4*volume.MiB {
			t.Errorf("for 1 MiB of changes, it sends %d bytes", sent)
		}
	})
}

func TestADraftThatHasChangedSinceItWasVerifiedIsNotCommitted(t *testing.T) {
	withSealedCopy(t, func(_, to *machine, x *handover, _ volume.Spec) {
		to.sh("cp disk/pool/db.draft other; mv other disk/pool/db.draft")
		expectError(t, x.receiver.Commit(t.Context(), 2), "no longer the one that was verified")
	})
}

func TestTheSealOutlastsTheDatabase(t *testing.T) {
	withSealedCopy(t, func(from, _ *machine, _ *handover, spec volume.Spec) {
		testenv.Must(t, from.Close())
		from.sh("rm root/berth.db*")
		from.open("node1")
		expectError(t, from.mount(spec, "pod"), "this copy may be stale")
	})
}

func TestAWriteThatTheTargetsDiskHasLostIsNoticed(t *testing.T) {
	from, to := newMachine(t, "node1", filesystem.XFS), newMachine(t, "node2", filesystem.XFS)
	spec := from.create("db", volume.Spec{Block: true})
	testenv.Must(t, from.mount(spec, "pod"))
	from.write(spec, "pod", "0", "4")
	from.unmount("pod")
	x := connect(from, to, node.Handover{ID: "first", Volumes: []volume.Spec{spec}})
	x.hold(2)
	x.peer.afterStream = func() { to.sh("fallocate -p -o 1M -l 4K disk/pool/db.draft") }
	_, err := x.receiver.Round(t.Context(), x.peer, 2)
	expectError(t, err, "could not be verified")
	expectError(t, x.receiver.Commit(t.Context(), 2), "no longer the one that was verified")
	kubetest.Equal(t, "what the next round sends", x.round(2), 64<<10)
}

func TestAVolumeThatGrowsBetweenTwoRoundsArrivesGrown(t *testing.T) {
	from, to := newMachine(t, "node1", filesystem.XFS), newMachine(t, "node2", filesystem.XFS)
	spec := from.create("db", volume.Spec{})
	x := connect(from, to, node.Handover{ID: "first", Volumes: []volume.Spec{spec}})
	x.round(0)
	_, err := from.Grow(t.Context(), node.ByID(spec.ID), node.GrowOptions{Size: 200 * volume.MiB})
	testenv.Must(t, err)
	x.hold(2)
	x.round(2)
	x.finish(2)
	testenv.Must(t, to.mount(spec, "pod"))
	to.write(spec, "pod", "0", "199")
	to.unmount("pod")
}

func TestAnEncryptedVolumeMovesAsCiphertextWithoutItsKey(t *testing.T) {
	testenv.Dir(t, "cryptsetup")
	from, to := newMachine(t, "node1", filesystem.XFS), newMachine(t, "node2", filesystem.Ext4)
	encrypted := map[string]string{volume.OptionEncrypted: "true"}
	spec := from.create("db", volume.Spec{Options: encrypted, KeySecret: "shop/key"})
	const image = "disk/pool/db.img"
	x := connect(from, to, node.Handover{ID: "first", Volumes: []volume.Spec{spec}})
	x.round(0)
	// This stands for its first pod, since not every kernel can open the image.
	from.sh("printf right | cryptsetup luksFormat -q --offset 4096 --pbkdf pbkdf2 --pbkdf-force-iterations 1000 " +
		image + " -; dd if=/dev/urandom of=" + image + " bs=1M seek=63 count=3 conv=notrunc")
	wanted := from.sh("md5sum " + image)
	x.hold(2)
	x.round(2)
	x.finish(2)
	kubetest.Equal(t, "the image", to.sh("md5sum "+image), wanted)
	expectError(t, to.mount(spec, "pod"), "the passphrase in its Secret shop/key")
	kubetest.Equal(t, "the image after a mount without a key", to.sh("md5sum "+image), wanted)
}

func TestAnotherCopyOnTheTargetIsNeitherUsedNorErased(t *testing.T) {
	from, to := newMachine(t, "node1", filesystem.Ext4), newMachine(t, "node2", filesystem.Ext4)
	spec := from.create("db", volume.Spec{})
	to.create("db", volume.Spec{})
	x := connect(from, to, node.Handover{ID: "first", Volumes: []volume.Spec{spec}})
	_, err := x.receiver.Round(t.Context(), x.peer, 0)
	expectError(t, err, "has a volume db already")
	testenv.Must(t, x.receiver.Drop(t.Context()))
	kubetest.Equal(t, "what the target has", to.stored(), "db.img\ndb.json")

	second := node.Sender{Manager: from.Manager, Handover: node.Handover{ID: "second", Volumes: []volume.Spec{spec}}}
	_, err = second.Hold(t.Context(), 0)
	expectError(t, err, "is being moved to node node2")
}

func TestATargetWithoutRoomSaysSo(t *testing.T) {
	from, to := newMachine(t, "node1", filesystem.Ext4), newMachine(t, "node2", filesystem.XFS)
	spec := from.create("db", volume.Spec{})
	to.sh("fallocate -l $(($(df -B1 --output=avail disk | tail -n 1) - 20000000)) disk/filler")
	x := connect(from, to, node.Handover{ID: "first", Volumes: []volume.Spec{spec}})
	if _, err := x.receiver.Round(t.Context(), x.peer, 0); !errors.Is(err, volume.ErrNoSpace) {
		t.Errorf("got %v", err)
	}
}

func TestSnapshotsMoveAsAChainAndResume(t *testing.T) {
	for name, kind := range kinds {
		t.Run(name, func(t *testing.T) {
			from, to := newMachine(t, "node1", kind.from), newMachine(t, "node2", kind.to)
			spec := from.create("db", kind.spec)
			testenv.Must(t, from.mount(spec, "pod"))
			from.write(spec, "pod", "0", "32")
			h, wanted := node.Handover{ID: "first"}, map[volume.SnapshotID]string{}
			for _, id := range []volume.SnapshotID{"monday", "tuesday"} {
				from.write(spec, "pod", "5", "1")
				member := node.SnapshotMember{ID: id, Volume: node.ByID(spec.ID)}
				_, err := from.Snapshot(
					t.Context(),
					node.SnapshotRequest{Name: string(id), Members: []node.SnapshotMember{member}},
				)
				testenv.Must(t, err)
				wanted[id] = from.digest(spec, "pod")
				h.Snapshots = append(h.Snapshots, node.HandedSnapshot{ID: id, As: id, Pool: "default"})
			}
			from.unmount("pod")
			x := connect(from, to, h)
			x.peer.cutAfter = 24 * volume.MiB
			_, err := x.receiver.Round(t.Context(), x.peer, 0)
			expectError(t, err, "cut short")
			testenv.Must(t, to.FinishSnapshots(t.Context()))
			if sent := x.round(0); sent > 18*volume.MiB {
				t.Errorf("the rest of one snapshot, and 1 MiB of changes, take %d bytes", sent)
			}
			x.round(2)
			x.finish(2)
			snapshots, err := from.Store.Snapshots()
			if len(snapshots) > 0 || err != nil {
				t.Errorf("the source still has %v, with %v", snapshots, err)
			}
			for id, digest := range wanted {
				restored := kind.spec
				restored.Source.Snapshot = id
				restored = to.create(volume.ID(id), restored)
				restored.Source = volume.Source{}
				testenv.Must(t, to.mount(restored, "pod"))
				kubetest.Equal(t, "the data of "+string(id), to.digest(restored, "pod"), digest)
				to.unmount("pod")
			}
		})
	}
}
