package csi

import (
	"errors"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/thread"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
)

// The test's own mount namespace is the node's, and a copy of it is the container's.
func TestAMountMustLeaveTheContainer(t *testing.T) {
	dir := testenv.Dir(t)
	for _, name := range []string{"kubelet", "bidirectional", "slave", "covered"} {
		path := dir + "/" + name
		testenv.Must(t, os.Mkdir(path, 0o700))
		testenv.Must(t, unix.Mount("tmpfs", path, "tmpfs", 0, ""))
		t.Cleanup(func() { testenv.Must(t, unix.Unmount(path, unix.MNT_DETACH)) })
		testenv.Must(t, unix.Mount("", path, "", unix.MS_SHARED, ""))
	}
	s := &Server{Container: &Container{KubeletDir: dir + "/kubelet", OnHost: thread.Disposable}}
	testenv.Must(t, thread.Disposable(func() error {
		if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
			return err
		}
		err := errors.Join(
			unix.Mount("", dir+"/slave", "", unix.MS_SLAVE, ""),
			unix.Mount("", dir+"/slave", "", unix.MS_SHARED, ""), // A runtime may make the container's root shared.
			unix.Mount("", dir+"/covered", "", unix.MS_PRIVATE, ""),
			unix.Mount("tmpfs", dir+"/covered", "tmpfs", 0, ""),
			os.Mkdir(dir+"/covered/own", 0o700),
		)
		for parent, want := range map[string]error{
			"kubelet": nil, "bidirectional": nil,
			"slave": volume.ErrRefused, "covered": volume.ErrRefused, "covered/own": volume.ErrRefused,
		} {
			if got := s.checkTarget(dir + "/" + parent + "/mount"); !errors.Is(got, want) {
				t.Errorf("%s: got %v", parent, got)
			}
		}
		return err
	}))
}
