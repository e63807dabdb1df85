package mount

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
)

// Holders says where a block device is still mounted, in any mount namespace.
// It is slow, and meant for explaining a failure.
func Holders(device string) string {
	var found []string
	seen := map[string]bool{}
	for _, proc := range processes() {
		namespace, err := os.Readlink(proc + "/ns/mnt")
		if err != nil || seen[namespace] {
			continue
		}
		seen[namespace] = true
		table, err := os.Open(proc + "/mountinfo")
		if err != nil {
			continue
		}
		mounts, _ := mountinfo.GetMountsFromReader(table, func(m *mountinfo.Info) (skip, stop bool) {
			return m.Source != device, m.Source == device
		})
		_ = table.Close()
		if len(mounts) > 0 {
			found = append(found, fmt.Sprintf("%s has it mounted at %s", describe(proc), mounts[0].Mountpoint))
		}
	}
	if len(found) == 0 {
		return openers(device)
	}
	return firstFew(found)
}

// openers names the processes that have a file at or below path open.
func openers(path string) string {
	var found []string
	for _, proc := range processes() {
		links, _ := filepath.Glob(proc + "/fd/*")
		if slices.ContainsFunc(append(links, proc+"/cwd", proc+"/exe"), func(link string) bool {
			target, _ := os.Readlink(link)
			return target == path || strings.HasPrefix(target, path+"/")
		}) {
			found = append(found, describe(proc)+" has it open")
		}
	}
	if len(found) == 0 {
		return "something still uses it"
	}
	return firstFew(found)
}

func processes() []string {
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	return dirs
}

func describe(proc string) string {
	name, _ := os.ReadFile(proc + "/comm")
	return fmt.Sprintf("process %s (%s)", filepath.Base(proc), strings.TrimSpace(string(name)))
}

func firstFew(items []string) string { return strings.Join(items[:min(len(items), 3)], ", ") }
