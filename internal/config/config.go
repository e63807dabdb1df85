// Package config holds the settings of one node. They come from its flags, and from an optional file that lists its
// pools, its discovery directories and its wipe commands.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"

	"github.com/berth-storage/berth/internal/volume"
)

// The defaults of the flags.
const (
	DefaultRoot          = "/var/lib/berth"
	DefaultPluginDir     = "/usr/libexec/kubernetes/kubelet-plugins/volume/exec"
	DefaultCollectDir    = "/var/log-collection"
	DefaultDriverTimeout = 2 * time.Minute

	// DefaultPool is the pool of volumes that name none.
	DefaultPool = "default"
)

// maxFileSize is the same limit that a manifest has.
const maxFileSize = 8 << 20

// These are the bounds that cryptsetup sets on File.KeyMemory.
const leastKeyMemory, mostKeyMemory = Size(32 << 10), Size(4 * volume.GiB)

// Config is all of a node's settings.
type Config struct {
	Root          string
	PluginDir     string
	CollectDir    string
	NodeName      string
	NodeLabels    map[string]string
	DriverTimeout time.Duration
	Path          string // Path names the configuration file. If it is empty, the file is config.yaml in Root.
	// CgroupDir, if set, is where the machine's cgroups are, for a process that has others in the usual place.
	CgroupDir string
	File

	listedPools []Pool // These are the pools as the file lists them, without the registered ones and the default.
}

// File is the content of the configuration file.
type File struct {
	Pools        []Pool                         `json:"pools,omitempty"`
	Discovery    []Discovery                    `json:"discovery,omitempty"`
	WipeCommands map[volume.WipeMethod][]string `json:"wipeCommands,omitempty"`
	Inline       Inline                         `json:"inline,omitzero"`
	// KeyMemory, if set, is how much memory it is to take to derive an encrypted volume's key from a new passphrase.
	KeyMemory Size `json:"keyMemory,omitempty"`
}

// Inline limits inline volumes on a cluster, which pod authors define in the pod itself, without a claim.
type Inline struct {
	// Drivers lists the drivers that inline volumes may use. It is nil if the operator has not set it.
	Drivers []string `json:"drivers"`
	// Pools lists the pools that they may be in. If it is nil, they may be in any.
	Pools []string `json:"pools"`
	// MaxSize limits each volume.
	MaxSize Size `json:"maxSize,omitempty"`
	// MaxTotal, if set, limits the sum of the sizes of the node's inline volumes, lingering ones included.
	MaxTotal *Size `json:"maxTotal,omitempty"`
	// MaxCleanupDelay, if set, limits how long a volume may outlive its pod.
	MaxCleanupDelay *Duration `json:"maxCleanupDelay,omitempty"`
}

// DefaultInlineSize is Inline.MaxSize where that is not set.
const DefaultInlineSize = Size(16 * volume.GiB)

// A Pool is a directory that holds bounded volumes.
type Pool struct {
	Name string `json:"name"`
	Path string `json:"path,omitempty"`
	// KeepFree is nil if the operator has not set it.
	KeepFree *Headroom `json:"keepFree,omitempty"`

	// Registered is set if `berth pool create` made the pool. Only such a pool may have a Drive.
	Registered bool  `json:"-"`
	Drive      Drive `json:"-"`
}

// A Discovery is a directory whose entries are offered as local volumes.
type Discovery struct {
	Path  string `json:"path"`
	Class string `json:"class"`
	// Directories offers plain directories too, besides devices and mount points.
	Directories bool `json:"directories,omitempty"`
	// VolumeMode applies only to devices.
	VolumeMode    corev1.PersistentVolumeMode          `json:"volumeMode,omitempty"`
	FSType        string                               `json:"fsType,omitempty"`
	Wipe          volume.WipeMethod                    `json:"wipe,omitempty"`
	ReclaimPolicy corev1.PersistentVolumeReclaimPolicy `json:"reclaimPolicy,omitempty"`
}

// Load completes a Config whose flags are set, and reads its file.
func (c *Config) Load() error {
	for _, path := range []*string{&c.Root, &c.PluginDir, &c.CollectDir} {
		if *path == "" {
			return errors.New("--root, --plugin-dir and --collect-dir cannot be empty")
		}
		resolved, err := Resolve(*path)
		if err != nil {
			return err
		}
		*path = resolved
	}
	if c.DriverTimeout <= 0 {
		return errors.New("--driver-timeout must be more than 0")
	}
	if c.NodeName == "" {
		name, err := os.Hostname()
		if err != nil {
			return err
		}
		c.NodeName = strings.ToLower(name)
	}
	return c.readFile()
}

// Reread returns a copy of a loaded Config with the file's current contents. The original does not change, so work that
// is using it can continue.
func (c *Config) Reread() (*Config, error) {
	if c.FromStream() {
		return nil, fmt.Errorf("%s is not a regular file, so it cannot be read again", c.FilePath())
	}
	next := *c
	if err := next.readFile(); err != nil {
		return nil, err
	}
	return &next, nil
}

// FromStream reports whether the file is not a regular one, such as a pipe, which can be read only once.
func (c *Config) FromStream() bool {
	info, err := os.Stat(c.FilePath())
	return err == nil && !info.Mode().IsRegular()
}

func (c *Config) readFile() error {
	data, err := readLimited(c.FilePath())
	defaultFileMissing := c.Path == "" && errors.Is(err, fs.ErrNotExist)
	if err != nil && !defaultFileMissing {
		return err
	}
	c.File = File{}
	if err := yaml.UnmarshalStrict(data, &c.File); err != nil {
		return fmt.Errorf("%s: %w", c.FilePath(), explainDecodeError(data, err))
	}
	if c.KeyMemory != 0 && (c.KeyMemory < leastKeyMemory || c.KeyMemory > mostKeyMemory) {
		return fmt.Errorf("%s: keyMemory must be between 32Ki and 4Gi", c.FilePath())
	}
	c.listedPools = slices.Clone(c.Pools)
	registered, err := c.Registrations()
	if err != nil {
		return err
	}
	if err := c.addRegistered(registered); err != nil {
		return fmt.Errorf("%s: %w", c.FilePath(), err)
	}
	if err := c.checkPools(); err != nil {
		return fmt.Errorf("%s: %w", c.FilePath(), err)
	}
	if err := c.checkInlinePools(); err != nil {
		return fmt.Errorf("%s: %w", c.FilePath(), err)
	}
	if err := c.checkDiscovery(); err != nil {
		return fmt.Errorf("%s: %w", c.FilePath(), err)
	}
	return nil
}

// readLimited reads a file of up to maxFileSize bytes. It counts what it reads, since a pipe or a device has no size.
func readLimited(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileSize+1))
	if err == nil && len(data) > maxFileSize {
		return nil, fmt.Errorf("%s is larger than the limit of %d MiB for a configuration file", path, maxFileSize>>20)
	}
	return data, err
}

// FilePath returns where the configuration file is, or would be.
func (c *Config) FilePath() string { return cmp.Or(c.Path, filepath.Join(c.Root, "config.yaml")) }

// Resolve makes a path absolute and free of symlinks, as far as it exists.
func Resolve(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	resolved, err := filepath.EvalSymlinks(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) {
		resolved, err = Resolve(filepath.Dir(path))
		resolved = filepath.Join(resolved, filepath.Base(path))
	}
	return resolved, err
}

// Target resolves the symlinks that lead to a mount point. It does not touch the mount point itself, which may hang.
func Target(path string) (string, error) {
	if !filepath.IsAbs(path) {
		return "", volume.Errorf(volume.ErrInvalid, "%q is not an absolute path", path)
	}
	parent, err := Resolve(filepath.Dir(filepath.Clean(path)))
	return filepath.Join(parent, filepath.Base(path)), err
}

// checkPools validates the pools, and adds the default pool if it is not listed.
func (c *Config) checkPools() error {
	if !slices.ContainsFunc(c.Pools, func(p Pool) bool { return p.Name == DefaultPool }) {
		c.Pools = append(c.Pools, Pool{Name: DefaultPool})
	}
	for i := range c.Pools {
		p := &c.Pools[i]
		if p.Name == DefaultPool && p.Path == "" {
			p.Path = c.PoolDir(DefaultPool)
		}
		p.Path = filepath.Clean(p.Path)
		switch {
		case len(validation.IsDNS1123Label(p.Name)) > 0:
			return fmt.Errorf("pools[%d].name: %q must be lower-case letters, digits and dashes", i, p.Name)
		case !filepath.IsAbs(p.Path):
			return fmt.Errorf("pools[%d].path: must be an absolute path", i)
		case slices.ContainsFunc(c.Pools[:i], func(q Pool) bool { return q.Name == p.Name || q.Path == p.Path }):
			return fmt.Errorf("pools[%d]: another pool has that name or path", i)
		}
	}
	return nil
}

// checkInlinePools refuses the name of a pool that does not exist, which would shut inline volumes out in silence.
func (c *Config) checkInlinePools() error {
	var names []string
	for _, p := range c.Pools {
		names = append(names, p.Name)
	}
	for _, name := range c.Inline.Pools {
		if !slices.Contains(names, name) {
			return fmt.Errorf("inline.pools: there is no pool %q; %s", name, volume.Suggest(name, names))
		}
	}
	return nil
}

// checkDiscovery validates the wipe commands and the discovery directories, and fills in their defaults.
func (c *Config) checkDiscovery() error {
	for name, command := range c.WipeCommands {
		if name.BuiltIn() || len(command) == 0 {
			return fmt.Errorf("wipeCommands.%s: needs a name of its own, and a command as a list", name)
		}
	}
	for i := range c.Discovery {
		d := &c.Discovery[i]
		d.Path = filepath.Clean(d.Path)
		d.VolumeMode = cmp.Or(d.VolumeMode, corev1.PersistentVolumeFilesystem)
		d.ReclaimPolicy = cmp.Or(d.ReclaimPolicy, corev1.PersistentVolumeReclaimDelete)
		switch {
		case !filepath.IsAbs(d.Path):
			return fmt.Errorf("discovery[%d].path: must be an absolute path", i)
		case slices.ContainsFunc(c.Discovery[:i], func(e Discovery) bool { return e.Path == d.Path }):
			return fmt.Errorf("discovery[%d].path: %s is listed twice", i, d.Path)
		case len(validation.IsDNS1123Subdomain(d.Class)) > 0:
			return fmt.Errorf("discovery[%d].class: %q is not a class name", i, d.Class)
		case d.VolumeMode != corev1.PersistentVolumeFilesystem && d.VolumeMode != corev1.PersistentVolumeBlock:
			return fmt.Errorf("discovery[%d].volumeMode: must be Filesystem or Block", i)
		case d.ReclaimPolicy != corev1.PersistentVolumeReclaimDelete &&
			d.ReclaimPolicy != corev1.PersistentVolumeReclaimRetain:
			return fmt.Errorf("discovery[%d].reclaimPolicy: must be Delete or Retain", i)
		}
		if err := c.CheckWipe(d.Wipe); err != nil {
			return fmt.Errorf("discovery[%d].wipe: %w", i, err)
		}
	}
	return nil
}

// CheckWipe refuses a method that is neither built in nor a configured command.
func (f *File) CheckWipe(method volume.WipeMethod) error {
	if method.BuiltIn() || f.WipeCommands[method] != nil {
		return nil
	}
	var names []string
	for _, known := range slices.Concat(volume.WipeMethods, slices.Sorted(maps.Keys(f.WipeCommands))) {
		names = append(names, string(known))
	}
	return volume.Errorf(volume.ErrInvalid, "unknown wipe method %q; %s", method, volume.Suggest(string(method), names))
}

// Labels returns the node's labels. Those are hostname, os and arch, under both kubernetes.io and beta.kubernetes.io,
// and the operator's own, which take precedence.
func (c *Config) Labels() map[string]string {
	labels := map[string]string{}
	for name, value := range map[string]string{"hostname": c.NodeName, "os": runtime.GOOS, "arch": runtime.GOARCH} {
		labels["kubernetes.io/"+name], labels["beta.kubernetes.io/"+name] = value, value
	}
	maps.Copy(labels, c.NodeLabels)
	return labels
}
