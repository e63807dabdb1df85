package node

import (
	"errors"
	"fmt"
	"testing"

	"github.com/berth-storage/berth/internal/volume"
)

func TestWhichUsesAFaultKeepsOut(t *testing.T) {
	for reason, want := range map[FaultReason]struct{ reader, writer bool }{
		volume.FaultShutDown:       {true, true},
		volume.FaultDisconnected:   {true, true},
		volume.FaultForcedReadOnly: {false, true},
		volume.FaultImageDeleted:   {false, true},
		volume.FaultImageReplaced:  {false, true},
		volume.FaultNoAnswer:       {false, false},
		volume.FaultFull:           {false, false},
		volume.FaultNotLimited:     {false, false},
	} {
		var health volume.Health
		health.Add(reason, "it is unwell")
		reader, writer := checkUsable("v", volume.Use{ReadOnly: true}, health), checkUsable("v", volume.Use{}, health)
		if (reader != nil) != want.reader || (writer != nil) != want.writer {
			t.Errorf("with %s, a reader gets %v and a writer %v", reason, reader, writer)
		}
	}
}

func TestAFaultErrorMatchesByVolumeAndReason(t *testing.T) {
	err := fmt.Errorf("pod/p: %w", FaultError{"v", Fault{Reason: volume.FaultShutDown, Message: "it is unwell"}})
	for target, want := range map[FaultError]bool{
		{"v", Fault{Reason: volume.FaultShutDown, Message: "in other words"}}: true,
		{"w", Fault{Reason: volume.FaultShutDown, Message: "it is unwell"}}:   false,
		{"v", Fault{Reason: volume.FaultNoAnswer, Message: "it is unwell"}}:   false,
	} {
		if got := errors.Is(err, target); got != want {
			t.Errorf("matching %s of %s gives %t", target.Fault.Reason, target.Volume, got)
		}
	}
}

func TestWhenAVolumeCountsAsFull(t *testing.T) {
	for _, c := range []struct {
		usage        Usage
		full, inodes bool
	}{
		{usage: Usage{}}, // Some filesystems report no figures.
		{usage: Usage{Bytes: volume.MiB, FreeBytes: volume.MiB / 2, Inodes: 10, UsedInodes: 9}},
		{usage: Usage{Bytes: 1024 * volume.GiB, FreeBytes: volume.GiB}},
		{usage: Usage{Bytes: 24 * volume.MiB, UsedBytes: 17 * volume.MiB, FreeBytes: 4 * volume.MiB}},
		{usage: Usage{Bytes: 24 * volume.MiB, UsedBytes: 21 * volume.MiB, FreeBytes: volume.MiB}, full: true},
		{usage: Usage{Bytes: volume.GiB, FreeBytes: volume.MiB}, full: true},
		{usage: Usage{Bytes: volume.GiB, FreeBytes: volume.GiB, Inodes: 10, UsedInodes: 10}, inodes: true},
	} {
		var health volume.Health
		addFullness(c.usage, 16*volume.MiB, &health)
		if health.Has(volume.FaultFull) != c.full || health.Has(volume.FaultOutOfInodes) != c.inodes {
			t.Errorf("%+v has the faults %v", c.usage, health.Faults)
		}
	}
}
