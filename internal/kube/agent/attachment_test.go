package agent

import (
	"context"
	"errors"
	"os"
	"testing"
	"time"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/kube/kubetest"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
)

// attachedVolume returns the driver's volume as the controller describes it from its PV.
func attachedVolume() *berthv1.Volume {
	v := arrayVolume()
	v.Dynamic = false
	return v
}

func (f *fixture) attach() (record string) {
	return f.assign(api.NewAssignment(berthv1.Attach, attachedVolume(), "node1"))
}

// await waits for the attachment as kubelet's call does.
func (f *fixture) await() error {
	ctx, cancel := context.WithTimeout(f.T.Context(), 2*time.Minute)
	defer cancel()
	return f.agent.AwaitAttached(ctx, "disk")
}

func TestAVolumeIsUsableOnlyWhileItIsAttached(t *testing.T) {
	withAgent(t, func(t *testing.T, f *fixture) {
		if err := f.await(); !errors.Is(err, volume.ErrRefused) {
			t.Errorf("before the attach: got %v", err)
		}
		record := f.attach()
		testenv.Must(t, f.await())
		f.expectCall("attach", "node1")

		f.editSpec(record, func(s *berthv1.Spec) { s.Task = berthv1.Detach })
		kubetest.Equal(t, "in use", f.expect(record, berthv1.Done, "").InUse, false)
		f.expectCall("detach", "node1")
		if err := f.await(); !errors.Is(err, volume.ErrRefused) {
			t.Errorf("after the detach: got %v", err)
		}
	})
}

func TestAUseIsStoredBeforeTheMount(t *testing.T) {
	withAgent(t, func(t *testing.T, f *fixture) {
		record := f.attach()
		testenv.Must(t, f.agent.WhileInUse(t.Context(), volume.Spec{ID: "disk"}, func(spec volume.Spec) error {
			kubetest.Equal(t, "the driver to mount with", spec.Driver, arrayDriver)
			kubetest.Equal(t, "in use", f.expect(record, berthv1.Done, "").InUse, true)
			return nil
		}))
		kubetest.Equal(t, "used", f.expect(record, berthv1.Done, "").Used, true)
	})
}

func TestAStaleCacheDoesNotGetAWithdrawnVolumeMounted(t *testing.T) {
	withAgent(t, func(t *testing.T, f *fixture) {
		record := f.attach()
		f.HoldWatches("assignments")
		f.editSpec(record, func(s *berthv1.Spec) { s.Task = berthv1.Withdraw })
		mount := func(volume.Spec) error { return errors.New("it was mounted") }
		if err := f.agent.WhileInUse(t.Context(), volume.Spec{ID: "disk"}, mount); !errors.Is(err, volume.ErrRefused) {
			t.Errorf("got %v", err)
		}
	})
}

func TestAFailedAttachIsRepeatedOnlyWhenTheControllerAsks(t *testing.T) {
	withAgent(t, func(t *testing.T, f *fixture) {
		f.write("offline", "")
		record := f.attach()
		testenv.Must(t, os.Remove(f.path("offline")))
		f.Pass(3 * verifyInterval)
		f.expect(record, berthv1.Failed, "the array is offline")
		f.editSpec(record, func(s *berthv1.Spec) { s.Attempt++ })
		f.expect(record, berthv1.Done, "")
	})
}

func TestALostAttachmentIsReported(t *testing.T) {
	withAgent(t, func(t *testing.T, f *fixture) {
		record := f.attach()
		testenv.Must(t, os.Remove(f.path("attached")))
		f.Pass(verifyInterval)
		f.expect(record, berthv1.Failed, "no longer attached")
	})
}
