package tree_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/linux/tree"
	"github.com/berth-storage/berth/internal/testenv"
)

func TestMain(m *testing.M) {
	testenv.Isolate()
	m.Run()
}

// planted returns a tree with many files, and with a symlink and two bind mounts that lead outside it.
func planted(t *testing.T) (root, outside string) {
	dir := testenv.Dir(t)
	root, outside = dir+"/root", dir+"/outside"
	testenv.Must(t, os.MkdirAll(root+"/a/b", 0o700))
	testenv.Must(t, os.Mkdir(outside, 0o700))
	testenv.Must(t, os.WriteFile(outside+"/file", nil, 0o600))
	for i := range 1500 {
		testenv.Must(t, os.WriteFile(fmt.Sprint(root, "/a/b/", i), nil, 0o400))
	}
	testenv.Must(t, os.Symlink(outside, root+"/link"))
	testenv.Must(t, mount.Ensure(outside, root+"/a/bound", false))
	testenv.Must(t, mount.Ensure(outside+"/file", root+"/a/bound-file", false))
	t.Cleanup(func() { testenv.Must(t, mount.DropBelow(root)) })
	return root, outside
}

func expect(t *testing.T, path string, gid, mode uint32) {
	t.Helper()
	var st unix.Stat_t
	if err := unix.Lstat(path, &st); err != nil || st.Gid != gid || st.Mode&0o7777 != mode {
		t.Errorf("%s has group %d and mode %o (%v), want %d and %o", path, st.Gid, st.Mode&0o7777, err, gid, mode)
	}
}

func TestShareStaysInside(t *testing.T) {
	root, outside := planted(t)
	testenv.Must(t, tree.Share(t.Context(), root, 77, false))
	files, _ := filepath.Glob(root + "/a/b/*")
	for _, file := range files {
		expect(t, file, 77, 0o660)
	}
	expect(t, root, 77, 0o2770)
	expect(t, root+"/a/b", 77, 0o2770)
	expect(t, root+"/link", 77, 0o777)
	expect(t, outside, 0, 0o700)
	expect(t, outside+"/file", 0, 0o600)
}

func TestInterruptedShareLeavesTheRootForLast(t *testing.T) {
	root, _ := planted(t)
	ctx, stop := context.WithCancel(t.Context())
	stop()
	if tree.Share(ctx, root, 77, true) == nil {
		t.Error("it ignored the interruption")
	}
	expect(t, root, 0, 0o700)
}

func TestRemoveStaysInside(t *testing.T) {
	root, outside := planted(t)
	for range 2 {
		err := tree.Remove(t.Context(), root)
		if err == nil || !strings.Contains(err.Error(), "is a mount point") {
			t.Fatalf("got %v", err)
		}
		testenv.Must(t, mount.Unmount(strings.Fields(err.Error())[0]))
	}
	testenv.Must(t, tree.Remove(t.Context(), root))
	expect(t, outside+"/file", 0, 0o600)
	if _, err := os.Lstat(root); err == nil {
		t.Error("the tree is still there")
	}
}
