package device

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"

	"github.com/berth-storage/berth/internal/linux/block"
	"github.com/berth-storage/berth/internal/linux/durable"
	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/volume"
)

// A Formatter mounts devices that Berth did not make, and is the only place
// where such a device is ever formatted.
type Formatter struct{ grants string }

// NewFormatter returns the Formatter of a root.
func NewFormatter(root string) Formatter { return Formatter{filepath.Join(root, "format-once")} }

// Mount mounts the volume's device at dir, formatting it first if that is safe.
func (f Formatter) Mount(ctx context.Context, v *volume.Volume, dir string, use volume.Use) error {
	if mounted, err := mount.Is(dir); err != nil || mounted {
		return err
	}
	found, err := block.Probe(ctx, v.Device)
	if err != nil {
		return err
	}
	has, want := filesystem.Type(found.Type), filesystem.Type(v.FSType)
	if use.AmongWriters && has != "gfs2" && has != "ocfs2" {
		return volume.Errorf(
			volume.ErrInvalid,
			"two nodes that mount one device destroy its filesystem, unless that is GFS2 or OCFS2; use ReadWriteOnce",
		)
	}
	if !found.Filesystem || want != "" && want != has && (!want.Ext() || !has.Ext()) {
		has = cmp.Or(want, filesystem.Ext4)
		if err := f.format(ctx, v, has, found); err != nil {
			return err
		}
	}
	tree, err := Open(v, has, use)
	if err != nil {
		return ExplainMountFailure(ctx, err, has, v.Device, v.Device)
	}
	if v.Content == volume.ContentNew && !v.ReadOnly && !v.StagedReadOnly {
		err = filesystem.OpenUp(tree.Path())
	}
	if err == nil {
		v.Content = volume.ContentUsed
		err = v.Journal.Save(v.Facts)
	}
	if err != nil {
		tree.Close()
		return err
	}
	return Place(ctx, tree, dir)
}

func (f Formatter) format(ctx context.Context, v *volume.Volume, fsType filesystem.Type, found block.Signature) error {
	edges, err := block.Edges(v.Device)
	if err != nil {
		return err
	}
	if v.Convention == volume.Legacy {
		return fmt.Errorf(
			"%s has no %s filesystem, and a legacy driver's device is never formatted for it",
			v.Device,
			fsType,
		)
	}
	if v.ReadOnly || v.StagedReadOnly {
		return fmt.Errorf("%s has no %s filesystem, and a read-only volume is never formatted", v.Device, fsType)
	}
	if err := block.ProveFree(v.Device); err != nil {
		return err
	}
	if doubt := doubtAbout(v, fsType, found, edges); doubt != "" {
		// The token fits this volume with these contents, and nothing else.
		token := volume.Digest(tokenLength, v.Driver, v.Name, v.DriveID, fmt.Sprint(v.Options), string(edges))
		if os.Remove(filepath.Join(f.grants, token)) != nil {
			return fmt.Errorf(
				"%s %s. It was not formatted, and nothing was changed. To erase it, run `berth volume format-once %s` and try again",
				v.Device,
				doubt,
				token,
			)
		}
		if err := durable.Sync(f.grants); err != nil {
			return err
		}
	}
	v.Content = volume.ContentNew
	if err := v.Journal.Save(v.Facts); err != nil {
		return err
	}
	v.Journal.Note("Formatting", fmt.Sprintf("making a new %s filesystem on %s", fsType, v.Device))
	return filesystem.Format(ctx, fsType, v.Device)
}

// doubtAbout says why a device may hold data, or returns "" if it cannot.
func doubtAbout(v *volume.Volume, fsType filesystem.Type, found block.Signature, edges []byte) string {
	switch {
	case found.Type != "":
		return fmt.Sprintf("holds %s, not %s", found.Type, fsType)
	case v.Content == volume.ContentNew:
		return ""
	case v.Content == volume.ContentUsed:
		return "has been used before, but shows no filesystem now; " + filesystem.RepairHint(fsType, v.Device)
	case !block.Zero(edges):
		return "shows no filesystem, but is not blank; " + filesystem.RepairHint(fsType, v.Device)
	}
	return ""
}

const tokenLength = 12

var tokenPattern = regexp.MustCompile(`^[0-9a-f]{` + strconv.Itoa(tokenLength) + `}$`)

// Grant allows the one formatting whose refusal named the token.
func (f Formatter) Grant(token string) error {
	if !tokenPattern.MatchString(token) {
		return volume.Errorf(
			volume.ErrInvalid,
			"%q is not a token; copy it from the message that refused to format the device",
			token,
		)
	}
	if err := os.MkdirAll(f.grants, 0o700); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(f.grants, token), nil, 0o600)
}
