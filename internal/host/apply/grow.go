package apply

import (
	"context"
	"fmt"
	"strconv"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/manifest"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// GrowClaim raises a claim's request, and grows its volume. The name may be the claim's name in Docker.
func GrowClaim(ctx context.Context, h *host.Host, namespace, name string, size int64) error {
	name = h.ClaimCalled(name)
	claim, err := store.Claims.Get(h.Store.Tx, namespace, name)
	if err != nil {
		return err
	}
	if before := objects.Request(claim); claim.Annotations[objects.GrownFromKey] == "" && size > before {
		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, objects.GrownFromKey, strconv.FormatInt(before, 10))
	}
	uid := claim.UID
	claim.Spec.Resources.Requests = objects.Storage(size)
	set := manifest.NewSet()
	if err := set.Put(claim); err != nil {
		return err
	}
	// Without this, applying would create a claim that another command has deleted meanwhile.
	stillThere := func(tx store.Tx) error {
		now, err := store.Claims.Get(tx, namespace, name)
		if err == nil && now.UID != uid {
			err = volume.Errorf(volume.ErrConflict, "%s was deleted and made anew meanwhile; try again",
				store.Claims.Subject(now))
		}
		return err
	}
	if err := applyAs(ctx, h, set, noOwner, stillThere); err != nil {
		return err
	}
	if claim, err = store.Claims.Get(h.Store.Tx, namespace, name); err == nil {
		h.Report.Changed(store.Claims.Subject(claim), fmt.Sprintf("has %s", claim.Status.Capacity.Storage()))
	}
	return err
}
