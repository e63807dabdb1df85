package api

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
)

// This file reads and writes objects of any kind. Each write is conditional on the version that was read.

// Object is any of the API's objects.
type Object interface {
	metav1.Object
	runtime.Object
}

// A Patcher is the client of one kind.
type Patcher[T Object] interface {
	Get(ctx context.Context, name string, opts metav1.GetOptions) (T, error)
	Patch(
		ctx context.Context,
		name string,
		pt types.PatchType,
		data []byte,
		opts metav1.PatchOptions,
		subresources ...string,
	) (T, error)
	Delete(ctx context.Context, name string, opts metav1.DeleteOptions) error
}

// Patch stores what change does to a copy of the object, on condition that the object is still as it was read. It
// writes nothing if nothing changes, and keeps the fields that this build does not know.
func Patch[T Object](
	ctx context.Context,
	client Patcher[T],
	object T,
	change func(T),
	subresources ...string,
) (T, error) {
	changed := object.DeepCopyObject().(T)
	change(changed)
	return patchTo(ctx, client, object, changed, metav1.PatchOptions{}, subresources...)
}

func patchTo[T Object](
	ctx context.Context,
	client Patcher[T],
	object, changed T,
	opts metav1.PatchOptions,
	subresources ...string,
) (T, error) {
	// Leaving the version out of the original puts it into the patch, which makes the write conditional.
	original := object.DeepCopyObject().(T)
	original.SetResourceVersion("")
	before, err := json.Marshal(original)
	if err != nil {
		return object, err
	}
	after, err := json.Marshal(changed)
	if err != nil {
		return object, err
	}
	patch, err := jsonpatch.CreateMergePatch(before, after)
	if err != nil {
		return object, err
	}
	versionOnly := fmt.Sprintf(`{"metadata":{"resourceVersion":%q}}`, object.GetResourceVersion())
	if string(patch) == versionOnly {
		return object, nil
	}
	return client.Patch(ctx, object.GetName(), types.MergePatchType, patch, opts, subresources...)
}

// Remove deletes an object, on condition that it is still as it was read. It removes Berth's finalizer first. An object
// that has gone already is no error.
func Remove[T Object](ctx context.Context, client Patcher[T], object T) error {
	object, err := Patch(ctx, client, object, func(o T) { SetFinalizer(o, Finalizer, false) })
	if err == nil && object.GetDeletionTimestamp() == nil {
		err = client.Delete(ctx, object.GetName(), IfUnchanged(object))
	}
	return IgnoreNotFound(err)
}

// SetFinalizer adds a finalizer to an object, or takes it away.
func SetFinalizer(object metav1.Object, name string, present bool) {
	finalizers := object.GetFinalizers()
	if !present {
		object.SetFinalizers(slices.DeleteFunc(finalizers, func(f string) bool { return f == name }))
	} else if !slices.Contains(finalizers, name) {
		object.SetFinalizers(append(finalizers, name))
	}
}

// IfUnchanged returns the options that delete an object only if it is still as it was read.
func IfUnchanged(object metav1.Object) metav1.DeleteOptions {
	same := metav1.Preconditions{UID: new(object.GetUID()), ResourceVersion: new(object.GetResourceVersion())}
	return metav1.DeleteOptions{Preconditions: &same}
}

// IgnoreNotFound returns nil for a NotFound error, and any other error as it is.
func IgnoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// IgnoreExists returns nil for an AlreadyExists error, and any other error as it is.
func IgnoreExists(err error) error {
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

// Fetch reads an object from the API server, not from a cache. It returns nil for a missing one.
func Fetch[T Object](ctx context.Context, client Patcher[T], name string) (T, error) {
	object, err := client.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		var none T
		return none, IgnoreNotFound(err)
	}
	return object, nil
}

// IsCurrent reports whether the API server still has an object as a cache shows it. It is false if there is an error.
func IsCurrent[T Object](ctx context.Context, client Patcher[T], cached T) (bool, error) {
	now, err := client.Get(ctx, cached.GetName(), metav1.GetOptions{})
	if err != nil {
		return false, IgnoreNotFound(err)
	}
	return now.GetResourceVersion() == cached.GetResourceVersion(), nil
}
