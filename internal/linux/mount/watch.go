package mount

import (
	"context"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

// Watch calls changed after the mount table has changed, at most a few times a
// second, until the context ends.
func Watch(ctx context.Context, changed func()) error {
	table, err := unix.Open("/proc/self/mountinfo", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return fmt.Errorf("watch mounts: %w", err)
	}
	var stop [2]int
	if err := unix.Pipe2(stop[:], unix.O_CLOEXEC); err != nil {
		_ = unix.Close(table)
		return fmt.Errorf("watch mounts: %w", err)
	}
	context.AfterFunc(ctx, func() { _ = unix.Close(stop[1]) })
	go func() {
		defer unix.Close(table)
		defer unix.Close(stop[0])
		for ctx.Err() == nil {
			fds := []unix.PollFd{{Fd: int32(table), Events: unix.POLLPRI}, {Fd: int32(stop[0]), Events: unix.POLLIN}}
			if _, err := unix.Poll(fds, -1); err == nil && fds[0].Revents != 0 {
				changed()
				time.Sleep(200 * time.Millisecond)
			}
		}
	}()
	return nil
}
