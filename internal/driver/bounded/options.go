package bounded

import (
	"cmp"
	"strings"
	"time"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/volume"
)

const defaultSize = 2048 * mib

type options struct {
	fsType filesystem.Type
	size   int64
	pool   string
	thin   bool
	linger time.Duration
	mirror bool
}

// UnderQuota reports whether a bounded volume is for the Quota driver.
func UnderQuota(spec volume.Spec) bool { return spec.Options["layout"] == "quota" }

func parse(spec volume.Spec) (options, error) {
	o := options{
		fsType: filesystem.Type(cmp.Or(strings.ToLower(spec.FSType), "ext4")),
		size:   cmp.Or(spec.Size, defaultSize),
		pool:   cmp.Or(spec.Options["pool"], config.DefaultPool),
	}
	err := volume.CheckOptions(spec.Options, "size", "cleanupDelay", "logCollectCopy", "thin", "pool", "layout")
	if err != nil && spec.Dynamic { // a class has other choices
		return o, cmp.Or(
			volume.CheckOptions(
				spec.Options,
				volume.ParamDriver,
				volume.ParamFSType,
				"pool",
				"thin",
				"layout",
				volume.ParamWipe,
				"size",
			),
			err,
		)
	} else if err != nil {
		return o, err
	}
	if layout := cmp.Or(spec.Options["layout"], "image"); layout != "image" && !UnderQuota(spec) {
		return o, volume.BadOption(
			"layout",
			"%q is not a layout; %s",
			layout,
			volume.Suggest(layout, []string{"image", "quota"}),
		)
	}
	if spec.Block {
		o.fsType = raw
	} else if o.fsType != filesystem.Ext4 && o.fsType != filesystem.XFS && o.fsType != filesystem.Btrfs {
		return o, volume.Errorf(
			volume.ErrInvalid,
			"fsType %q is not supported; %s",
			spec.FSType,
			volume.Suggest(spec.FSType, []string{"ext4", "xfs", "btrfs"}),
		)
	}
	if text, ok := spec.Options["size"]; ok {
		if spec.Dynamic {
			return o, volume.BadOption("size", "a claim's volume has the size that the claim asks for")
		}
		if o.size, err = volume.ParseSizeOption(text); err != nil {
			return o, volume.BadOption("size", "%w", err)
		}
	}
	if o.size > volume.MaxSize {
		return o, volume.Errorf(
			volume.ErrInvalid,
			"the size is more than the largest, %s",
			volume.FormatSize(volume.MaxSize),
		)
	}
	if text, ok := spec.Options["cleanupDelay"]; ok {
		if o.linger, err = volume.ParseDuration(text); err != nil {
			return o, volume.BadOption("cleanupDelay", "%w", err)
		}
	}
	if o.thin, err = volume.BoolOption(spec.Options, "thin", spec.Driver == volume.BoundedAlias); err != nil {
		return o, err
	}
	if o.mirror, err = volume.BoolOption(spec.Options, "logCollectCopy", false); err != nil {
		return o, err
	}
	if spec.Pod == nil && (o.mirror || o.linger > 0) {
		return o, volume.Errorf(
			volume.ErrInvalid,
			"options cleanupDelay and logCollectCopy are for a pod's own volume, not a persistent one",
		)
	}
	return o, nil
}
