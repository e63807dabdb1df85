// Package sandbox runs a command in a mount namespace of its own, with some mounts
// added and others hidden. It creates nothing in the host's filesystems.
package sandbox

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"
)

// A Spec describes the command and its view of the machine.
type Spec struct {
	Command []string
	Mounts  []Mount
	// Hide lists directories whose mounts are removed from the command's namespace, so that it cannot keep them busy.
	Hide []string
	User *syscall.Credential
	// Env has variables, as NAME=VALUE, that replace the caller's or add to them.
	Env []string
}

// A Mount shows Source, or SubPath within it, at Path.
type Mount struct {
	Source, SubPath, Path string
	ReadOnly              bool
	// Foreign marks a source in which no mount point may be created.
	Foreign bool
	// Options are mount options such as noexec.
	Options []string
	// FollowsHost shows what the host mounts and unmounts below Source while the command runs.
	FollowsHost bool
}

// specVariable carries the Spec to the child, which is this same program.
const specVariable = "_BERTH_SANDBOX"

// The statuses that shells use for a command that could not be run.
const (
	statusSetup    = 125
	statusNoExec   = 126
	statusNotFound = 127
)

// Run runs the command on this process's standard streams, passes signals on to
// it, and returns its status as a shell would. The command dies with the caller.
func Run(spec Spec) (int, error) {
	encoded, err := json.Marshal(spec)
	if err != nil {
		return 0, err
	}
	// The command goes as arguments, which unlike JSON may hold any bytes.
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: append([]string{os.Args[0]}, spec.Command...),
		Env:   slices.Concat(os.Environ(), spec.Env, []string{specVariable + "=" + string(encoded)}),
		Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr,
		SysProcAttr: &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS, Pdeathsig: unix.SIGKILL},
	}
	signals := make(chan os.Signal, 16)
	for _, s := range []os.Signal{unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGUSR1, unix.SIGUSR2} {
		if s != unix.SIGHUP || !signal.Ignored(s) { // Under nohup, the command must inherit the ignored SIGHUP.
			signal.Notify(signals, s)
		}
	}
	defer func() {
		signal.Stop(signals)
		close(signals)
	}()
	runtime.LockOSThread() // Pdeathsig fires when the thread that started the command exits.
	defer runtime.UnlockOSThread()
	if err := cmd.Start(); err != nil {
		return 0, fmt.Errorf("cannot make a mount namespace: %w", err)
	}
	go func() {
		for s := range signals {
			if fromTerminal := s == unix.SIGINT || s == unix.SIGQUIT; !fromTerminal || !inForeground() {
				_ = cmd.Process.Signal(s)
			}
		}
	}()
	_ = cmd.Wait() // ProcessState has the outcome.
	if status, ok := cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return 128 + int(status.Signal()), nil
	}
	return cmd.ProcessState.ExitCode(), nil
}

// inForeground reports whether the terminal sends its signals to the command itself.
func inForeground() bool {
	group, err := unix.IoctlGetInt(unix.Stdin, unix.TIOCGPGRP)
	return err == nil && group == unix.Getpgrp()
}

// Main executes the command if Run started this process, and otherwise returns at once. A program that uses Run must
// call Main before anything else.
func Main() {
	encoded, ok := os.LookupEnv(specVariable)
	if !ok {
		return
	}
	status, err := execCommand(encoded)
	fmt.Fprintln(os.Stderr, "berth:", err)
	os.Exit(status)
}

// execCommand sets up the mounts and the user, and replaces this process with the command. It returns only on failure,
// with the exit status to use.
func execCommand(encoded string) (int, error) {
	var spec Spec
	if err := json.Unmarshal([]byte(encoded), &spec); err != nil {
		return statusSetup, err
	}
	if err := os.Unsetenv(specVariable); err != nil {
		return statusSetup, err
	}
	if err := setUpMounts(spec); err != nil {
		return statusSetup, err
	}
	runtime.LockOSThread()
	if u := spec.User; u != nil {
		if err := setCredential(u); err != nil {
			return statusSetup, fmt.Errorf("become user %d: %w", u.Uid, err)
		}
	}
	// Changing user clears the death signal, and only this thread survives exec.
	if err := unix.Prctl(unix.PR_SET_PDEATHSIG, uintptr(unix.SIGKILL), 0, 0, 0); err != nil {
		return statusSetup, err
	}
	path, err := exec.LookPath(os.Args[1])
	if err == nil {
		err = syscall.Exec(path, os.Args[1:], os.Environ()) //nolint:gosec // running it is the point
		err = &fs.PathError{Op: "exec", Path: path, Err: err}
	}
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return statusNotFound, err
	}
	return statusNoExec, err
}

// setCredential changes the user last, since only root may change the groups.
func setCredential(u *syscall.Credential) error {
	groups := make([]int, len(u.Groups))
	for i, group := range u.Groups {
		groups[i] = int(group)
	}
	if err := syscall.Setgroups(groups); err != nil {
		return err
	}
	if err := syscall.Setgid(int(u.Gid)); err != nil {
		return err
	}
	return syscall.Setuid(int(u.Uid))
}
