package docker

import (
	"cmp"
	"errors"
	"maps"
	"os"

	plugin "github.com/docker/go-plugins-helpers/volume"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/host"
	"github.com/berth-storage/berth/internal/host/apply"
	"github.com/berth-storage/berth/internal/host/reconcile"
	"github.com/berth-storage/berth/internal/host/remove"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/policy"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

const defaultSize = 2 * volume.GiB

func (c call) create(r *plugin.CreateRequest) (err error) {
	n := apply.NamedVolume{Name: host.ClaimNameFor(r.Name), Parameters: maps.Clone(r.Options)}
	if class, ok := r.Options["class"]; ok {
		n.Class = &class
	}
	// Docker creates every volume that a container names, and gives no options then.
	if old, err := store.OrNil(store.Claims.Get(c.h.Store.Tx, host.DockerNamespace, n.Name)); err != nil {
		return err
	} else if old != nil && len(r.Options) == 0 {
		return nil
	}
	if size, ok := r.Options["size"]; ok {
		if n.Size, err = volume.ParseVolumeSize(size); err != nil {
			return volume.BadOption("size", "%w", err)
		}
	}
	if objects.FromAttributes(r.Options).Driver == volume.Bounded { // Another driver may have an option of this name.
		if n.Protect, err = volume.BoolOption(r.Options, "protect", false); err != nil {
			return err
		}
		delete(n.Parameters, "protect")
	}
	if err := c.copyIfAsked(&n); err != nil {
		return err
	}
	n.Size = cmp.Or(n.Size, defaultSize)
	delete(n.Parameters, "size")
	delete(n.Parameters, "class")
	claim := n.Claim()
	metav1.SetMetaDataAnnotation(&claim.ObjectMeta, objects.DockerNameKey, r.Name)

	spec, source, err := storageIn(n.Parameters, claim)
	if err != nil {
		return err
	}
	var pv *corev1.PersistentVolume
	if namesDriver := n.Class == nil && n.Parameters[volume.ParamDriver] != ""; namesDriver {
		if provisions, err := c.canProvision(spec); err != nil {
			return err
		} else if !provisions {
			pv = pvForExistingStorage(claim, source)
		}
	}
	return apply.CreateClaim(c.ctx, c.h, claim, pv)
}

// copyIfAsked acts on the option from, unless that is meant for a driver which the volume names.
func (c call) copyIfAsked(n *apply.NamedVolume) error {
	source, given := n.Parameters["from"]
	if !given || objects.FromAttributes(n.Parameters).Driver != volume.Bounded {
		return nil
	}
	delete(n.Parameters, "from")
	return n.CopyOf(c.h, source)
}

// storageIn reads a volume's options as a description of storage that exists.
func storageIn(
	options map[string]string, claim *corev1.PersistentVolumeClaim,
) (spec volume.Spec, source corev1.PersistentVolumeSource, err error) {
	class := policy.ParseParameters(options)
	spec = class.Template
	spec.Dynamic = false
	if spec.Driver != "local" {
		source.FlexVolume = &corev1.FlexPersistentVolumeSource{
			Driver: spec.Driver, FSType: spec.FSType, Options: spec.Options, SecretRef: class.Secrets(claim).Publish,
		}
		return spec, source, nil
	}
	if _, err := os.Stat(spec.Options[volume.OptionPath]); err != nil {
		return spec, source, volume.BadOption(volume.OptionPath, "driver local needs a directory or a device: %w", err)
	}
	spec.Driver = volume.Local
	source.Local = &corev1.LocalVolumeSource{Path: spec.Options[volume.OptionPath], FSType: new(spec.FSType)}
	return spec, source, nil
}

// canProvision reports whether a volume's driver makes new storage. If not, the volume is only mounted, as an NFS
// share or a local path is.
func (c call) canProvision(spec volume.Spec) (bool, error) {
	plan, err := c.h.Node.Drivers.Plan(c.ctx, spec)
	// The NFS driver could make a directory in the share, but a Docker volume that names a share means all of it.
	namesShare := spec.Options["share"] != ""
	if err != nil || plan.Provision || namesShare {
		return plan.Provision, err
	}
	spec.Dynamic = true
	if _, err = c.h.Node.Drivers.Plan(c.ctx, spec); errors.Is(err, volume.ErrInvalid) {
		return false, nil
	}
	return err == nil, err
}

func pvNameFor(claimName string) string { return "docker-" + volume.Digest(12, claimName) }

// pvForExistingStorage returns a PV for storage that is only to be mounted, and makes the claim name that PV.
func pvForExistingStorage(
	claim *corev1.PersistentVolumeClaim,
	source corev1.PersistentVolumeSource,
) *corev1.PersistentVolume {
	pv := &corev1.PersistentVolume{Spec: corev1.PersistentVolumeSpec{
		Capacity:               objects.Storage(objects.Request(claim)),
		AccessModes:            claim.Spec.AccessModes,
		PersistentVolumeSource: source,
	}}
	pv.Name, pv.Annotations = pvNameFor(claim.Name), map[string]string{objects.DockerNameKey: claim.Name}
	claim.Spec.VolumeName, claim.Spec.StorageClassName = pv.Name, new("")
	return pv
}

// remove leaves a claim that did not come through the plugin. Podman takes any volume that a container has named for
// its own, and would prune it.
func (c call) remove(r *plugin.RemoveRequest) error {
	name := host.ClaimNameFor(r.Name)
	if claim, err := store.OrNil(store.Claims.Get(c.h.Store.Tx, host.DockerNamespace, name)); err != nil {
		return err
	} else if claim != nil && claim.Annotations[objects.DockerNameKey] == "" {
		c.h.Report.Note(store.Claims.Subject(claim) + " stays, since it was not made through the plugin; " +
			"`berth volume rm` deletes it")
		return nil
	}
	if err := releaseAbandonedMounts(c.ctx, c.h, name); err != nil {
		return err
	}
	return reconcile.Change(c.ctx, c.h, func() error {
		err := remove.Claim(c.ctx, c.h, host.DockerNamespace, name)
		if err != nil && !errors.Is(err, remove.ErrAbsent) {
			return err
		}
		pv, err := store.OrNil(store.PVs.Get(c.h.Store.Tx, "", pvNameFor(name)))
		if pv != nil && pv.Annotations[objects.DockerNameKey] == name {
			return remove.PV(c.ctx, c.h, pv.Name)
		}
		return err
	})
}
