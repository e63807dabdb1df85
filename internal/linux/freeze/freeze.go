// Package freeze stops all writes to some filesystems for a limited time.
//
// The kernel does not end a freeze when the process that asked for it dies. So a second process, the guard, does the
// freezing. It thaws when the work is done, when the time is up and when the first process has died.
package freeze

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"

	"github.com/berth-storage/berth/internal/linux/failpoint"
)

var (
	// ErrTooLong means that the filesystems were thawed at the limit, before the work was done.
	ErrTooLong = errors.New("the time for the freeze ran out")
	// ErrFrozen means that somebody else has frozen a filesystem, and may thaw it at any moment.
	ErrFrozen = errors.New("another program has frozen the filesystem")

	errGuardEnded = errors.New("the process that guards the freeze was stopped")
)

// A Freezer freezes filesystems.
type Freezer struct {
	// Launch starts the guard. If it is nil, the guard is started as any other child is.
	Launch func(*exec.Cmd) error
}

// During calls work while the filesystems that are mounted at dirs are frozen, and returns how long writers had to
// wait. It returns nil only if all stayed frozen until work had ended. At the limit, the context of work ends.
func (f Freezer) During(
	ctx context.Context, dirs []string, limit time.Duration, work func(context.Context) error,
) (pause time.Duration, err error) {
	if len(dirs) == 0 {
		return 0, work(ctx)
	}
	var files []*os.File
	for _, dir := range dirs {
		file, err := os.Open(dir)
		if err != nil {
			return 0, err
		}
		defer file.Close()
		files = append(files, file)
	}
	// The guard does not bear this program's name, so that killing all of its processes by name spares it.
	guard := &exec.Cmd{
		Path: fmt.Sprintf("/proc/%d/exe", os.Getpid()), Env: []string{}, ExtraFiles: files,
		Args:        []string{"/thaw-guard", guardArgument, limit.String(), strconv.Itoa(len(files))},
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	keepFrozen, err := guard.StdinPipe()
	if err != nil {
		return 0, err
	}
	reports, err := guard.StdoutPipe()
	if err != nil {
		return 0, err
	}
	if f.Launch == nil {
		f.Launch = (*exec.Cmd).Start
	}
	if err := f.Launch(guard); err != nil {
		return 0, fmt.Errorf("start the process that guards the freeze: %w", err)
	}
	defer func() { _ = guard.Wait() }() // Its reports say more than its status does.

	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	frozen, last := make(chan struct{}), make(chan report)
	go func() {
		r := awaitLastReport(json.NewDecoder(reports), frozen, files)
		stop(r.err())
		last <- r
	}()
	select {
	case <-frozen:
		err = whileFrozen(ctx, work)
	case <-ctx.Done():
		err = context.Cause(ctx)
	}
	_ = keepFrozen.Close()
	r := <-last
	return r.Pause, cmp.Or(r.err(), err)
}

func whileFrozen(ctx context.Context, work func(context.Context) error) error {
	defer failpoint.Around()()
	return work(ctx)
}

// awaitLastReport closes frozen when the guard says so, and returns the report with which the guard ends. If the
// guard is killed, it thaws the filesystems in its place.
func awaitLastReport(reports *json.Decoder, frozen chan<- struct{}, files []*os.File) report {
	for {
		var r report
		if reports.Decode(&r) != nil {
			for _, file := range files {
				_ = thaw(file) // The guard may not have frozen it.
			}
			return report{State: stopped}
		}
		if r.State != allFrozen {
			return r
		}
		close(frozen)
	}
}

func (r report) err() error {
	switch r.State {
	case released:
		return nil
	case expired:
		return ErrTooLong
	case frozenByOther:
		return ErrFrozen
	case failed:
		return errors.New(r.Problem)
	default:
		return errGuardEnded
	}
}
