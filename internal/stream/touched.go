package stream

import (
	"path"

	"github.com/berth-storage/berth/internal/linux/extent"
)

// Touched says where a copy has been written. All the rest was found to be the same, so only this is left to verify.
type Touched struct {
	// ranges are those of an image, and files has the paths of a tree's files.
	ranges extent.Set
	files  map[string]bool
	// everything is set once there was too much to remember.
	everything bool

	directory string
}

func (t *Touched) note(c *change) {
	const most, unit = 50_000, 256 << 10
	if t.everything = t.everything || len(t.ranges)+len(t.files) > most; t.everything {
		t.ranges, t.files = nil, nil
		return
	}
	switch last := len(t.ranges) - 1; {
	case c.kind == enterDirectory:
		t.directory = path.Join(t.directory, c.name)
	case c.kind == leaveDirectory:
		t.directory = path.Dir(t.directory)
	case c.kind == openFile:
		t.files[path.Join(t.directory, c.name)] = true
	case len(t.files) > 0 || c.kind != writeData && c.kind != writeZeros:
	case last >= 0 && c.offset <= t.ranges[last].End()+unit:
		t.ranges[last].Length = c.offset + c.length - t.ranges[last].Offset
	default:
		t.ranges = append(t.ranges, extent.Range{Offset: c.offset, Length: c.length})
	}
}

// limits reports whether there is anything that need not be read. Nil leaves nothing out.
func (t *Touched) limits() bool { return t != nil && !t.everything }
