package mount

import (
	"os"
	"slices"

	"github.com/moby/sys/mountinfo"
)

// Containers counts the other mount namespaces that have their own mount of the directory at path, or of something in
// it. Namespaces that merely have a copy of this namespace's mounts, perhaps below a prefix such as /host, do not
// count. The path must be free of symlinks, and the table must be this namespace's.
func (t Table) Containers(path string) (count int, err error) {
	namespace, err := os.Readlink("/proc/thread-self/ns/mnt")
	if err != nil {
		return 0, err
	}
	place := t.Place(path)
	ours := slices.DeleteFunc(slices.Clone(t), func(m *mountinfo.Info) bool { return !place.shownBy(m) })
	theirs := func(m *mountinfo.Info) bool { return place.shownBy(m) && !ours.hasOriginalOf(m) }
	seen := tables{namespace: t}
	for _, p := range processes() {
		if table, isNew := seen.of(p); isNew && slices.ContainsFunc(table, theirs) {
			count++
		}
	}
	return count, nil
}
