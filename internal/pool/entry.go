package pool

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/volume"
)

// A Layout is the form in which a pool keeps a volume's data.
type Layout string

// The layouts. The option "layout" chooses one.
const (
	LayoutImage Layout = "image" // The data is in an image file.
	LayoutQuota Layout = "quota" // The data is in a directory under a quota.
)

// LayoutOf returns the layout that a spec asks for. It may be one that does not exist.
func LayoutOf(spec volume.Spec) Layout { return cmp.Or(Layout(spec.Options["layout"]), LayoutImage) }

// NameFor returns the name of the pool that a spec asks for.
func NameFor(spec volume.Spec) string { return cmp.Or(spec.Options["pool"], config.DefaultPool) }

// Relocated returns the spec of a volume that has been moved to the named pool.
func Relocated(spec volume.Spec, name string) volume.Spec {
	options := map[string]string{}
	maps.Copy(options, spec.Options)
	options["pool"], spec.Options = name, options
	return spec
}

// An Entry names the files of one volume in one pool. They need not exist.
type Entry struct {
	Pool Pool
	ID   volume.ID
}

func (e Entry) path(suffix string) string { return filepath.Join(e.Pool.Path, string(e.ID)+suffix) }

// Image is the path of the volume's image. An image gets this name only when it is complete, and is never
// formatted afterwards.
func (e Entry) Image() string { return e.path(".img") }

// Draft is the path that an image or a copied directory has while it is being made.
func (e Entry) Draft() string { return e.path(".draft") }

// Replaced is the path that a directory has from its rollback until it is removed. The copy that a move leaves
// behind has it too.
func (e Entry) Replaced() string { return e.path(".replaced") }

// Directory is the path of a volume under a quota.
func (e Entry) Directory() string { return e.path(".dir") }

// RecordPath is the path of the volume's record.
func (e Entry) RecordPath() string { return e.path(".json") }

// ProtectionMark is the path of an empty file that exists while the volume must not be erased.
func (e Entry) ProtectionMark() string { return e.path(".protected") }

// Seal is the path of an empty file that exists while the volume must not be mounted, because it is leaving the node.
func (e Entry) Seal() string { return e.path(".sealed") }

// Data is the path of the volume's data in the given layout.
func (e Entry) Data(layout Layout) string {
	if layout == LayoutQuota {
		return e.Directory()
	}
	return e.Image()
}

// Found is a volume that was found in a pool.
type Found struct {
	Record
	Pool Pool
	// Written is when its record or its data last changed.
	Written time.Time
}

// ErrUnlisted means that a pool's directory cannot be read, so that nothing is known about the volumes in it.
var ErrUnlisted = errors.New("the pool cannot be listed")

// Contents reads the records of all volumes in the pool but the known ones. It goes on past a record that it cannot
// read, and the error names each of those.
func (p Pool) Contents(known map[volume.ID]bool) (found []Found, err error) {
	files, err := p.list()
	for _, file := range files {
		e := Entry{p, volume.ID(strings.TrimSuffix(file.Name(), filepath.Ext(file.Name())))}
		if known[e.ID] {
			continue
		}
		path := filepath.Join(p.Path, file.Name())
		if isVolume := path == e.Image() || path == e.Directory() && Exists(e.RecordPath()); !isVolume {
			continue
		}
		r, readErr := e.ReadRecord()
		if readErr != nil {
			err = errors.Join(err, readErr)
			continue
		}
		if renamed := r.Spec.ID != e.ID || e.ID != volume.IDFor(string(e.ID)); renamed {
			const format = "%s is the record of volume %q; give its files that name again"
			err = errors.Join(err, fmt.Errorf(format, e.RecordPath(), r.Spec.ID))
			continue
		}
		newest, statErr := os.Stat(e.RecordPath())
		if statErr != nil {
			continue // The volume has just been deleted.
		}
		if data, err := file.Info(); err == nil && data.ModTime().After(newest.ModTime()) {
			newest = data
		}
		found = append(found, Found{r, p, newest.ModTime()})
	}
	return found, err
}
