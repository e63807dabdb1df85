package objects

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"

	"github.com/berth-storage/berth/internal/volume"
)

// This file gives the text of the files of a downwardAPI volume.

var (
	podFields = []string{
		"metadata.name", "metadata.namespace", "metadata.uid", "metadata.labels", "metadata.annotations",
		"metadata.labels['KEY']", "metadata.annotations['KEY']",
	}
	resourceFields = []string{
		"limits.cpu", "limits.memory", "limits.ephemeral-storage",
		"requests.cpu", "requests.memory", "requests.ephemeral-storage",
	}
)

// PodField returns the text for a fieldRef. It knows the fields that Kubernetes allows in a volume.
func PodField(pod *corev1.Pod, fieldPath string) (string, error) {
	annotations := maps.Clone(pod.Annotations)
	delete(annotations, OwnerKey) // Berth has added it for itself.
	values := map[string]string{
		"metadata.name": pod.Name, "metadata.namespace": pod.Namespace, "metadata.uid": string(pod.UID),
		"metadata.labels": keyValueLines(pod.Labels), "metadata.annotations": keyValueLines(annotations),
	}
	if text, ok := values[fieldPath]; ok {
		return text, nil
	}
	field, rest, _ := strings.Cut(fieldPath, "['")
	key, closed := strings.CutSuffix(rest, "']")
	switch {
	case closed && field == "metadata.labels":
		return pod.Labels[key], nil
	case closed && field == "metadata.annotations":
		return annotations[key], nil
	}
	return "", volume.Errorf(volume.ErrInvalid, "%q cannot be shown in a volume; %s",
		fieldPath, volume.Suggest(fieldPath, podFields))
}

func keyValueLines(values map[string]string) string {
	var lines []string
	for _, key := range slices.Sorted(maps.Keys(values)) {
		lines = append(lines, key+"="+strconv.Quote(values[key]))
	}
	return strings.Join(lines, "\n")
}

// CheckResourceField refuses a resourceFieldRef that names nothing in the pod.
func CheckResourceField(pod *corev1.Pod, ref *corev1.ResourceFieldSelector) error {
	_, err := resourceField(pod, ref, func(corev1.ResourceName) (int64, error) { return 0, nil })
	return err
}

// resourceField returns the text for a resourceFieldRef: the amount in units of the divisor, rounded up.
func resourceField(
	pod *corev1.Pod, ref *corev1.ResourceFieldSelector, capacity func(corev1.ResourceName) (int64, error),
) (string, error) {
	side, text, _ := strings.Cut(ref.Resource, ".")
	name := corev1.ResourceName(text)
	hugePages := (side == "limits" || side == "requests") && strings.HasPrefix(text, corev1.ResourceHugePagesPrefix)
	if !hugePages && !slices.Contains(resourceFields, ref.Resource) {
		return "", volume.Errorf(volume.ErrInvalid, "the resource %q is not known; %s",
			ref.Resource, volume.Suggest(ref.Resource, resourceFields))
	}
	own, err := resourcesOf(pod, ref.ContainerName)
	if err != nil {
		return "", err
	}
	amount := own.Limits[name]
	if request, given := own.Requests[name]; side == "requests" && given { // A request defaults to the limit.
		amount = request
	}
	if side == "limits" && amount.IsZero() {
		amount = ptr.Deref(pod.Spec.Resources, corev1.ResourceRequirements{}).Limits[name]
	}
	if side == "limits" && amount.IsZero() && !hugePages {
		all, err := capacity(name)
		if err != nil {
			return "", err
		}
		amount.Set(all)
	}
	return divide(amount, ref.Divisor, name), nil
}

func resourcesOf(pod *corev1.Pod, container string) (corev1.ResourceRequirements, error) {
	var names []string
	for _, c := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		if c.Name == container {
			return c.Resources, nil
		}
		names = append(names, c.Name)
	}
	return corev1.ResourceRequirements{}, volume.Errorf(volume.ErrInvalid,
		"containerName: the pod has no container %q; %s", container, volume.Suggest(container, names))
}

// divide divides and rounds up. A divisor that is not given is 1.
func divide(amount, divisor resource.Quantity, name corev1.ResourceName) string {
	if divisor.IsZero() {
		divisor.Set(1)
	}
	var scale resource.Scale
	if name == corev1.ResourceCPU {
		scale = resource.Milli
	}
	n, unit := amount.ScaledValue(scale), max(1, divisor.ScaledValue(scale))
	return strconv.FormatInt(n/unit+min(1, n%unit), 10)
}
