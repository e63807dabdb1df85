package boot

import (
	"path/filepath"
	"slices"

	"github.com/coreos/go-systemd/v22/util"
)

// UnitsMissing reports whether this machine boots with systemd, and starts none of Berth's units.
func UnitsMissing() bool {
	hasUnit := func(dir string) bool {
		links, _ := filepath.Glob(dir + "/systemd/system/*.wants/berth*.service") // The pattern is valid.
		return len(links) > 0
	}
	return util.IsRunningSystemd() && !slices.ContainsFunc([]string{"/etc", "/usr/lib", "/usr/local/lib"}, hasUnit)
}
