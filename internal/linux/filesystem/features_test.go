package filesystem

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestWhatAKernelLacks(t *testing.T) {
	for release, want := range map[string]string{
		"5.14.0-427.el9.x86_64": "orphan_file nrext64 exchange parent metadir block-group-tree",
		"5.15.0-91-generic":     "nrext64 exchange parent metadir block-group-tree",
		"6.1.0-47-amd64":        "nrext64 exchange parent metadir",
		"6.12.9+":               "exchange parent metadir",
		"6.18-rc1":              "metadir",
		"10.0.0":                "",
		"unknown":               "orphan_file nrext64 exchange parent metadir block-group-tree",
	} {
		var names []string
		for _, fs := range []Type{Ext3, Ext4, XFS, Btrfs} {
			for _, f := range parseRelease(release).lacks(fs) {
				names = append(names, f.name)
			}
		}
		if got := strings.Join(names, " "); got != want {
			t.Errorf("%s lacks %q, want %q", release, got, want)
		}
	}
}

// Each script imitates how one release of mkfs answers the query for its features.
func TestMkfsIsToldOnlyOfFeaturesThatItKnows(t *testing.T) {
	for _, c := range []struct {
		fs           Type
		script, want string
	}{
		{XFS, `echo "reflink=1    bigtime=0"`, ""},
		{XFS, `echo "nrext64=1 exchange=0 metadir=0 ftype=1, parent=0"`, "-i nrext64=0"},
		{XFS, `echo "nrext64=1 exchange=1 metadir=0 parent=1, ftype=1"`, "-i nrext64=0 -i exchange=0 -n parent=0"},
		{Btrfs, `printf 'Features:\nzoned  - zoned devices\n' >&2`, ""},
		{Btrfs, `printf 'Features:\nblock-group-tree  - (compat=6.1)\n' >&2`, "-O ^block-group-tree"},
		{Ext4, `echo "Invalid filesystem option set" >&2; exit 1`, ""},
		{Ext4, `exit 0`, "-O ^orphan_file"},
	} {
		dir := t.TempDir()
		t.Setenv("PATH", dir)
		if err := os.WriteFile(dir+"/mkfs."+string(c.fs), []byte("#!/bin/sh\n"+c.script), 0o700); err != nil {
			t.Fatal(err)
		}
		args, err := featureArgs(t.Context(), kernel{5, 12}, c.fs, filepath.Join(dir, "image"))
		if got := strings.Join(args, " "); err != nil || got != c.want {
			t.Errorf("%s: got %q (%v), want %q", c.script, got, err, c.want)
		}
	}
}
