package inspect

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/berth-storage/berth/internal/kube/api"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/policy"
)

// This file explains PVs, and what is left of a claim that has been deleted.

// pvNamed returns a line for a PV, and the lines of its claim. The name may also be that of a volume without a PV.
func (x explainer) pvNamed(ctx context.Context, name string) ([]string, error) {
	pv, err := api.Fetch(ctx, x.client.Core.PersistentVolumes(), name)
	if err != nil {
		return nil, err
	}
	listing, err := Volumes(ctx, x.client)
	if err != nil {
		return nil, err
	}
	var v *Volume
	if i := slices.IndexFunc(listing.Volumes, func(v *Volume) bool {
		return v.Name == name && (pv == nil || v.Stored == nil)
	}); i >= 0 {
		v = listing.Volumes[i]
	}
	switch {
	case pv == nil && v == nil:
		return nil, fmt.Errorf("there is no PersistentVolume %s", name)
	case pv == nil:
		return []string{lineWithoutPV(v)}, nil
	}
	lines := []string{lineOfPV(pv, v)}
	if pv.Status.Phase != corev1.VolumeBound || pv.Spec.ClaimRef == nil {
		return lines, nil
	}
	ofClaim, err := explainer{x.client, pv.Spec.ClaimRef.Namespace}.claimNamed(ctx, pv.Spec.ClaimRef.Name)
	return append(lines, slices.DeleteFunc(ofClaim, func(line string) bool { return line == lines[0] })...), err
}

func lineWithoutPV(v *Volume) string {
	return "volume " + v.Name + " on node " + strings.Join(v.Nodes, ", ") + ": " +
		cmp.Or(v.Waiting, "it has no PV, and waits for nothing")
}

// lineOfPV explains a PV. Its volume is nil if it is not one of Berth's.
func lineOfPV(pv *corev1.PersistentVolume, v *Volume) string {
	text, claim := "it is "+string(pv.Status.Phase), ""
	if ref := pv.Spec.ClaimRef; ref != nil {
		claim = ref.Namespace + "/" + ref.Name
	}
	switch {
	case v == nil:
		text += ", and is not one of the volumes that Berth makes, mounts or has discovered"
	case v.Waiting != "":
		text = v.Waiting
	case policy.Cluster.MustReclaim(pv):
		text = "its claim has been deleted, and the controller has yet to have its data erased"
	case policy.Cluster.Released(pv):
		text = "it keeps the data of the deleted claim " + claim + ", since its reclaim policy is " +
			string(pv.Spec.PersistentVolumeReclaimPolicy) + "; remove its claimRef to let another claim bind it, " +
			"or change the policy to Delete to erase it"
	case pv.DeletionTimestamp != nil && objects.WasBound(pv):
		text = "it is being deleted, once its claim " + claim + " has been deleted"
	case pv.Status.Phase == corev1.VolumeBound:
		text = "it is bound to claim " + claim
	case claim != "":
		text = "it is reserved for claim " + claim + ", which has not bound it"
	}
	return "pv/" + pv.Name + ": " + text
}

// remainsOfClaim returns a line for each volume of a claim that does not exist. It returns none if there is no such
// volume, or if the user may not look.
func (x explainer) remainsOfClaim(ctx context.Context, name string) (lines []string, err error) {
	listing, err := Volumes(ctx, x.client)
	if apierrors.IsForbidden(err) {
		return nil, nil
	} else if err != nil {
		return nil, api.IgnoreNotFound(err) // Without Berth's resource there is nothing more to find.
	}
	for _, v := range listing.Volumes {
		if v.Claim != x.namespace+"/"+name {
			continue
		}
		switch pv, err := api.Fetch(ctx, x.client.Core.PersistentVolumes(), v.Name); {
		case err != nil:
			return nil, err
		case pv == nil || v.Stored != nil:
			lines = append(lines, lineWithoutPV(v))
		default:
			lines = append(lines, lineOfPV(pv, v))
		}
	}
	if len(lines) > 0 {
		lines = slices.Insert(lines, 0, "pvc/"+name+": it does not exist")
	}
	return lines, nil
}
