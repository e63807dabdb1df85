// Package host is Berth on a machine without Kubernetes. This package has the handle on the machine's pods, claims,
// PersistentVolumes and classes, and the ways to read and edit them. The packages below it do the work:
//
//   - reconcile binds, mounts, grows and reclaims as Kubernetes would, and has the volume manager do the rest.
//   - apply and remove store and delete objects, and then reconcile them.
//   - snapshot takes, lists and deletes snapshots, and backup does so with backups. schedule runs both.
//   - transfer exports, imports and moves volumes, and makes them from directories and backups.
//   - view lists objects with what they wait for, and doctor checks the machine.
//   - run, docker and daemon are `berth run`, the Docker plugin and `berth serve`.
package host

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/disks"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/objects"
	"github.com/berth-storage/berth/internal/store"
)

// A Host is one process's handle on a machine. Its fields never change, so it is safe for concurrent use.
type Host struct {
	Node   *node.Manager
	Store  *store.Store
	Config *config.Config
	Disks  disks.Keeper
	Report Reporter
}

// A Reporter is told what a person or a log should hear of. Calls may be concurrent.
type Reporter interface {
	// Changed reports that an object was created, deleted and so on.
	Changed(subject, how string)
	// Note reports something that is not a failure.
	Note(message string)
	// Progress reports how many bytes of some long work are done. Total is 0 if it is not known.
	Progress(work string, done, total int64)
}

// Open opens the host of a loaded configuration.
func Open(ctx context.Context, cfg *config.Config, report Reporter) (*Host, error) {
	m, err := node.Open(ctx, cfg)
	if err != nil {
		return nil, err
	}
	for _, notice := range m.Notices {
		report.Note(notice)
	}
	m.Notify = func(_ *store.Volume, e store.Event) { report.Note(e.Subject + ": " + e.Message) }
	return &Host{m, m.Store, cfg, disks.Keeper{Config: cfg, Store: m.Store}, report}, nil
}

// Close closes the store. Volumes stay as they are.
func (h *Host) Close() error { return h.Node.Close() }

// WithConfig returns a host on the same store with another configuration. Only the original is to be closed.
func (h *Host) WithConfig(cfg *config.Config) *Host {
	next := *h
	next.Node, next.Config, next.Disks.Config = h.Node.WithConfig(cfg), cfg, cfg
	return &next
}

// Pace returns the pace of a copy that reports to the user. Rate is in bytes each second, and 0 is no limit.
func (h *Host) Pace(subject string, rate int64) node.Pace {
	return node.Pace{
		Rate:     rate,
		Progress: func(step string, done, total int64) { h.Report.Progress(subject+": "+step, done, total) },
		Note:     func(message string) { h.Report.Note(subject + ": " + message) },
	}
}

// CheckAffinity fails unless a PV's node affinity allows this machine.
func (h *Host) CheckAffinity(pv *corev1.PersistentVolume) error {
	return objects.CheckAffinity(pv, h.Config.NodeName, h.Config.Labels())
}

// A Kind is a sort of thing that can be listed.
type Kind string

// These are the kinds, by their plural names.
const (
	Pods       Kind = "pods"
	Claims     Kind = "persistentvolumeclaims"
	PVs        Kind = "persistentvolumes"
	Classes    Kind = "storageclasses"
	Secrets    Kind = "secrets"
	ConfigMaps Kind = "configmaps"
	Volumes    Kind = "volumes"
	Snapshots  Kind = "snapshots"
	Pools      Kind = "pools"
	Disks      Kind = "disks"
	Drivers    Kind = "drivers"
	Events     Kind = "events"
)
