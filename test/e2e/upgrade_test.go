//go:build e2e

package e2e_test

import (
	"os"
	"testing"

	"github.com/berth-storage/berth/internal/linux/filesystem"
)

// TestUpgrade upgrades a running installation of the release to today's chart and image.
// $RELEASE is the directory that test/upgrade/build-release.sh made.
func TestUpgrade(t *testing.T) {
	release := os.Getenv("RELEASE")
	if release == "" {
		t.Skip("needs the release; `make test-upgrade` builds it and runs this test")
	}
	l := startLab(t, 2, "", onItsOwnDisk(filesystem.Ext4))
	l.env = append(l.env, "RELEASE="+release)
	l.sh(t, "lab load $RELEASE/image.tar; example-drivers; CHART=$RELEASE/chart chart --set image.tag=release")
	l.runScripts(t, "upgrade", false)
}
