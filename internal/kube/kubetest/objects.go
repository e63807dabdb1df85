package kubetest

import (
	"context"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/berth-storage/berth/internal/kube/api"
	"github.com/berth-storage/berth/internal/testenv"
)

// Kind is the client of one kind of object.
type Kind[T api.Object] interface {
	api.Patcher[T]
	Create(ctx context.Context, object T, opts metav1.CreateOptions) (T, error)
}

// Create stores an object with its status, lets the roles settle, and returns the object as it was stored.
func Create[T api.Object](c *Cluster, kind Kind[T], object T) T {
	c.T.Helper()
	stored, err := kind.Create(c.T.Context(), object, metav1.CreateOptions{})
	testenv.Must(c.T, err)
	c.Settle()
	return stored
}

// Find returns an object, or nil if it does not exist.
func Find[T api.Object](c *Cluster, kind Kind[T], name string) T {
	c.T.Helper()
	object, err := api.Fetch(c.T.Context(), kind, name)
	testenv.Must(c.T, err)
	return object
}

// Get returns an object that must exist.
func Get[T api.Object](c *Cluster, kind Kind[T], name string) T {
	c.T.Helper()
	object, err := kind.Get(c.T.Context(), name, metav1.GetOptions{})
	testenv.Must(c.T, err)
	return object
}

// Edit changes an object or one of its subresources, and lets the roles settle.
func Edit[T api.Object](c *Cluster, kind Kind[T], name string, change func(T), subresources ...string) {
	c.T.Helper()
	_, err := api.Patch(c.T.Context(), kind, Get(c, kind, name), change, subresources...)
	testenv.Must(c.T, err)
	c.Settle()
}

// Delete asks for an object's deletion, which its finalizers may hold up, and lets the roles settle.
func Delete[T api.Object](c *Cluster, kind Kind[T], name string) {
	c.T.Helper()
	testenv.Must(c.T, kind.Delete(c.T.Context(), name, metav1.DeleteOptions{}))
	c.Settle()
}

// Equal stops the test if two values differ.
func Equal[T any](t *testing.T, what string, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}
