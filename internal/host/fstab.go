package host

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"strings"

	"github.com/joho/godotenv"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/rootdir"
	"github.com/berth-storage/berth/internal/volume"
)

// SettingsFile has the BERTH_ variables of the systemd units and of mount(8)'s helpers.
const SettingsFile = "/etc/default/berth"

// CheckNotInFstab refuses the deletion of a volume that /etc/fstab names, since the next boot would stop at that line.
func (h *Host) CheckNotInFstab(claim *corev1.PersistentVolumeClaim) error {
	fstab, err := os.ReadFile("/etc/fstab")
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for line := range strings.Lines(string(fstab)) {
		if fields := strings.Fields(line); namesClaim(fields, claim) && h.isSystemRoot() {
			return volume.Errorf(volume.ErrInUse, "volume %s is in /etc/fstab, for %s, and was not deleted; "+
				"take that line out first", QualifiedName(claim), fields[1])
		}
	}
	return err
}

// namesClaim reports whether the fields of a line in fstab are those of a claim's volume.
func namesClaim(fields []string, claim *corev1.PersistentVolumeClaim) bool {
	if len(fields) < 3 || fields[2] != "berth" || ClaimNameFor(fields[0]) != claim.Name {
		return false
	}
	namespace := metav1.NamespaceDefault
	for _, option := range volume.SplitMountOptions(fields[3:min(4, len(fields))]...) {
		if value, given := strings.CutPrefix(option, "namespace="); given {
			namespace = value
		}
	}
	return namespace == claim.Namespace
}

// isSystemRoot reports whether this is the root that the lines in fstab refer to.
func (h *Host) isSystemRoot() bool {
	settings, _ := godotenv.Read(SettingsFile) // Without settings that can be read, they refer to the default.
	return rootdir.Same(h.Config.Root, cmp.Or(settings["BERTH_ROOT"], config.DefaultRoot))
}
