package flex

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"maps"
	"strconv"
	"strings"

	"github.com/berth-storage/berth/internal/volume"
)

// The keys that Berth, like kubelet, adds to a driver's options.
const (
	KeyFSType         = "kubernetes.io/fsType"
	KeyReadWrite      = "kubernetes.io/readwrite"
	KeyName           = "kubernetes.io/pvOrVolumeName"
	KeyPodName        = "kubernetes.io/pod.name"
	KeyPodNamespace   = "kubernetes.io/pod.namespace"
	KeyPodUID         = "kubernetes.io/pod.uid"
	KeyServiceAccount = "kubernetes.io/serviceAccount.name"
	KeyFSGroup        = "kubernetes.io/mounterArgs.FsGroup"
	KeyOldFSGroup     = "kubernetes.io/fsGroup"
	KeySecret         = "kubernetes.io/secret/" //nolint:gosec // a prefix, no credential
)

// maxOptions keeps the argument below the kernel's limit of 128 KiB, with room for secrets.
const maxOptions = 64 << 10

type options map[string]string

// Reserved reports whether an option's name belongs to Kubernetes, so that no manifest or driver may set it.
func Reserved(key string) bool {
	domain, _, _ := strings.Cut(strings.ToLower(key), "/")
	return strings.HasSuffix("."+domain, ".kubernetes.io") || strings.HasSuffix("."+domain, ".k8s.io")
}

// optionsOf returns the options that every call gets.
func optionsOf(v *volume.Volume, readOnly bool) options {
	o := options{}
	maps.Copy(o, v.Options)
	maps.Copy(o, v.VolumeContext)
	o[KeyFSType], o[KeyReadWrite] = v.FSType, "rw"
	if readOnly || v.ReadOnly {
		o[KeyReadWrite] = "ro"
	}
	if v.Convention != volume.Legacy {
		o[KeyName] = nameOf(v)
	}
	return o
}

// nameOf returns the name by which the driver knows the volume.
func nameOf(v *volume.Volume) string { return cmp.Or(v.Alias, v.Name) }

func (o options) withSecrets(secrets volume.Secrets) options {
	for key, value := range secrets {
		o[KeySecret+key] = base64.StdEncoding.EncodeToString(value)
	}
	return o
}

func (o options) withPod(use volume.Use) options {
	o[KeyPodName], o[KeyPodNamespace] = use.Pod.Name, use.Pod.Namespace
	o[KeyPodUID], o[KeyServiceAccount] = use.Pod.UID, use.Pod.ServiceAccount
	if use.FSGroup != nil {
		o[KeyFSGroup] = strconv.FormatInt(*use.FSGroup, 10)
		o[KeyOldFSGroup] = o[KeyFSGroup]
	}
	return o
}

func (o options) String() string {
	data, _ := json.Marshal(map[string]string(o)) // Strings always encode.
	return string(data)
}
