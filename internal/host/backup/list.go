package backup

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/restic"
	"github.com/berth-storage/berth/internal/stream"
	"github.com/berth-storage/berth/internal/volume"
)

// This file finds backups in a repository.

// A Backup is one that Berth has made, on any machine.
type Backup struct {
	// ID is short, as restic shows it.
	ID        string    `json:"id"`
	Taken     time.Time `json:"taken"`
	Host      string    `json:"host"`
	Namespace string    `json:"namespace"`
	Volumes   []string  `json:"volumes"`
	// Schedule is the id of the schedule that took it, if one did.
	Schedule string `json:"schedule,omitempty"`

	fullID string
	// volumeIDs tell a volume from an earlier one of the same name.
	volumeIDs []string
}

// Has reports whether the backup has a volume.
func (b Backup) Has(namespace, name string) bool {
	return b.Namespace == namespace && slices.Contains(b.Volumes, name)
}

// List returns the backups in a repository, the oldest first.
func List(ctx context.Context, r restic.Repository) (backups []Backup, err error) {
	snapshots, err := r.Snapshots(ctx, berthTag)
	for _, s := range snapshots {
		b := Backup{ID: shortID(s.ID), Taken: s.Time, Host: s.Hostname, fullID: s.ID}
		for _, tag := range slices.Sorted(slices.Values(s.Tags)) {
			if qualified, isVolume := strings.CutPrefix(tag, volumeTag); isVolume {
				namespace, name, _ := strings.Cut(qualified, "/")
				b.Namespace, b.Volumes = namespace, append(b.Volumes, name)
			} else if id, isVolumeID := strings.CutPrefix(tag, volumeIDTag); isVolumeID {
				b.volumeIDs = append(b.volumeIDs, id)
			} else if id, isSchedule := strings.CutPrefix(tag, scheduleTag); isSchedule {
				b.Schedule = id
			}
		}
		if len(b.Volumes) > 0 {
			backups = append(backups, b)
		}
	}
	return backups, err
}

// ParseSources takes apart some VOLUME or VOLUME@ID, which must all mean one backup. The id is empty if none has one.
func ParseSources(sources []string) (names []string, id string, err error) {
	for _, source := range sources {
		name, its, hasID := strings.Cut(source, "@")
		switch {
		case name == "" || strings.ContainsAny(name, `/\*?[`) || hasID && its == "":
			return nil, "", volume.Errorf(volume.ErrInvalid, "%q is neither VOLUME nor VOLUME@ID; "+
				"`berth backup ls` lists the ids", source)
		case hasID && id != "" && its != id:
			return nil, "", volume.Errorf(volume.ErrInvalid, "volumes that are restored together come from one "+
				"backup; restore these one by one")
		case hasID:
			id = its
		}
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names, strings.TrimSuffix(id, "latest"), nil
}

// Find returns the backup with that id or, if the id is empty, the newest that has all of the volumes.
func Find(
	ctx context.Context, h *host.Host, r restic.Repository, namespace string, names []string, id string,
) (Backup, error) {
	all, err := List(ctx, r)
	if err != nil {
		return Backup{}, err
	}
	return choose(all, h.Config.NodeName, namespace, names, id)
}

// choose prefers this machine's own backups. It does not guess between those of several other machines, whose volumes
// may have nothing in common but their name.
func choose(all []Backup, thisHost, namespace string, names []string, id string) (none Backup, err error) {
	found := slices.DeleteFunc(slices.Clone(all), func(b Backup) bool {
		lacks := func(name string) bool { return !b.Has(namespace, name) }
		return slices.ContainsFunc(names, lacks) || !strings.HasPrefix(b.fullID, id)
	})
	what := strings.Join(names, " and ")
	switch {
	case len(found) == 0 && id != "":
		return none, volume.Errorf(volume.ErrNotFound, "there is no backup %s of %s; `berth backup ls` lists them",
			id, what)
	case len(found) == 0:
		return none, volume.Errorf(volume.ErrNotFound, "there is no backup of %s in namespace %s; "+
			"`berth backup ls -A` lists all", what, namespace)
	case len(found) > 1 && id != "":
		return none, volume.Errorf(volume.ErrInvalid, "the ids of several backups start with %s; give more of it", id)
	}
	isForeign := func(b Backup) bool { return b.Host != thisHost }
	if own := slices.DeleteFunc(slices.Clone(found), isForeign); len(own) > 0 {
		found = own
	}
	newest := found[len(found)-1]
	if i := slices.IndexFunc(found, func(b Backup) bool { return b.Host != newest.Host }); i >= 0 {
		return none, volume.Errorf(volume.ErrInvalid, "both %s and %s have backed up %s; choose a backup from "+
			"`berth backup ls`, as %s@ID", found[i].Host, newest.Host, what, names[0])
	}
	return newest, nil
}

// Settings returns those of the backup's volumes, by their names.
func (b Backup) Settings(ctx context.Context, r restic.Repository) (map[string]stream.Settings, error) {
	var text bytes.Buffer
	if err := r.Dump(ctx, b.fullID, settingsFile, &text); err != nil {
		return nil, err
	}
	var stored storedSettings
	err := json.Unmarshal(text.Bytes(), &stored)
	if stored.Version > settingsVersion {
		return nil, fmt.Errorf("backup %s is version %d, and this berth knows only up to %d; upgrade it, or restore "+
			"the files with restic", b.ID, stored.Version, settingsVersion)
	}
	for _, s := range stored.Volumes {
		if err == nil {
			err = s.Check()
		}
	}
	if err != nil {
		return nil, fmt.Errorf("the file %s in backup %s is damaged: %w", settingsFile, b.ID, err)
	}
	return stored.Volumes, nil
}
