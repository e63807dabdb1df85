// Package hostns lets a process in a container, which shares the host's process
// ids, act as if it had been started on the host.
package hostns

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/thread"
)

// kinds are the namespaces to enter. The mount namespace is not enough: a daemon that a driver starts would lose its
// network when the pod is deleted.
var kinds = []string{"ipc", "uts", "net", "mnt"}

// Do runs f on a thread in the namespaces of process 1. Goroutines that f starts
// are not in them; programs that it starts are.
func Do(f func() error) error {
	return thread.Disposable(func() error {
		if err := enter(); err != nil {
			return err
		}
		return f()
	})
}

func enter() error {
	if err := unix.Unshare(unix.CLONE_FS); err != nil {
		return fmt.Errorf("enter the host's namespaces: %w", err)
	}
	for _, kind := range kinds {
		fd, err := unix.Open("/proc/1/ns/"+kind, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err == nil {
			err = unix.Setns(fd, 0)
			_ = unix.Close(fd)
		}
		if err != nil {
			return fmt.Errorf("enter the host's %s namespace, which needs a privileged pod with hostPID: %w", kind, err)
		}
	}
	return nil
}

const hostPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

var hostEnv = []string{"PATH=" + hostPath, "HOME=/root"}

// Launcher returns a function that starts programs on the host, with the host's tools and none of the container's
// environment. One thread, which lives as long as the process, starts them all.
func Launcher() (func(*exec.Cmd) error, error) {
	type launch struct {
		cmd     *exec.Cmd
		started chan error
	}
	launches, entered := make(chan launch), make(chan error, 1)
	go func() {
		entered <- Do(func() error {
			scope := scopeCommand()
			entered <- nil
			for l := range launches {
				l.started <- start(l.cmd, scope)
			}
			return nil
		})
	}()
	return func(cmd *exec.Cmd) error {
		l := launch{cmd, make(chan error)}
		launches <- l
		return <-l.started
	}, <-entered
}

func start(cmd *exec.Cmd, scope []string) error {
	cmd.Env = hostEnv
	if !filepath.IsAbs(cmd.Args[0]) {
		cmd.Path, cmd.Err = find(cmd.Args[0]), nil
	}
	if len(scope) > 0 {
		cmd.Path, cmd.Args = scope[0], slices.Concat(scope, []string{cmd.Path}, cmd.Args[1:])
	}
	return cmd.Start()
}

// scopeCommand returns the command prefix that runs a program outside the pod's cgroup, where a daemon would be killed
// with the pod. It is empty on a host without systemd.
func scopeCommand() []string {
	program := find("systemd-run")
	if _, err := os.Stat("/run/systemd/system"); err != nil || !filepath.IsAbs(program) {
		return nil
	}
	// The default description is the command line, which may contain secrets.
	command := []string{program, "--scope", "--quiet", "--collect", "--description=Berth driver call"}
	// Since version 254, systemd-run may expand ${NAME} in the arguments.
	ask := exec.CommandContext(context.Background(), program, "--help")
	ask.Env = hostEnv
	if help, _ := ask.Output(); bytes.Contains(help, []byte("--expand-environment")) {
		command = append(command, "--expand-environment=no")
	}
	return append(command, "--")
}

func find(name string) string {
	for _, dir := range filepath.SplitList(hostPath) {
		if path := filepath.Join(dir, name); unix.Access(path, unix.X_OK) == nil {
			return path
		}
	}
	return name
}
