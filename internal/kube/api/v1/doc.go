// Package v1 defines the berth.dev/v1 API: the Assignment, through which the controller and the agents talk, and the
// VolumeMove, through which users ask for a move.
//
// These types are a stored format, and share no struct with the rest of Berth; package api converts. A field's JSON
// name never changes, and a new field is optional. A new task or field of the spec also needs a [Feature]. After any
// change, run `make generate`, which writes the deep copies and the chart's CustomResourceDefinitions.
//
// +groupName=berth.dev
// +kubebuilder:object:generate=true
// +kubebuilder:validation:Optional
package v1

import "k8s.io/apimachinery/pkg/runtime/schema"

// GroupVersion identifies this API.
var GroupVersion = schema.GroupVersion{Group: "berth.dev", Version: "v1"}
