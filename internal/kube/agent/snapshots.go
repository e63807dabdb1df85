package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/store"
)

// This file carries out the tasks that are about snapshots.

func (a *agent) workOnSnapshots(
	ctx context.Context, task berthv1.Task, asked *berthv1.Snapshots,
) (found []berthv1.FoundSnapshot, err error) {
	if asked == nil {
		return nil, errors.New("it names no snapshot")
	}
	defer a.m.Store.NotifyChanged() // What a failed try has left is then cleaned up.
	if task == berthv1.DeleteSnapshot {
		return nil, a.deleteSnapshots(ctx, asked)
	}
	if task == berthv1.Snapshot {
		if err := a.takeSnapshots(ctx, asked); err != nil {
			return nil, err
		}
	}
	for _, member := range asked.Members {
		s, err := a.m.FindSnapshot(ctx, member.ID)
		if err != nil {
			return nil, err
		} else if isOfOtherGroup(s, asked) {
			return nil, fmt.Errorf("snapshot %s was not taken as part of the group %s", s.ID, asked.Group)
		}
		found = append(found, describeSnapshot(s))
	}
	return found, nil
}

// isOfOtherGroup reports whether a task is about a group, and has a snapshot that is not one of its members.
func isOfOtherGroup(s *store.Snapshot, asked *berthv1.Snapshots) bool {
	return asked.Group != "" && s.Group != asked.Group
}

func (a *agent) deleteSnapshots(ctx context.Context, asked *berthv1.Snapshots) error {
	for _, member := range asked.Members {
		s, err := store.OrNil(a.m.FindSnapshot(ctx, member.ID)) // One that is not ready is deleted in any case.
		if err == nil && (s == nil || !isOfOtherGroup(s, asked)) {
			err = a.m.DeleteSnapshot(ctx, member.ID, "its content was deleted with the policy Delete")
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func describeSnapshot(s *store.Snapshot) berthv1.FoundSnapshot {
	return berthv1.FoundSnapshot{ID: s.ID, Volume: s.Of.ID, Taken: s.Taken.UnixNano(), Capacity: s.Capacity}
}

func (a *agent) takeSnapshots(ctx context.Context, asked *berthv1.Snapshots) error {
	request := node.SnapshotRequest{
		Name: asked.Name, Group: asked.Group, Thin: asked.Thin, MaxPause: time.Duration(asked.MaxPause),
		PooledOnly: true,
	}
	for _, member := range asked.Members {
		if member.Volume == nil {
			return errors.New("it names no volume")
		}
		spec := api.SpecFromV1(*member.Volume)
		request.Members = append(request.Members, node.SnapshotMember{
			ID: member.ID, Volume: node.InCluster(spec), Claim: spec.Claim, Subject: "claim " + spec.Claim,
		})
	}
	_, err := a.m.Snapshot(ctx, request)
	return err
}

// maxListedSnapshots keeps a report well below the size that the API server can store.
const maxListedSnapshots = 2000

// listSnapshots adds the node's snapshots to an inventory. One that has come from another node is never left out, since
// its handle does not lead here.
func (a *agent) listSnapshots(inventory *berthv1.Inventory) error {
	all, err := a.m.Store.Snapshots()
	if err != nil {
		return err
	}
	machinesOwn, err := a.volumesOfLocalPVs()
	for _, s := range all {
		switch {
		case !s.Usable(), s.Provisional, s.Pool == "", machinesOwn[s.Of.ID]:
		case len(inventory.Snapshots) >= maxListedSnapshots && s.Origin == "":
			inventory.UnlistedSnapshots++
		default:
			inventory.Snapshots = append(inventory.Snapshots,
				berthv1.StoredSnapshot{ID: s.ID, Volume: s.Of.ID, Group: s.Group, Pool: s.Pool, Capacity: s.Capacity})
		}
	}
	return err
}
