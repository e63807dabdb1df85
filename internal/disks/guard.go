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

// Nothing at or below the first is wiped. The second may have volumes below them.
var (
	systemTrees = strings.Fields(
		`/bin /boot /dev /etc /lib /lib32 /lib64 /proc /sbin /sys /usr/bin /usr/include /usr/lib /usr/lib64
		/usr/libexec /usr/sbin /usr/share /usr/local/bin /usr/local/sbin /usr/local/lib /root/.ssh /run/systemd
		/var/lib/dpkg /var/lib/rpm /var/lib/systemd /var/lib/kubelet /var/lib/docker /var/lib/containerd /var/lib/containers /var/lib/etcd`,
	)
	systemDirs = strings.Fields(`/ /home /media /mnt /opt /root /run /srv /tmp /usr /usr/local /usr/src
		/var /var/backups /var/cache /var/lib /var/local /var/log /var/mail /var/opt /var/spool /var/tmp /dev/shm`)
)

// placeOf finds a path that need not exist yet.
func placeOf(mounts mount.Table, path string) mount.Place {
	if resolved, err := config.Resolve(path); err == nil {
		path = resolved
	}
	return mounts.Place(path)
}

// homes lists people's home directories. Those of a directory service's users are
// known by what is in them.
func homes() (dirs []string) {
	for _, name := range []string{".profile", ".bash_profile", ".bashrc", ".zshrc", ".ssh"} {
		files, _ := filepath.Glob("/home/*/" + name) // the pattern is valid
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

// protected refuses a directory that the system or Berth needs.
func (k Keeper) protected(path string) error {
	mounts, err := mount.ReadTable()
	if err != nil {
		return err
	}
	place := func(path string) mount.Place { return placeOf(mounts, path) }
	p := place(path)
	inShm := strings.HasPrefix(p.Path+"/", "/dev/shm/")
	if slices.ContainsFunc(systemTrees, func(dir string) bool { return p.Within(place(dir)) && !inShm }) ||
		slices.ContainsFunc(slices.Concat(systemDirs, homes()), func(dir string) bool { return p.Same(place(dir)) }) {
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

// Guard refuses to wipe a local directory or device that the system, Berth or
// one of the other volumes needs. Those are given as paths, by name.
func (k Keeper) Guard(path string, others map[string]string) error {
	info, err := os.Stat(path)
	if err != nil {
		return err
	}
	if info.IsDir() {
		if err := k.protected(path); err != nil {
			return err
		}
	}
	mounts, err := mount.ReadTable()
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(others)) {
		if err := mount.Answers(others[name]); err != nil {
			return fmt.Errorf("%s is not wiped while it might overlap %s: %w", path, name, err)
		} else if overlap(mounts, path, others[name]) {
			return volume.Errorf(volume.ErrRefused, "%s overlaps %s of %s, and is not wiped", path, others[name], name)
		}
	}
	return nil
}

// Unmounted fails if a mount elsewhere shows the directory or device node at
// path, or something in it, as kubelet's do while a pod has a local volume.
func Unmounted(path string) error {
	points, err := mount.Elsewhere(path)
	if len(points) > 0 {
		return volume.Errorf(
			volume.ErrInUse,
			"%s is mounted at %s, and is not wiped until that is unmounted",
			path,
			points[0],
		)
	}
	return err
}

func overlap(mounts mount.Table, a, b string) bool {
	return block.PathsOverlap(mounts, placeOf(mounts, a).Path, placeOf(mounts, b).Path)
}
