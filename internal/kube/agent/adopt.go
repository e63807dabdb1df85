package agent

import (
	"context"
	"errors"
	"log/slog"

	"sigs.k8s.io/yaml"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/kube/api"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/policy"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// open opens the manager. If the database is damaged, it is set aside and rebuilt from the pools, because nobody could
// run a repair in a pod that does not start.
func open(ctx context.Context, cfg *config.Config) (*node.Manager, error) {
	m, err := node.Open(ctx, cfg)
	if err == nil {
		if err = m.Store.Check(); err == nil {
			return m, nil
		}
		_ = m.Close()
	}
	if !errors.Is(err, store.ErrDamaged) {
		return nil, err
	}
	kept, failure := store.SetAside(ctx, cfg.Root)
	if failure != nil {
		return nil, failure
	}
	slog.Error("rebuilding the database from the pools", "cause", err, "old", kept)
	if m, err = node.Open(ctx, cfg); err == nil {
		if _, err := adopt(ctx, m); err != nil {
			slog.Error("some volumes were not adopted", "error", err)
		}
	}
	return m, err
}

// adopt puts the volumes in the pools on record, and marks them as unconfirmed. The marks are written first, because
// after a crash a record without a mark would be taken for that of a volume that has a PV.
func adopt(ctx context.Context, m *node.Manager) ([]*store.Volume, error) {
	found, err := strays(m)
	if err != nil {
		return nil, err
	}
	var ids []volume.ID
	for _, stray := range found {
		ids = append(ids, stray.ID)
	}
	if err := markUnconfirmed(m, ids); err != nil {
		return nil, err
	}
	records, err := m.Adopt(ctx)
	_, errSnapshots := m.AdoptSnapshots(ctx)
	return records, errors.Join(err, errSnapshots, markClaimData(m))
}

// noClaimsUID matches no claim. Kubernetes marks a PV that is reserved for it as Released, and does not bind it.
const noClaimsUID = "unknown"

// Adopt adopts the persistent volumes in the node's pools. It returns a PV for each as YAML, with the policy Retain and
// reserved for its claim's name. The user applies them, because an agent has no right to create PVs.
func Adopt(ctx context.Context, m *node.Manager) (manifests []byte, err error) {
	defer m.Store.NotifyChanged() // The running agent then reports the volumes.
	records, err := adopt(ctx, m)
	reserved := map[string]bool{}
	for _, v := range records {
		pv, _ := policy.Adopt(v.Spec, node.PromisedSize(v))
		api.PlaceOn(pv, m.Config.NodeName)
		if reserved[v.Spec.Claim] { // A newer volume was made for a claim of the same name, and takes precedence.
			pv.Spec.ClaimRef.UID = noClaimsUID
		}
		reserved[v.Spec.Claim] = true
		text, _ := yaml.Marshal(pv) // Plain data always encodes.
		manifests = append(append(manifests, "---\n"...), text...)
	}
	return manifests, err
}
