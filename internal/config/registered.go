package config

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

// `berth pool create` registers pools in a file of its own, so that Berth never rewrites the configuration file, with
// the operator's comments in it.

const registryVersion = 1

// A Registration is a pool that `berth pool create` made. It has a path or a drive, or neither once its
// drive has been given up.
type Registration struct {
	Name     string    `json:"name"`
	Path     string    `json:"path,omitempty"`
	KeepFree *Headroom `json:"keepFree,omitempty"`
	Drive    Drive     `json:"drive,omitzero"`
}

// A Drive is the filesystem that Berth mounts for a pool.
type Drive struct {
	UUID string `json:"uuid"`
	// Device is where the drive was first found. It is only the first place to look.
	Device string `json:"device"`
	// Root is the root that registered the drive. A copy of that root leaves the drive alone.
	Root string `json:"root"`
}

type registry struct {
	Version int            `json:"version"`
	Pools   []Registration `json:"pools"`
}

// RegistryPath names the file that lists the registered pools.
func (c *Config) RegistryPath() string { return filepath.Join(c.Root, "pools", "registry.json") }

// PoolDir returns the directory in the root at which a pool is, unless it has a path of its own.
func (c *Config) PoolDir(name string) string { return filepath.Join(c.Root, "pools", name) }

// Registrations reads the registered pools.
func (c *Config) Registrations() ([]Registration, error) {
	data, err := os.ReadFile(c.RegistryPath())
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	var r registry
	if err := json.Unmarshal(data, &r); err != nil {
		return nil, fmt.Errorf("%s is damaged: %w; restore it, or remove it and run `berth pool create` for each pool "+
			"again, which keeps their volumes", c.RegistryPath(), err)
	}
	if r.Version != registryVersion {
		return nil, fmt.Errorf("%s is version %d, and this berth knows only %d; use the berth that wrote it",
			c.RegistryPath(), r.Version, registryVersion)
	}
	return r.Pools, nil
}

// EncodeRegistry returns the contents of the file at RegistryPath.
func EncodeRegistry(pools []Registration) []byte {
	data, _ := json.MarshalIndent(registry{registryVersion, pools}, "", "  ") // Plain data always encodes.
	return append(data, '\n')
}

// WithRegistrations returns a copy of a loaded Config whose registered pools are the given ones.
func (c *Config) WithRegistrations(pools []Registration) (*Config, error) {
	next := *c
	next.Pools = slices.Clone(c.listedPools)
	if err := next.addRegistered(pools); err != nil {
		return nil, err
	}
	return &next, next.checkPools()
}

// WithCurrentRegistry returns a copy of a loaded Config whose registered pools have been read again.
func (c *Config) WithCurrentRegistry() (*Config, error) {
	pools, err := c.Registrations()
	if err != nil {
		return nil, err
	}
	return c.WithRegistrations(pools)
}

// AsWritten returns the settings without the registered pools, which every process on the root reads for itself.
func (c *Config) AsWritten() File {
	file := c.File
	file.Pools = c.listedPools
	return file
}

// addRegistered adds pools to those of the file. An entry in the file that has no path only sets keepFree.
func (c *Config) addRegistered(pools []Registration) error {
	for _, r := range pools {
		p := Pool{r.Name, cmp.Or(r.Path, c.PoolDir(r.Name)), r.KeepFree, true, r.Drive}
		switch i := slices.IndexFunc(c.Pools, func(listed Pool) bool { return listed.Name == r.Name }); {
		case i < 0:
			c.Pools = append(c.Pools, p)
		case c.Pools[i].Path != "":
			return fmt.Errorf("pools[%d]: `berth pool create` made a pool %s already; take its path out of this file, "+
				"or use another name", i, r.Name)
		default:
			p.KeepFree = cmp.Or(c.Pools[i].KeepFree, p.KeepFree)
			c.Pools[i] = p
		}
	}
	return nil
}
