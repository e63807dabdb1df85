package flextool

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/berth-storage/berth/internal/linux/durable"
	"github.com/berth-storage/berth/internal/linux/tree"
	"github.com/berth-storage/berth/internal/volume"
)

// This file checks the calls of a driver that declares the capability snapshot, by what they do to a file.

const probeName = ".berth-check"

// checkSnapshots takes a snapshot of the volume, which is down, and restores it in both ways.
func (c *checker) checkSnapshots(ctx context.Context, plan volume.Plan, use volume.Use) {
	undo := context.WithoutCancel(ctx)
	write := func(text string) bool {
		return c.withProbe(ctx, "writing "+text, c.volume, plan, use, func(file string) error {
			return durable.WriteFile(file, []byte(text), 0o600)
		})
	}
	const before, after = "before the snapshot", "after the snapshot"
	expectOld := func(file string) error {
		if text, err := os.ReadFile(file); err != nil {
			return err
		} else if string(text) != before {
			return fmt.Errorf("a file that held %q when the snapshot was taken holds %q", before, text)
		}
		return nil
	}
	if !write(before) {
		return
	}
	s := &volume.Snapshot{ID: volume.SnapshotIDFor(c.work), Of: c.volume.Spec}
	capture, err := c.driver.BeginSnapshot(ctx, c.volume, s, false)
	if err != nil {
		c.judge("snapshot", err, "")
		return
	}
	defer c.checkRepeatable(undo, "deletesnapshot", func() error { return c.driver.DeleteSnapshot(undo, s) })
	if !c.checkRepeatable(ctx, "snapshot", func() error { return capture.Take(ctx) }) || !write(after) {
		return
	}

	clone := &volume.Volume{Spec: c.volume.Spec, StagePath: c.volume.StagePath + "-copy", Journal: c}
	clone.ID, clone.Name, clone.Size = clone.ID+"-copy", clone.Name+"-copy", s.Capacity
	if c.checkRepeatable(ctx, "restore", func() error { return c.driver.ProvisionFrom(ctx, clone, s) }) {
		c.withProbe(ctx, "reading the copy", clone, plan, use, expectOld)
	}
	c.judge("deleting the copy", c.driver.Delete(undo, clone), "")
	if c.checkRepeatable(ctx, "rollback", func() error { return c.driver.CommitRollback(ctx, c.volume, s.ID) }) {
		c.withProbe(ctx, "reading after rollback", c.volume, plan, use, expectOld)
	}
}

// withProbe mounts a volume, calls f with the path of a file in it, and takes the volume down. It reports one finding,
// since the calls that it makes have been judged before.
func (c *checker) withProbe(
	ctx context.Context, check string, v *volume.Volume, plan volume.Plan, use volume.Use, f func(file string) error,
) bool {
	use.Target = c.targetOf(v, use)
	err := c.bringUp(ctx, v, plan, use)
	if err == nil {
		err = f(filepath.Join(use.Target, probeName))
	}
	err = errors.Join(err, c.takeDown(context.WithoutCancel(ctx), v, plan, use))
	c.calls = nil
	return c.judge(check, err, "it works")
}

func (c *checker) bringUp(ctx context.Context, v *volume.Volume, plan volume.Plan, use volume.Use) error {
	if plan.Attach {
		if err := c.driver.Attach(ctx, v, use); err != nil {
			return err
		}
		if err := c.driver.Stage(ctx, v, use); err != nil {
			return err
		}
	}
	return c.driver.Publish(ctx, v, use)
}

func (c *checker) takeDown(ctx context.Context, v *volume.Volume, plan volume.Plan, use volume.Use) error {
	if err := c.driver.Unpublish(ctx, v, use); err != nil {
		return err
	}
	if err := tree.Remove(ctx, use.Target); err != nil || !plan.Attach {
		return err
	}
	if err := c.driver.Unstage(ctx, v); err != nil {
		return err
	}
	return c.driver.Detach(ctx, v)
}
