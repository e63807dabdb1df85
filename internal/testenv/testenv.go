// Package testenv gives tests real mounts and loop devices. It keeps the mounts in a private mount namespace, and fails
// a test that leaves a mount or a device behind.
package testenv

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/crypt"
	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/linux/loop"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/linux/mountpoint"
	"github.com/berth-storage/berth/internal/linux/tool"
)

// isolatedVariable is set in the environment of the process that Isolate starts.
const isolatedVariable = "_BERTH_TEST_NAMESPACE"

// Isolate runs the test binary again in a private mount namespace, and exits with its status. It returns only in that
// child, or if the namespace cannot be created.
func Isolate() {
	if os.Getenv(isolatedVariable) != "" {
		return
	}
	cmd := exec.CommandContext(context.Background(), "/proc/self/exe")
	cmd.Args, cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Args, os.Stdin, os.Stdout, os.Stderr
	cmd.Env = append(os.Environ(), isolatedVariable+"=1", "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin")
	cmd.SysProcAttr = &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS}
	if cmd.Start() == nil {
		_ = cmd.Wait()
		os.Exit(cmd.ProcessState.ExitCode())
	}
}

// Skipper is the part of a test that Missing needs.
type Skipper interface {
	Skip(args ...any)
	Fatal(args ...any)
}

// Missing skips a test that lacks a prerequisite, or fails it under CI=true. It does nothing if want is nil.
func Missing(t Skipper, want error) {
	switch {
	case want == nil:
	case os.Getenv("CI") == "true":
		t.Fatal(want)
	default:
		t.Skip(want)
	}
}

// Need skips a test that cannot have private mounts, loop devices and the tools.
func Need(t Skipper, tools ...string) {
	if os.Getenv(isolatedVariable) == "" {
		Missing(t, errors.New("needs root, for a private mount namespace; run `make test`"))
	}
	Missing(t, loop.Available())
	for _, name := range tools {
		_, err := tool.Find(name)
		Missing(t, err)
	}
}

// Must stops the test at an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Dir returns a directory for mounts and images. The test fails if it ends with
// any mount or loop device there.
func Dir(t testing.TB, tools ...string) string {
	t.Helper()
	Need(t, tools...)
	dir, err := os.MkdirTemp("", "berth-test-") //nolint:usetesting // a test's name would overflow socket paths
	Must(t, err)
	Must(t, os.Chmod(dir, 0o755))
	t.Cleanup(func() {
		if left := Leftovers(dir); len(left) > 0 {
			t.Errorf("left behind: %q", left)
		}
		Reboot(dir)
		Unguard(dir)
		Must(t, os.RemoveAll(dir))
	})
	return dir
}

// Unguard makes the mount points of fixed mounts below dir removable.
func Unguard(dir string) {
	_ = filepath.WalkDir(dir, func(path string, entry os.DirEntry, _ error) error {
		if entry != nil && entry.IsDir() && mountpoint.Guarded(path) {
			_ = mountpoint.Unguard(path) // Removing the directory reports a failure.
		}
		return nil
	})
}

// Leftovers lists the mounts at or below dir, and the loop devices of files there.
func Leftovers(dir string) (left []string) {
	for range 100 { // Retry, because the kernel frees a device shortly after its last close.
		left, _ = mount.Under(dir)
		for device, file := range loopsUnder(dir) {
			left = append(left, device+" on "+file)
		}
		if len(left) == 0 {
			break
		}
		time.Sleep(10 * time.Millisecond)
	}
	return left
}

func loopsUnder(dir string) map[string]string {
	loops := map[string]string{}
	links, _ := filepath.Glob("/sys/block/loop*/loop/backing_file")
	for _, link := range links {
		if file, _ := os.ReadFile(link); strings.HasPrefix(string(file), dir+"/") {
			loops["/dev/"+strings.Split(link, "/")[3]] = strings.TrimSpace(string(file))
		}
	}
	return loops
}

// Reboot simulates a reboot for dir, by removing the mounts below it and detaching the mappings and the loop devices
// of its files.
func Reboot(dir string) {
	loops := loopsUnder(dir)
	_ = mount.DropBelow(dir)
	for device, file := range loops {
		holders, _ := filepath.Glob("/sys/block/" + filepath.Base(device) + "/holders/*")
		for _, holder := range holders {
			if m, isMapping := crypt.MappingAt(holder); isMapping {
				_ = m.Close(context.Background()) // The loop device stays behind after a failure.
			}
		}
		if f, err := os.Open(device); err == nil {
			// Another test may have the device by now. Once a file's mount is gone, the kernel shows its path
			// relative to that mount.
			now, _ := os.ReadFile("/sys/block/" + filepath.Base(device) + "/loop/backing_file")
			stillOurs := strings.HasPrefix(string(now), dir+"/") || string(now) == "/"+filepath.Base(file)+"\n"
			if stillOurs {
				_ = unix.IoctlSetInt(int(f.Fd()), unix.LOOP_CLR_FD, 0)
			}
			_ = f.Close()
		}
		_ = loop.Release(file, device)
	}
}

// Disk creates a blank file at path, and attaches it to a loop device for the duration of the test.
func Disk(t testing.TB, path string, size int64) (device string) {
	t.Helper()
	Must(t, os.WriteFile(path, nil, 0o600))
	Must(t, os.Truncate(path, size))
	d, err := loop.Open(path, "", loop.Options{})
	Must(t, err)
	d.Close()
	t.Cleanup(func() { Must(t, loop.Release(path, d.Path())) })
	return d.Path()
}

// Filesystem mounts a new filesystem at dir for the duration of the test.
func Filesystem(t testing.TB, dir string, fsType filesystem.Type, size int64) (device string) {
	t.Helper()
	device = Disk(t, dir+".disk", size)
	Must(t, filesystem.Format(t.Context(), fsType, device))
	Must(t, os.MkdirAll(dir, 0o755))
	Must(t, unix.Mount(device, dir, string(fsType), 0, ""))
	t.Cleanup(func() { Must(t, mount.Unmount(dir)) })
	return device
}

// Fill writes to a new file, as an unprivileged user, until there is no space.
func Fill(t testing.TB, dir string) (bytes int64) {
	t.Helper()
	handle, err := os.Open(dir) // The unprivileged user cannot reach dir by its path.
	Must(t, err)
	defer handle.Close()
	dd := exec.CommandContext(t.Context(), "dd", "if=/dev/zero", "of=/proc/self/fd/3/fill", "bs=256K", "conv=fsync")
	dd.Env, dd.ExtraFiles, dd.Dir = []string{"LC_ALL=C"}, []*os.File{handle}, "/"
	dd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 4242, Gid: 4242}}
	output, _ := dd.CombinedOutput()
	out := string(output)
	ranOutOfSpace := strings.Contains(out, "No space left on device") || strings.Contains(out, "quota exceeded")
	if !ranOutOfSpace || strings.Contains(out, "Input/output error") {
		t.Fatalf("the writer did not end for want of space: %s", out)
	}
	file, err := os.Open(filepath.Join(dir, "fill"))
	Must(t, err)
	defer file.Close()
	Must(t, file.Sync())
	info, err := file.Stat()
	Must(t, err)
	return info.Size()
}

// Script installs a shell script as a FlexVolume driver, and returns its path.
func Script(t testing.TB, pluginDir, name, body string) string {
	t.Helper()
	path := filepath.Join(pluginDir, strings.ReplaceAll(name, "/", "~"), filepath.Base(name))
	Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	// A fork while the file is open for writing would make it "text file busy".
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	Must(t, os.WriteFile(path, fmt.Appendf(nil, "#!/bin/sh\n%s\n", body), 0o755)) //nolint:gosec // it is a program
	return path
}
