package watch

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/fsnotify/fsnotify"
	"golang.org/x/sys/unix"
)

// quietTime is how long a file must be left alone for an edit to count as finished.
const quietTime = 250 * time.Millisecond

// Edits returns a channel that receives whenever a file may have new content: it
// was written, replaced, created or removed, and its writer has finished. It also
// receives once at the start, for an edit that came just before the watch.
func Edits(ctx context.Context, path string) (<-chan struct{}, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	// Editors replace the file, so it is the directories that are watched.
	directories := func() (dirs []string) {
		for _, name := range linkChain(path) {
			dirs = append(dirs, filepath.Dir(name))
		}
		// Watch the file too, since writes to a bind-mounted file are not reported in this directory.
		return append(dirs, path)
	}
	matters := func(e fsnotify.Event) bool {
		leadsThere := func(name string) bool { return strings.HasPrefix(name+"/", filepath.Clean(e.Name)+"/") }
		return slices.ContainsFunc(linkChain(path), leadsThere)
	}
	quiet := time.NewTimer(quietTime)
	if _, err := Paths(ctx, directories, matters, func() { quiet.Reset(quietTime) }); err != nil {
		return nil, err
	}
	edits := make(chan struct{})
	go func() {
		for {
			select {
			case <-ctx.Done():
				return
			case <-quiet.C:
			}
			if BeingWritten(path) { // Fsnotify has no event for the closing of a file.
				quiet.Reset(quietTime)
				continue
			}
			select {
			case <-ctx.Done():
			case edits <- struct{}{}:
			}
		}
	}()
	return edits, nil
}

// Replacements is Edits for a file that is only ever replaced as a whole, so that there is no writer to wait for.
func Replacements(ctx context.Context, path string) (<-chan struct{}, error) {
	replaced := make(chan struct{}, 1)
	replaced <- struct{}{}
	directory := func() []string { return []string{filepath.Dir(path)} }
	matters := func(e fsnotify.Event) bool { return strings.HasPrefix(path+"/", filepath.Clean(e.Name)+"/") }
	_, err := Paths(ctx, directory, matters, func() {
		select {
		case replaced <- struct{}{}:
		default:
		}
	})
	return replaced, err
}

// linkChain returns a path and, if it is a symlink, each path that it leads through.
func linkChain(path string) []string {
	const mostLinks = 40 // The kernel has the same limit.
	chain := []string{path}
	for range mostLinks {
		target, err := os.Readlink(path)
		if err != nil {
			break
		}
		if !filepath.IsAbs(target) {
			target = filepath.Join(filepath.Dir(path), target)
		}
		path, chain = target, append(chain, target)
	}
	return chain
}

// BeingWritten reports whether a process has a file open for writing, which is when
// the kernel refuses a read lease. Where there are no leases, it reports false.
func BeingWritten(path string) bool {
	file, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return false
	}
	defer file.Close()
	_, err = unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_RDLCK)
	if err == nil {
		// Unlock explicitly, because closing is not enough while a forked child still has the descriptor.
		_, _ = unix.FcntlInt(file.Fd(), unix.F_SETLEASE, unix.F_UNLCK)
	}
	return errors.Is(err, unix.EAGAIN)
}
