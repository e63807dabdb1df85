package filesystem

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/tool"
)

// A kernel is a major and a minor version of Linux.
type kernel [2]int

// A feature is a part of an on-disk format that mkfs may turn on unasked, but that
// some kernels on which Berth runs do not have. The mkfs in a container's image is
// often years newer than the node's kernel.
type feature struct {
	fsType Type
	name   string
	flag   string // This option of mkfs takes the name.
	since  kernel
}

// A kernel that calls one of the XFS features experimental counts as not having it.
var features = []feature{
	{Ext4, "orphan_file", "-O", kernel{5, 15}},
	{XFS, "nrext64", "-i", kernel{6, 5}},
	{XFS, "exchange", "-i", kernel{6, 16}},
	{XFS, "parent", "-n", kernel{6, 16}},
	{XFS, "metadir", "-m", kernel{7, 0}},
	{Btrfs, "block-group-tree", "-O", kernel{6, 1}},
}

// off returns the arguments with which mkfs leaves the feature out.
func (f feature) off() []string {
	if f.fsType == XFS {
		return []string{f.flag, f.name + "=0"}
	}
	return []string{f.flag, "^" + f.name}
}

// parseRelease parses a kernel release. One that cannot be parsed counts as the oldest possible kernel.
func parseRelease(release string) (k kernel) {
	if _, err := fmt.Sscanf(release, "%d.%d", &k[0], &k[1]); err != nil {
		return kernel{}
	}
	return k
}

func runningKernel() kernel {
	var name unix.Utsname
	_ = unix.Uname(&name) // It fails only for a bad pointer.
	return parseRelease(unix.ByteSliceToString(name.Release[:]))
}

// lacks lists the features of a filesystem that the kernel is too old for.
func (k kernel) lacks(t Type) []feature {
	return slices.DeleteFunc(slices.Clone(features), func(f feature) bool {
		return f.fsType != t || slices.Compare(k[:], f.since[:]) >= 0
	})
}

// LeftOut names the features that Format turns off because the running kernel lacks them.
func LeftOut(t Type) (names []string) {
	for _, f := range runningKernel().lacks(t) {
		names = append(names, f.name)
	}
	return names
}

// featureArgs returns the extra mkfs arguments that turn off the features that the kernel lacks. An older mkfs rejects
// the name of a feature that it does not know, so this first asks mkfs, in a way that writes nothing.
func featureArgs(ctx context.Context, k kernel, t Type, path string) (args []string, err error) {
	lacking, mkfs := k.lacks(t), "mkfs."+string(t)
	if len(lacking) == 0 {
		return nil, nil
	}
	var answer string
	var mayUse func(feature) bool
	switch t {
	case XFS: // With -N, mkfs.xfs prints the settings that it would use.
		answer, err = tool.Run(ctx, mkfs, "-N", "-f", path)
		settings := strings.Fields(strings.ReplaceAll(answer, ",", " "))
		mayUse = func(f feature) bool { return slices.Contains(settings, f.name+"=1") }
	case Btrfs:
		answer, err = tool.Run(ctx, mkfs, "-O", "list-all")
		mayUse = func(f feature) bool { return strings.Contains(answer, "\n"+f.name+" ") }
	default:
		mayUse = func(f feature) bool {
			_, refusal := tool.Run(ctx, mkfs, slices.Concat([]string{"-n", "-q", "-F"}, f.off(), []string{path})...)
			return tool.ExitCode(refusal) <= 0 // Any other failure will come up again in the real run.
		}
	}
	if err != nil {
		return nil, err
	}
	for _, f := range lacking {
		if mayUse(f) {
			args = append(args, f.off()...)
		}
	}
	return args, nil
}
