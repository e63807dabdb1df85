package loop

import (
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// spare is a loop device whose discards were turned off in advance. Turning them off takes longer than all the rest of
// a mount, since the kernel must quiesce the device's queue. The setting survives a change of backing file, so the
// spare is attached to an empty file, which only keeps other processes from taking the device.
var spare struct {
	sync.Mutex // It is held while a spare is being prepared.
	device     *Device
	expiry     *time.Timer
	keep       bool
}

// spareLife is how long a spare waits to be used, unless spares are kept.
const spareLife = 3 * time.Second

// Prepare begins to get a device ready for the next Open with KeepAllocated. The
// process must call Finish before it exits.
func Prepare() {
	if spare.TryLock() {
		go prepare()
	}
}

// KeepPrepared makes spares last, and replaces each one that is used. It is meant for a long-running process.
func KeepPrepared() {
	spare.Lock()
	defer spare.Unlock()
	spare.keep = true
}

func prepare() {
	defer spare.Unlock()
	if spare.device != nil {
		return
	}
	fd, err := unix.MemfdCreate("berth-spare", unix.MFD_CLOEXEC)
	if err != nil {
		return // Open works without a spare.
	}
	defer unix.Close(fd)
	config := unix.LoopConfig{Fd: uint32(fd), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}}
	d, err := configure("", &config, os.O_RDWR, Options{KeepAllocated: true})
	if err != nil {
		return
	}
	if !discardsOff(d.name()) {
		_ = turnOffDiscards(d.name()) // Open checks again, and reports a failure.
	}
	spare.device, spare.expiry = d, time.AfterFunc(spareLife, Finish)
	if spare.keep {
		spare.expiry.Stop()
	}
}

// takeSpare detaches the spare and returns its name, or "" if there is none. Replace says whether the caller should
// prepare another.
func takeSpare() (name string, replace bool) {
	spare.Lock()
	defer spare.Unlock()
	d := spare.device
	spare.device = nil
	if d == nil {
		return "", spare.keep
	}
	spare.expiry.Stop()
	d.Close()
	return d.name(), spare.keep
}

// Finish gives back a device that was prepared and not used.
func Finish() {
	if name, _ := takeSpare(); name != "" {
		recycle(name)
	}
}
