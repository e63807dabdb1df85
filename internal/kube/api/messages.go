package api

import (
	"strings"

	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
	"github.com/berth-storage/berth/internal/volume"
)

// This file has the messages that more than one role gives.

// DescribeFaults joins the messages of a volume's faults.
func DescribeFaults(faults []volume.Fault) string {
	var messages []string
	for _, fault := range faults {
		messages = append(messages, fault.Message)
	}
	return strings.Join(messages, "; also, ")
}

// AwaitsAdoption returns the error that says why the claim of a node's unconfirmed volume gets no new one.
func AwaitsAdoption(v berthv1.UnconfirmedVolume, node string) error {
	return volume.Errorf(volume.ErrRefused, "node %s has volume %s, which was made for this claim and has no "+
		"PersistentVolume; in that node's agent pod, `berth sync --adopt` prints the PV that gives it back, "+
		"and after that `berth delete volume --force %[2]s` would erase it", node, v.ID)
}
