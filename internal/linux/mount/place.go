package mount

import (
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// A Table is a snapshot of a namespace's mounts.
type Table []*mountinfo.Info

// ReadTable reads the whole mount table.
func ReadTable() (Table, error) { return mountinfo.GetMounts(nil) }

// A Place locates a file by its filesystem and its path within that filesystem. Two paths that reach the same file
// through different mounts have the same place.
type Place struct {
	Path   string
	device [2]int
	inside string
}

// Inside returns the place's path from the top of its filesystem.
func (p Place) Inside() string { return p.inside }

// Within reports whether a path is dir, or lies below it.
func Within(path, dir string) bool {
	return path == dir || strings.HasPrefix(path, strings.TrimSuffix(dir, "/")+"/")
}

// Same reports whether two places are the same file.
func (p Place) Same(q Place) bool {
	return p.Path == q.Path || p.device == q.device && p.inside == q.inside
}

// Within reports whether p is q, or below it.
func (p Place) Within(q Place) bool {
	return Within(p.Path, q.Path) || q.holds(p)
}

// holds reports whether q is p, or below it. It ignores Path, so the two may come from different mount namespaces.
func (p Place) holds(q Place) bool { return p.device == q.device && Within(q.inside, p.inside) }

// shownBy reports whether a mount shows the place, or something in it.
func (p Place) shownBy(m *mountinfo.Info) bool { return p.holds(rootOf(m)) }

// rootOf returns the place of what a mount has at its top.
func rootOf(m *mountinfo.Info) Place { return Place{device: [2]int{m.Major, m.Minor}, inside: m.Root} }

// Place returns the place of a path, which must be free of symlinks.
func (t Table) Place(path string) Place {
	p, longest := Place{Path: path}, -1
	for _, m := range t {
		if Within(path, m.Mountpoint) && len(m.Mountpoint) >= longest {
			p.device = [2]int{m.Major, m.Minor}
			p.inside = filepath.Join(m.Root, strings.TrimPrefix(path, m.Mountpoint))
			longest = len(m.Mountpoint)
		}
	}
	return p
}

// Showing lists the mount points through which the file at a path can be reached. The path must be free of symlinks.
func (t Table) Showing(path string) (points []string) {
	p := t.Place(path)
	for _, m := range t {
		if rootOf(m).holds(p) {
			points = append(points, m.Mountpoint)
		}
	}
	return points
}

// ShowsDeleted reports whether the mount at path shows a directory that has been deleted since.
func ShowsDeleted(path string) bool {
	var st unix.Stat_t
	if unix.Stat(path, &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFDIR || st.Nlink > 0 {
		return false
	}
	// Some FUSE filesystems report a link count of 0 for every directory, so confirm with the mount table.
	mounts, err := mountinfo.GetMounts(mountinfo.SingleEntryFilter(path))
	return err == nil && len(mounts) == 1 && strings.HasSuffix(mounts[0].Root, "//deleted")
}

// Elsewhere lists the other mount points that show the file at path, or something in it.
func Elsewhere(path string) (points []string, err error) {
	if path, err = filepath.EvalSymlinks(path); err != nil {
		return nil, err
	}
	table, err := ReadTable()
	p := table.Place(path)
	for _, m := range table {
		if p.shownBy(m) && !Within(m.Mountpoint, path) {
			points = append(points, m.Mountpoint)
		}
	}
	return points, err
}
