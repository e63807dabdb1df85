package node

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/berth-storage/berth/internal/linux/freeze"
	"github.com/berth-storage/berth/internal/volume"
)

// This file gets the contents of several volumes as of one instant.
//
// All filesystems are frozen together. A volume that cannot be paused, such as a raw device, is watched instead, and
// the snapshots fail if it is written to. One such volume may be written to if its own snapshot is atomic: the instant
// is then the one at which that is taken, since none of the others changes around it.

// A part is one volume of an instant.
type part struct {
	*volume.Capture
	member SnapshotMember
}

type instant []part

// take fixes the contents of all parts. It returns when that was, and how long writers had to wait.
func (parts instant) take(
	ctx context.Context, freezer freeze.Freezer, maxPause time.Duration,
) (when time.Time, pause time.Duration, err error) {
	watched, err := parts.toWatch()
	if err != nil {
		return when, 0, err
	}
	var dirs []string
	for _, p := range parts {
		if p.Freeze != "" {
			dirs = append(dirs, p.Freeze)
		}
	}
	pause, err = freezer.During(ctx, dirs, maxPause, func(ctx context.Context) error {
		when = time.Now()
		return watched.whileUnwritten(func() error { return parts.takeEach(ctx) })
	})
	switch {
	case errors.Is(err, freeze.ErrTooLong):
		err = parts.explainLongPause(maxPause)
	case errors.Is(err, freeze.ErrFrozen):
		err = volume.Errorf(volume.ErrInUse, "%w; a snapshot needs no `fsfreeze`, so thaw it and try again", err)
		if len(parts) == 1 {
			err = parts[0].member.about(err)
		}
	}
	return when, pause, err
}

// toWatch returns the parts that must turn out not to have been written to.
func (parts instant) toWatch() (instant, error) {
	watched := slices.DeleteFunc(slices.Clone(parts), func(p part) bool { return !p.Unpaused })
	mayBeWritten := slices.IndexFunc(watched, func(p part) bool { return p.Atomic && p.Watch == nil })
	if mayBeWritten < 0 {
		mayBeWritten = slices.IndexFunc(watched, func(p part) bool { return p.Atomic })
	}
	if mayBeWritten >= 0 {
		watched = slices.Delete(watched, mayBeWritten, mayBeWritten+1)
	}
	if i := slices.IndexFunc(watched, func(p part) bool { return p.Watch == nil }); i >= 0 {
		return nil, watched[i].member.about(volume.Errorf(volume.ErrInUse, "it is in use, and neither it nor another "+
			"of these volumes can be paused, so they have no instant in common; stop what writes to them, "+
			"or take their snapshots one by one"))
	}
	return watched, nil
}

// whileUnwritten calls f, and fails if any of the parts was written to meanwhile.
func (parts instant) whileUnwritten(f func() error) (err error) {
	written := make([]func() bool, len(parts))
	for i, p := range parts {
		if written[i], err = p.Watch(); err != nil {
			return p.member.about(err)
		}
	}
	if err := f(); err != nil {
		return err
	}
	for i, p := range parts {
		if !written[i]() {
			continue
		}
		advice := "stop what writes to it, or take the snapshots of raw volumes one by one"
		if p.Slow {
			advice = "stop what writes to it, or " + howToGetReflinks
		}
		return p.member.about(volume.Errorf(volume.ErrInUse, "it was written to while its snapshot was taken, "+
			"and a raw device cannot be paused; nothing was kept; %s", advice))
	}
	return nil
}

func (parts instant) takeEach(ctx context.Context) error {
	for _, p := range parts {
		if p.Take == nil {
			continue
		}
		if err := p.Take(ctx); err != nil {
			return p.member.about(err)
		}
	}
	return nil
}

const howToGetReflinks = "keep it in a pool on XFS or btrfs, whose reflinks need no copy; " +
	"`berth pool create NAME --device DEV` makes one"

// ErrPauseTooLong is the kind of error of a snapshot for which writers would have had to wait too long.
var ErrPauseTooLong = fmt.Errorf("the pause is too long: %w", volume.ErrRefused)

func (parts instant) explainLongPause(maxPause time.Duration) error {
	const what = "it was given up after writers had waited for %s, and nothing was kept; "
	if i := slices.IndexFunc(parts, func(p part) bool { return p.Slow }); i >= 0 {
		return parts[i].member.about(volume.Errorf(ErrPauseTooLong, what+"its pool has no reflinks, so all of its "+
			"data is copied while they wait; allow more with --max-pause (maxPause in a VolumeSnapshotClass), or %s",
			maxPause, howToGetReflinks))
	}
	return volume.Errorf(ErrPauseTooLong, what+"try again when less is being written, or allow more with --max-pause "+
		"(maxPause in a VolumeSnapshotClass)", maxPause)
}
