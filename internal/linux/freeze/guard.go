package freeze

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/signal"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// This file is the guard. It is the same program as its caller, started with guardArgument, the limit and the number of
// directories, which are open from descriptor 3 on. It keeps them frozen until its standard input ends.

const guardArgument = "--guard-a-freeze"

// This runs before main, so that every program which can freeze can also be the guard.
func init() {
	if len(os.Args) != 4 || os.Args[1] != guardArgument {
		return
	}
	limit, _ := time.ParseDuration(os.Args[2]) // The caller has written both numbers.
	count, _ := strconv.Atoi(os.Args[3])
	dirs := make([]*os.File, count)
	for i := range dirs {
		dirs[i] = os.NewFile(uintptr(3+i), "directory")
	}
	signal.Ignore(unix.SIGPIPE) // The caller may be dead by the time of a report.
	tell(guard(dirs, limit))
	os.Exit(0)
}

// A state is what the guard has to report. Any but allFrozen means that it has thawed what it froze, and is ending.
type state int

const (
	allFrozen state = iota
	released
	expired
	stopped
	frozenByOther
	failed
)

type report struct {
	State   state
	Pause   time.Duration
	Problem string
}

func tell(r report) { _ = json.NewEncoder(os.Stdout).Encode(r) }

func guard(dirs []*os.File, limit time.Duration) report {
	signals, unwanted := make(chan os.Signal, 1), make(chan struct{})
	signal.Notify(signals, unix.SIGTERM, unix.SIGINT, unix.SIGHUP, unix.SIGQUIT)
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		close(unwanted)
	}()
	for _, dir := range dirs {
		_ = unix.Syncfs(int(dir.Fd())) // What is flushed now need not be flushed while writers wait.
	}

	// Each filesystem has a goroutine, so that one whose freeze is slow keeps no other from being thawed in time.
	start, end, freezes := time.Now(), make(chan struct{}), make(chan error, len(dirs))
	thawErrors := make([]error, len(dirs))
	var holders sync.WaitGroup
	for i, dir := range dirs {
		holders.Go(func() {
			err := ioctl(dir, ioctlFreeze)
			if freezes <- err; err == nil {
				<-end
				thawErrors[i] = thaw(dir)
			}
		})
	}
	r := hold(len(dirs), freezes, unwanted, signals, time.After(limit))
	close(end)
	holders.Wait()
	if errors.Join(thawErrors...) != nil && r.State == released {
		r = report{State: failed, Problem: "another program thawed the filesystem too early, or it has failed"}
	}
	r.Pause = time.Since(start)
	return r
}

// hold reports once all freezes have succeeded, and returns when they are to end.
func hold(
	count int, freezes <-chan error, unwanted <-chan struct{}, signals <-chan os.Signal, deadline <-chan time.Time,
) report {
	for {
		select {
		case err := <-freezes:
			if errors.Is(err, unix.EBUSY) {
				return report{State: frozenByOther}
			} else if err != nil {
				return report{State: failed, Problem: "cannot freeze the filesystem: " + err.Error()}
			}
			if count--; count == 0 {
				tell(report{State: allFrozen})
			}
		case <-unwanted:
			return report{State: released}
		case <-signals:
			return report{State: stopped}
		case <-deadline:
			return report{State: expired}
		}
	}
}

const ioctlFreeze, ioctlThaw = 0xc0045877, 0xc0045878

func ioctl(dir *os.File, request uint) error { return unix.IoctlSetInt(int(dir.Fd()), request, 0) }

func thaw(dir *os.File) error { return ioctl(dir, ioctlThaw) }

// Thaw ends a freeze of the filesystem at dir, and reports whether there was one.
func Thaw(dir string) (wasFrozen bool) {
	file, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY|unix.O_NOFOLLOW, 0)
	if err != nil {
		return false
	}
	defer file.Close()
	return thaw(file) == nil
}
