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
	lines, err := FstabLines()
	for _, line := range lines {
		if ClaimNameFor(line.Name) == claim.Name && line.Namespace == claim.Namespace && h.isSystemRoot() {
			return volume.Errorf(volume.ErrInUse, "volume %s is in /etc/fstab, for %s, and was not deleted; "+
				"take that line out first", QualifiedName(claim), line.Path)
		}
	}
	return err
}

// An FstabLine is a line of /etc/fstab that mounts a named volume.
type FstabLine struct{ Namespace, Name, Path string }

// FstabLines returns the lines of /etc/fstab that have the type berth.
func FstabLines() (lines []FstabLine, err error) {
	fstab, err := os.ReadFile("/etc/fstab")
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\134`, `\`)
	for text := range strings.Lines(string(fstab)) {
		fields := strings.Fields(text)
		if len(fields) < 3 || fields[2] != "berth" || strings.HasPrefix(fields[0], "#") {
			continue
		}
		line := FstabLine{Namespace: metav1.NamespaceDefault, Name: fields[0], Path: unescape.Replace(fields[1])}
		for _, option := range volume.SplitMountOptions(fields[3:min(4, len(fields))]...) {
			if value, given := strings.CutPrefix(option, "namespace="); given {
				line.Namespace = value
			}
		}
		lines = append(lines, line)
	}
	return lines, err
}

// isSystemRoot reports whether this is the root that the lines in fstab refer to.
func (h *Host) isSystemRoot() bool {
	settings, _ := godotenv.Read(SettingsFile) // Without settings that can be read, they refer to the default.
	return rootdir.Same(h.Config.Root, cmp.Or(settings["BERTH_ROOT"], config.DefaultRoot))
}
