// Package tool runs the few system programs that Berth needs, such as mkfs, fsck
// and blkid. Arguments go to them as they are, never through a shell.
package tool

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/failpoint"
)

var packages = map[string]string{
	"mkfs.ext2": "e2fsprogs", "mkfs.ext3": "e2fsprogs", "mkfs.ext4": "e2fsprogs", "e2fsck": "e2fsprogs",
	"resize2fs": "e2fsprogs", "mkfs.xfs": "xfsprogs", "mkfs.btrfs": "btrfs-progs", "blkid": "util-linux",
	"tune2fs": "e2fsprogs", "xfs_db": "xfsprogs", "cp": "coreutils", "cryptsetup": "cryptsetup",
}

// These limit how much of a program's output is returned, and how much of it goes into an error.
const mostOutput, longestComplaint = 64 << 10, 8 << 10

// Names lists the programs that Berth may run.
func Names() []string { return slices.Sorted(maps.Keys(packages)) }

// Find looks for a program on PATH, then where distributions keep root's tools.
func Find(name string) (string, error) {
	for _, candidate := range []string{name, "/usr/sbin/" + name, "/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path, nil
		}
	}
	if pkg, ok := packages[name]; ok {
		return "", fmt.Errorf("%s is not installed; install the package %s", name, pkg)
	}
	return "", fmt.Errorf("%s is not installed", name)
}

// Run runs a program that is safe to interrupt, and returns its output. The
// program ends with the context or with Berth, so that it cannot outlive the
// lock under which it was started.
func Run(ctx context.Context, name string, args ...string) (string, error) {
	return RunWith(ctx, Extras{}, name, args...)
}

// Extras are what a program gets besides its arguments.
type Extras struct {
	// Files become its descriptors 3, 4 and so on.
	Files []*os.File
	// Env has further variables, as NAME=VALUE.
	Env []string
}

// RunWith is Run for a program that needs more than arguments.
func RunWith(ctx context.Context, extras Extras, name string, args ...string) (string, error) {
	// Pdeathsig fires when the thread that started the program exits.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	return run(ctx, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}, extras, name, args)
}

// RunToCompletion runs a program that rewrites a filesystem in place. Neither a deadline,
// nor Ctrl-C, nor Berth's death interrupts it.
func RunToCompletion(ctx context.Context, name string, args ...string) (string, error) {
	return run(context.WithoutCancel(ctx), &syscall.SysProcAttr{Setsid: true}, Extras{}, name, args)
}

func run(ctx context.Context, attr *syscall.SysProcAttr, extras Extras, name string, args []string) (string, error) {
	defer failpoint.Around()()
	path, err := Find(name)
	if err != nil {
		return "", err
	}
	// Output goes to a file, because writing to a pipe would fail once Berth has exited.
	log, err := memoryFile(name)
	if err != nil {
		return "", err
	}
	defer log.Close()
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.SysProcAttr, cmd.Stdout, cmd.Stderr = attr, log, log
	cmd.Env, cmd.ExtraFiles = slices.Concat(os.Environ(), []string{"LC_ALL=C"}, extras.Env), extras.Files
	err = cmd.Run()
	said, _ := io.ReadAll(io.NewSectionReader(log, 0, mostOutput)) // The file is in memory.
	output := strings.TrimSpace(string(said))
	if err != nil {
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		complaint, _, _ := strings.Cut(output[:min(len(output), longestComplaint)], "\nUsage:")
		if complaint == "" {
			return output, fmt.Errorf("%s: %w", name, err)
		}
		return output, fmt.Errorf("%s: %w: %s", name, err, strings.Join(strings.Fields(complaint), " "))
	}
	return output, nil
}

// ExitCode returns the status of the program whose failure err reports, or -1.
func ExitCode(err error) int {
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode()
	}
	return -1
}

func memoryFile(name string) (*os.File, error) {
	fd, err := unix.MemfdCreate("output", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return os.NewFile(uintptr(fd), name), nil
}
