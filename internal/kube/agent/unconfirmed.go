package agent

import (
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/linux/durable"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/policy"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// A volume is unconfirmed while its PV may have been lost, and may yet be restored. No new volume is made for its claim
// in that time, so that a pod never starts on an empty volume while its data is still here. A volume is unconfirmed
//
//   - while it is in a pool and not on record,
//   - after it has been adopted, and
//   - after the cluster has lost this node's report.
//
// The state ends when the controller has seen a PV for the volume. If that PV is deleted later, the volume was left
// behind on purpose.
//
// Each unconfirmed volume that is on record is marked by an empty file in unconfirmedDir. `berth sync --adopt` writes
// marks there too, from a process of its own.

func unconfirmedDir(m *node.Manager) string { return filepath.Join(m.Config.Root, "unconfirmed") }

func markUnconfirmed(m *node.Manager, ids []volume.ID) error {
	if len(ids) == 0 {
		return nil
	}
	dir := unconfirmedDir(m)
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	for _, id := range ids {
		if err := os.WriteFile(filepath.Join(dir, string(id)), nil, 0o600); err != nil {
			return err
		}
	}
	return errors.Join(durable.Sync(dir), durable.Sync(m.Config.Root))
}

// holdsClaimData reports whether a volume is in a pool, was made for a claim, is complete and is not being deleted.
func holdsClaimData(v *store.Volume) bool {
	return v.Spec.Claim != "" && v.DriverState.Pool != "" && v.Provision == store.Done && !v.Deleting
}

// markClaimData marks every volume on record that holds a claim's data as unconfirmed.
func markClaimData(m *node.Manager) error {
	records, err := m.Store.Volumes()
	if err != nil {
		return err
	}
	var ids []volume.ID
	for _, v := range records {
		if holdsClaimData(v) {
			ids = append(ids, v.Spec.ID)
		}
	}
	return markUnconfirmed(m, ids)
}

// strays lists the claims' volumes that are in the pools and not on record. It skips a pool or a record that cannot be
// read, since there is no way to know which claims those belong to. It fails if the database cannot be read.
func strays(m *node.Manager) (list []berthv1.UnconfirmedVolume, err error) {
	found, err := m.Inspect.Strays()
	if errors.Is(err, store.ErrUnreadable) {
		return nil, err
	} else if err != nil {
		slog.Debug("some volumes in the pools cannot be listed", "error", err)
	}
	for _, stray := range found {
		if stray.Spec.Claim != "" {
			list = append(list, berthv1.UnconfirmedVolume{ID: stray.Spec.ID, Claim: stray.Spec.Claim})
		}
	}
	return list, nil
}

// noticeNewCluster marks the node's volumes as unconfirmed if the Report assignment is not the object that the agent
// last answered. A cluster that has lost the report may have lost the PVs too.
func (a *agent) noticeNewCluster(report *berthv1.Assignment) error {
	path := filepath.Join(a.m.Config.Root, "report-uid")
	last, err := os.ReadFile(path)
	switch {
	case errors.Is(err, fs.ErrNotExist): // This is the node's first report.
	case err != nil, string(last) == string(report.UID):
		return err
	default:
		if err := markClaimData(a.m); err != nil {
			return err
		}
	}
	return durable.WriteFile(path, []byte(report.UID), 0o600)
}

// unconfirmed removes the marks of the volumes that the controller has confirmed in the report's spec, and lists the
// volumes that are still unconfirmed.
func (a *agent) unconfirmed(report *berthv1.Assignment) ([]berthv1.UnconfirmedVolume, error) {
	a.unconfirmedMu.Lock()
	defer a.unconfirmedMu.Unlock()
	if err := a.noticeNewCluster(report); err != nil {
		return nil, err
	}
	list, err := strays(a.m)
	if err != nil {
		return nil, err
	}
	marks, err := os.ReadDir(unconfirmedDir(a.m))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, mark := range marks {
		id := volume.ID(mark.Name())
		if slices.ContainsFunc(list, func(stray berthv1.UnconfirmedVolume) bool { return stray.ID == id }) {
			continue // It is listed already, and keeps its mark because it is about to be adopted.
		}
		v, err := a.m.Store.Volume(id)
		switch {
		case errors.Is(err, volume.ErrNotFound), slices.Contains(report.Spec.Confirmed, id):
			err = os.Remove(filepath.Join(unconfirmedDir(a.m), mark.Name()))
		case err == nil && holdsClaimData(v):
			list = append(list, berthv1.UnconfirmedVolume{ID: id, Claim: v.Spec.Claim})
		}
		if err != nil {
			return nil, err
		}
	}
	return list, nil
}

// checkAdoption refuses a new volume for a claim whose data is here and unconfirmed.
// The controller checks that for all nodes, but from reports that may be a minute old.
func (a *agent) checkAdoption(spec volume.Spec) error {
	report := a.assignments.Get(api.ReportName(a.m.Config.NodeName))
	if report == nil {
		return volume.Errorf(volume.ErrRefused, "the controller has not asked this node for its report yet")
	}
	list, err := a.unconfirmed(report)
	if err != nil {
		return volume.Errorf(volume.ErrRefused, "cannot tell whether the claim's data awaits adoption: %w", err)
	}
	var orphans []policy.Orphan
	for _, v := range list {
		if !slices.Contains(report.Spec.Confirmed, v.ID) {
			orphans = append(orphans, policy.Orphan{ID: v.ID, Claim: v.Claim, Node: a.m.Config.NodeName})
		}
	}
	return policy.Cluster.CheckOrphans(spec, orphans)
}
