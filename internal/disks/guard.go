package disks

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/linux/block"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/volume"
)

var (
	// systemTrees are never wiped, and neither is anything below them.
	systemTrees = strings.Fields(`/bin /boot /dev /etc /lib /lib32 /lib64 /proc /sbin /sys
		/usr/bin /usr/include /usr/lib /usr/lib64 /usr/libexec /usr/sbin /usr/share
		/usr/local/bin /usr/local/sbin /usr/local/lib /root/.ssh /run/systemd
		/var/lib/dpkg /var/lib/rpm /var/lib/systemd
		/var/lib/kubelet /var/lib/docker /var/lib/containerd /var/lib/containers /var/lib/etcd`)
	// systemDirs are never wiped themselves, but may have volumes below them.
	systemDirs = strings.Fields(`/ /home /media /mnt /opt /root /run /srv /tmp /usr /usr/local /usr/src
		/var /var/backups /var/cache /var/lib /var/local /var/log /var/mail /var/opt /var/spool /var/tmp /dev/shm`)
)

// placeOf returns where in the mounted filesystems a path leads. The path need not exist yet.
func placeOf(mounts mount.Table, path string) mount.Place {
	if resolved, err := config.Resolve(path); err == nil {
		path = resolved
	}
	return mounts.Place(path)
}

// homeDirs lists people's home directories. Users from a directory service are not in /etc/passwd, so a directory in
// /home also counts if it holds a shell's startup file or .ssh.
func homeDirs() (dirs []string) {
	for _, name := range []string{".profile", ".bash_profile", ".bashrc", ".zshrc", ".ssh"} {
		files, _ := filepath.Glob("/home/*/" + name) // The pattern is valid.
		for _, file := range files {
			dirs = append(dirs, filepath.Dir(file))
		}
	}
	passwd, _ := os.ReadFile("/etc/passwd")
	for line := range strings.Lines(string(passwd)) {
		if fields := strings.Split(line, ":"); len(fields) > 5 && strings.Contains(fields[5], "/home/") {
			dirs = append(dirs, fields[5])
		}
	}
	return dirs
}

// checkProtected fails for a directory that the system or Berth needs.
func (k Keeper) checkProtected(path string) error {
	mounts, err := mount.ReadTable()
	if err != nil {
		return err
	}
	place := func(path string) mount.Place { return placeOf(mounts, path) }
	p := place(path)
	inShm := strings.HasPrefix(p.Path+"/", "/dev/shm/") // Unlike the rest of /dev, this holds users' files.
	inSystemTree := !inShm && slices.ContainsFunc(systemTrees, func(dir string) bool { return p.Within(place(dir)) })
	isAt := func(dir string) bool { return p.Same(place(dir)) }
	if inSystemTree || slices.ContainsFunc(systemDirs, isAt) || slices.ContainsFunc(homeDirs(), isAt) {
		return volume.Errorf(volume.ErrRefused, "%s is a system directory, and is never wiped", path)
	}
	own := []string{k.Config.Root, k.Config.PluginDir, k.Config.CollectDir, k.Config.FilePath()}
	for _, pool := range k.Config.Pools {
		own = append(own, pool.Path)
	}
	for _, dir := range own {
		if q := place(dir); p.Within(q) || q.Within(p) {
			return volume.Errorf(volume.ErrRefused, "%s overlaps Berth's own %s, and is never wiped", path, dir)
		}
	}
	return nil
}

// CheckWipeable fails if a local directory or device must not be wiped, because the system, Berth or another volume
// needs it. The map others has the path of each other local volume, by name.
func (k Keeper) CheckWipeable(path string, others map[string]string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if info.IsDir() {
		if err := k.checkProtected(path); err != nil {
			return err
		}
	}
	mounts, err := mount.ReadTable()
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(others)) {
		if err := mount.CheckResponsive(others[name]); err != nil {
			return fmt.Errorf("%s is not wiped while it might overlap %s: %w", path, name, err)
		} else if overlap(mounts, path, others[name]) {
			return volume.Errorf(volume.ErrRefused, "%s overlaps %s of %s, and is not wiped", path, others[name], name)
		}
	}
	return nil
}

// CheckUnmounted fails if a mount elsewhere shows the directory or device node at
// path, or something in it, as kubelet's do while a pod has a local volume.
func CheckUnmounted(path string) error {
	points, err := mount.Elsewhere(path)
	if len(points) > 0 {
		const format = "%s is mounted at %s, and is not wiped until that is unmounted"
		return volume.Errorf(volume.ErrInUse, format, path, points[0])
	}
	return err
}

func overlap(mounts mount.Table, a, b string) bool {
	return block.PathsOverlap(mounts, placeOf(mounts, a).Path, placeOf(mounts, b).Path)
}
