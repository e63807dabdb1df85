package cli

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-storage/berth/internal/objects"
)

func configMapItem(c *corev1.ConfigMap) item {
	data := objects.ConfigMapData(c)
	keys := slices.Sorted(maps.Keys(data))
	it := item{namespace: c.Namespace, name: c.Name, cells: []string{
		c.Name,
		strconv.Itoa(len(keys)),
		age(c.CreationTimestamp.Time),
		strings.Join(keys, ","),
	}}
	for _, key := range keys {
		it.details = append(it.details, []string{"Key " + key, strconv.Itoa(len(data[key])) + " bytes"})
	}
	return it
}
