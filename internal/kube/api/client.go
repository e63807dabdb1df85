package api

import (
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

	berthv1 "github.com/berth-storage/berth/internal/kube/api/v1"
)

// A Client reaches the kinds that Berth uses.
type Client struct {
	Core        coreclient.CoreV1Interface
	Storage     storageclient.StorageV1Interface
	Leases      coordinationclient.LeasesGetter
	Assignments *gentype.ClientWithList[*berthv1.Assignment, *berthv1.AssignmentList]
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
	c := &Client{}
	if c.scheme, err = newScheme(); err != nil {
		return nil, err
	}
	if c.Core, err = coreclient.NewForConfigAndClient(config, httpClient); err != nil {
		return nil, err
	}
	if c.Storage, err = storageclient.NewForConfigAndClient(config, httpClient); err != nil {
		return nil, err
	}
	if c.Leases, err = coordinationclient.NewForConfigAndClient(config, httpClient); err != nil {
		return nil, err
	}
	config.GroupVersion, config.APIPath = &berthv1.GroupVersion, "/apis"
	config.NegotiatedSerializer = serializer.NewCodecFactory(c.scheme).WithoutConversion()
	restClient, err := rest.RESTClientForConfigAndClient(config, httpClient)
	if err != nil {
		return nil, err
	}
	c.Assignments = gentype.NewClientWithList("assignments", restClient, runtime.NewParameterCodec(c.scheme), "",
		func() *berthv1.Assignment { return &berthv1.Assignment{} },
		func() *berthv1.AssignmentList { return &berthv1.AssignmentList{} })
	return c, nil
}

// newScheme returns the kinds that the client decodes itself, and those that Berth's events are about.
func newScheme() (*runtime.Scheme, error) {
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(berthv1.GroupVersion, &berthv1.Assignment{}, &berthv1.AssignmentList{})
	metav1.AddToGroupVersion(scheme, berthv1.GroupVersion)
	builtIn := runtime.NewSchemeBuilder(corev1.AddToScheme, storagev1.AddToScheme)
	return scheme, builtIn.AddToScheme(scheme)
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
