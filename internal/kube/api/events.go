package api

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"

	"github.com/berth-storage/berth/internal/volume"
)

// This file has what the roles share to raise events: the recorder, references and messages.

// Recorder returns a recorder of events, which works until the context ends.
func (c *Client) Recorder(ctx context.Context, component, host string) record.EventRecorder {
	// The default allows an object one event in five minutes after its first 25.
	broadcaster := record.NewBroadcaster(
		record.WithContext(ctx),
		record.WithCorrelatorOptions(record.CorrelatorOptions{QPS: 0.2, MaxEvents: 100}),
	)
	broadcaster.StartRecordingToSink(&coreclient.EventSinkImpl{Interface: c.Core.Events("")})
	return broadcaster.NewRecorder(c.scheme, corev1.EventSource{Component: component, Host: host})
}

// PodRef refers to a pod in an event.
func PodRef(namespace, name, uid string) *corev1.ObjectReference {
	return &corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: namespace, Name: name, UID: types.UID(uid)}
}

// VolumeField is the field path by which an event refers to one of a pod's volumes.
func VolumeField(name string) string { return "spec.volumes{" + name + "}" }

// DescribeFaults joins the messages of a volume's faults.
func DescribeFaults(faults []volume.Fault) string {
	var messages []string
	for _, fault := range faults {
		messages = append(messages, fault.Message)
	}
	return strings.Join(messages, "; also, ")
}
