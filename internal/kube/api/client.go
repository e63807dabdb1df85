package api

import (
	"context"
	"errors"

	groupv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumegroupsnapshot/v1"
	snapshotv1 "github.com/kubernetes-csi/external-snapshotter/client/v8/apis/volumesnapshot/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/gentype"
	coordinationclient "k8s.io/client-go/kubernetes/typed/coordination/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	storageclient "k8s.io/client-go/kubernetes/typed/storage/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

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
	custom    map[schema.GroupVersion]rest.Interface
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
	config.APIPath, config.NegotiatedSerializer = "/apis", serializer.NewCodecFactory(c.scheme).WithoutConversion()
	c.custom = map[schema.GroupVersion]rest.Interface{}
	for _, version := range []schema.GroupVersion{berthv1.GroupVersion, snapshotAPI, groupSnapshotAPI} {
		config.GroupVersion = &version
		if c.custom[version], err = rest.RESTClientForConfigAndClient(config, httpClient); err != nil {
			return nil, err
		}
	}
	c.Assignments = customClient[berthv1.Assignment, berthv1.AssignmentList](c, berthv1.GroupVersion, "assignments", "")
	return c, nil
}

// Moves returns the client of a namespace's VolumeMoves.
func (c *Client) Moves(namespace string) *gentype.ClientWithList[*berthv1.VolumeMove, *berthv1.VolumeMoveList] {
	return customClient[berthv1.VolumeMove, berthv1.VolumeMoveList](c, berthv1.GroupVersion, "volumemoves", namespace)
}

// customClient returns the client of a custom resource whose objects are of type T, and whose lists are of type L.
func customClient[T, L any, PT interface {
	*T
	Object
}, PL interface {
	*L
	runtime.Object
}](c *Client, version schema.GroupVersion, resource, namespace string) *gentype.ClientWithList[PT, PL] {
	return gentype.NewClientWithList(resource, c.custom[version], runtime.NewParameterCodec(c.scheme), namespace,
		func() PT { return new(T) }, func() PL { return new(L) })
}

// newScheme returns the kinds that the client decodes itself, and those that Berth's events are about.
func newScheme() (*runtime.Scheme, error) {
	scheme := runtime.NewScheme()
	scheme.AddKnownTypes(berthv1.GroupVersion, &berthv1.Assignment{}, &berthv1.AssignmentList{},
		&berthv1.VolumeMove{}, &berthv1.VolumeMoveList{})
	metav1.AddToGroupVersion(scheme, berthv1.GroupVersion)
	others := runtime.NewSchemeBuilder(corev1.AddToScheme, storagev1.AddToScheme, snapshotv1.AddToScheme,
		groupv1.AddToScheme)
	return scheme, others.AddToScheme(scheme)
}

// Installed fails if the cluster cannot be reached, or does not know assignments.
func (c *Client) Installed(ctx context.Context) error {
	_, err := c.Assignments.List(ctx, metav1.ListOptions{Limit: 1})
	if apierrors.IsNotFound(err) {
		return errors.New("the cluster has no assignments.berth.dev; apply deploy/berth.yaml, or install the chart")
	}
	return err
}
