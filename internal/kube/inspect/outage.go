package inspect

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/berth-storage/berth/internal/kube/api"
	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/volume"
)

// Outage says why Berth as a whole cannot work. It returns "" if it can, or if the caller may not look.
func Outage(ctx context.Context, client *api.Client) string {
	if definitionIsBeingDeleted(ctx, client) {
		return "Berth can begin nothing while its custom resource is being deleted; " +
			"stop the pods of all attached volumes, and once it has gone, install Berth again"
	}
	if driver, err := api.Fetch(ctx, client.Storage.CSIDrivers(), volume.CSIDriver); driver == nil && err == nil {
		return "Berth is not installed, since there is no CSIDriver " + volume.CSIDriver + "; " +
			"its volumes keep their data, and can be mounted once it is installed again"
	}
	onlyBerths := metav1.ListOptions{FieldSelector: "metadata.name=" + api.LeaseName}
	leases, err := client.Leases.Leases("").List(ctx, onlyBerths)
	if err != nil && !apierrors.IsForbidden(err) {
		return "cannot tell whether a berth-controller runs: " + err.Error()
	}
	if err != nil || len(leases.Items) == 0 || slices.ContainsFunc(leases.Items, isHeld) {
		return ""
	}
	return "no berth-controller holds its lease, and without one no volume is made, grown, attached or deleted; " +
		"see `kubectl -n " + leases.Items[0].Namespace + " get pods`"
}

func definitionIsBeingDeleted(ctx context.Context, client *api.Client) bool {
	path := "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/assignments." + berthv1.GroupVersion.Group
	data, err := client.Assignments.GetClient().Get().AbsPath(path).DoRaw(ctx)
	var definition metav1.PartialObjectMetadata
	return err == nil && json.Unmarshal(data, &definition) == nil && definition.DeletionTimestamp != nil
}

// isHeld gives a lease a whole minute, since the user's clock may differ from the controller's.
func isHeld(lease coordinationv1.Lease) bool {
	hasHolder := ptr.Deref(lease.Spec.HolderIdentity, "") != ""
	return hasHolder && lease.Spec.RenewTime != nil && time.Since(lease.Spec.RenewTime.Time) < time.Minute
}
