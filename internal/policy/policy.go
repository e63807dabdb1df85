// Package policy makes the decisions that one machine, a cluster and the CSI Controller service share: what a class
// means, whether and how a volume is provisioned, grown, reclaimed or adopted, which disks are offered, and what an
// object waits for.
//
// Every function is pure. The caller gathers objects and evidence, and gets a decision or a sentence back. Package
// host carries a decision out at once, and package controller turns it into work for an agent.
package policy

// A Site is where a decision is made. The few rules that differ between sites are methods of Site, so that both sides
// of each difference stand together, with the reason for it.
type Site int

const (
	// OneMachine is Berth without Kubernetes. Berth binds the claims and does all the mounting itself.
	OneMachine Site = iota
	// Cluster is Berth on Kubernetes. Kubernetes binds the claims, and kubelet mounts local PVs without Berth.
	Cluster
	// CSIService is the CSI Controller service of one node. Its clients bring parameters, but no objects.
	CSIService
)
