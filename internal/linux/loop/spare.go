package loop

import (
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Turning a device's discards off takes longer than all the rest of a mount, since
// the kernel must quiesce its queue. The setting outlasts the device's file, so it
// can be made ahead of time, on an empty file that only keeps others away.
var spare struct {
	sync.Mutex // held while one is being made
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

// KeepPrepared has each spare that is used replaced, for a process that stays.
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
		return // Open does without
	}
	defer unix.Close(fd)
	d, err := configure(
		"",
		&unix.LoopConfig{Fd: uint32(fd), Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR}},
		os.O_RDWR,
		Options{KeepAllocated: true},
	)
	if err != nil {
		return
	}
	if !discardsOff(d.name()) {
		_ = turnOffDiscards(d.name()) // Open looks again
	}
	spare.device, spare.expiry = d, time.AfterFunc(spareLife, Finish)
	if spare.keep {
		spare.expiry.Stop()
	}
}

// takeSpare frees the spare, and returns its name, or "".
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
