package api

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/gentype"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	storageclient "k8s.io/client-go/kubernetes/typed/storage/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/record"
)

// A Client reaches the kinds that Berth uses.
type Client struct {
	Core        coreclient.CoreV1Interface
	Storage     storageclient.StorageV1Interface
	Leases      coordinationclient.LeasesGetter
	Assignments *gentype.ClientWithList[*Assignment, *AssignmentList]
	// Namespace is that of the kubeconfig's context, or of the pod.
	Namespace string
	scheme    *runtime.Scheme
}

// Connect finds the cluster as kubectl does, or from inside a pod. Both arguments may be empty.
func Connect(kubeconfig, kubeContext string) (*Client, error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = kubeconfig
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(
		rules,
		&clientcmd.ConfigOverrides{CurrentContext: kubeContext},
	)
	config, err := loader.ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("no cluster is configured; set KUBECONFIG, or run this in a pod")
	} else if err != nil {
		return nil, err
	}
	c, err := NewClient(config)
	if err == nil {
		c.Namespace, _, err = loader.Namespace()
	}
	return c, err
}

// NewClient returns a client that leaves rate limiting to the API server.
func NewClient(config *rest.Config) (*Client, error) {
	config = rest.CopyConfig(config)
	config.QPS, config.UserAgent = -1, "berth"
	httpClient, err := rest.HTTPClientFor(config)
	if err != nil {
		return nil, err
	}
	c := &Client{scheme: runtime.NewScheme()}
	c.scheme.AddKnownTypes(GroupVersion, &Assignment{}, &AssignmentList{})
	metav1.AddToGroupVersion(c.scheme, GroupVersion)
	own := rest.CopyConfig(config)
	own.GroupVersion, own.APIPath, own.NegotiatedSerializer = &GroupVersion, "/apis", serializer.NewCodecFactory(c.scheme).
		WithoutConversion()
	ownClient, errOwn := rest.RESTClientForConfigAndClient(own, httpClient)
	c.Assignments = gentype.NewClientWithList("assignments", ownClient, runtime.NewParameterCodec(c.scheme), "",
		func() *Assignment { return &Assignment{} }, func() *AssignmentList { return &AssignmentList{} })

	var errCore, errStorage, errLeases error
	c.Core, errCore = coreclient.NewForConfigAndClient(config, httpClient)
	c.Storage, errStorage = storageclient.NewForConfigAndClient(config, httpClient)
	c.Leases, errLeases = coordinationclient.NewForConfigAndClient(config, httpClient)
	return c, cmp.Or(
		errOwn,
		errCore,
		errStorage,
		errLeases,
		corev1.AddToScheme(c.scheme),
		storagev1.AddToScheme(c.scheme),
	)
}

// Installed fails if the cluster cannot be reached, or does not know assignments.
func (c *Client) Installed(ctx context.Context) error {
	_, err := c.Assignments.List(ctx, metav1.ListOptions{Limit: 1})
	if apierrors.IsNotFound(err) {
		return errors.New("the cluster has no assignments.berth.dev; apply deploy/berth.yaml, or install the chart")
	}
	return err
}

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

// Patch stores what change does to a copy of the object, on condition that the
// object is still as it was read. It writes nothing if nothing changes, and
// spares fields that this build does not know.
func Patch[T Object](
	ctx context.Context,
	client Patcher[T],
	object T,
	change func(T),
	subresources ...string,
) (T, error) {
	before, after := object.DeepCopyObject().(T), object.DeepCopyObject().(T)
	change(after)
	before.SetResourceVersion("") // which puts it into the patch
	old, errOld := json.Marshal(before)
	now, errNow := json.Marshal(after)
	patch, err := jsonpatch.CreateMergePatch(old, now)
	if err := cmp.Or(
		errOld,
		errNow,
		err,
	); err != nil ||
		string(patch) == fmt.Sprintf(`{"metadata":{"resourceVersion":%q}}`, object.GetResourceVersion()) {
		return object, err
	}
	return client.Patch(ctx, object.GetName(), types.MergePatchType, patch, metav1.PatchOptions{}, subresources...)
}

// Remove deletes an object, on condition that it is still as it was read. It
// takes off Berth's finalizer first, and is content if the object has gone.
func Remove[T Object](ctx context.Context, client Patcher[T], object T) error {
	object, err := Patch(ctx, client, object, func(o T) {
		o.SetFinalizers(slices.DeleteFunc(o.GetFinalizers(), func(f string) bool { return f == Finalizer }))
	})
	if err == nil && object.GetDeletionTimestamp() == nil {
		err = client.Delete(ctx, object.GetName(), metav1.DeleteOptions{
			Preconditions: &metav1.Preconditions{
				UID:             new(object.GetUID()),
				ResourceVersion: new(object.GetResourceVersion()),
			},
		})
	}
	return IgnoreNotFound(err)
}

// IgnoreNotFound turns that one error into nil.
func IgnoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// IgnoreExists turns that one error into nil.
func IgnoreExists(err error) error {
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

// Fetch reads an object from the API server itself. It returns nil for a missing one.
func Fetch[T Object](ctx context.Context, client Patcher[T], name string) (T, error) {
	object, err := client.Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		var none T
		return none, IgnoreNotFound(err)
	}
	return object, nil
}
