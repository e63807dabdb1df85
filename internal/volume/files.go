package volume

import (
	"context"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// A Projection is the content of a volume that shows ConfigMaps, Secrets or fields of its pod as files.
type Projection struct {
	// Files has each file by its path, which has passed CheckFilePath and is clean.
	Files map[string]File
	// Dirs are empty directories that no update removes, such as the mount points of other volumes.
	Dirs []string
	// Pinned is set if a workload has a mount of, or among, the files' directories. An update would replace those, and
	// so take the mount away.
	Pinned bool
}

// A File is one file of a Projection.
type File struct {
	Data []byte
	Mode fs.FileMode
	User int
}

// Format keeps the data, which may be secret, out of anything that is printed.
func (file File) Format(f fmt.State, _ rune) { fmt.Fprintf(f, "%v %d", file.Mode, file.User) }

// Paths lists the files, sorted.
func (p *Projection) Paths() []string { return slices.Sorted(maps.Keys(p.Files)) }

// HasDir reports whether any file is below dir.
func (p *Projection) HasDir(dir string) bool {
	return slices.ContainsFunc(p.Paths(), func(file string) bool { return strings.HasPrefix(file, dir+"/") })
}

// CheckFilePath refuses a path that cannot be that of a file in a Projection.
func CheckFilePath(file string) error {
	elements := strings.Split(file, "/")
	tooLong := func(element string) bool { return len(element) > unix.NAME_MAX }
	switch clean := path.Clean(file); {
	case path.IsAbs(file) || slices.Contains(elements, ".."):
		return Errorf(ErrInvalid, `%q would leave the volume; it must be relative, and have no ".."`, file)
	case strings.HasPrefix(clean, ".."):
		return Errorf(ErrInvalid, `%q starts with "..", which is kept for the volume's own directories`, file)
	case clean == "." || strings.ContainsRune(file, 0):
		return Errorf(ErrInvalid, "%q is not the name of a file", file)
	case len(file) > unix.PathMax/2, slices.ContainsFunc(elements, tooLong):
		return Errorf(ErrInvalid, "%.40q... is too long for the name of a file", file)
	}
	return nil
}

// An Updater can change the files of a published volume while its workload runs.
type Updater interface {
	// Update makes the use's target show the use's Projection, and reports whether it had to change any file. A reader
	// sees all of the old files or all of the new. It finishes what an interrupted call has left, and cannot block.
	// It refuses with ErrInUse to change files that are Pinned.
	Update(ctx context.Context, use Use) (changed bool, err error)
}
