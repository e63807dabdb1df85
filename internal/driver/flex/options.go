package flex

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/berth-storage/berth/internal/volume"
)

// The keys that the caller adds to a driver's options.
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

// Reserved reports whether only the caller may set an option.
func Reserved(key string) bool {
	domain, _, _ := strings.Cut(strings.ToLower(key), "/")
	return strings.HasSuffix("."+domain, ".kubernetes.io") || strings.HasSuffix("."+domain, ".k8s.io")
}

// optionsOf returns the options that every call gets.
func optionsOf(v *volume.Volume, readOnly bool) options {
	o := options{}
	maps.Copy(o, v.Options)
	maps.Copy(o, v.Kept)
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
	data, _ := json.Marshal(map[string]string(o)) // strings always encode
	return string(data)
}

var secretOption = regexp.MustCompile(`(kubernetes\.io\\*/secret\\*/[^"\\]*\\*"\s*:\s*\\*")[^"\\]*`)

// redactor returns a function that removes secrets from text, plain or encoded.
func redactor(secrets volume.Secrets) func(string) string {
	const hidden = "[secret]"
	var forms []string
	for _, value := range secrets {
		quoted, _ := json.Marshal(string(value))
		forms = append(forms, base64.StdEncoding.EncodeToString(value), strings.TrimSpace(string(value)), string(quoted[1:len(quoted)-1]))
		for line := range strings.Lines(string(value)) {
			line = strings.TrimSpace(line)
			if len(line) >= 8 {
				forms = append(forms, line)
			}
		}
	}
	slices.SortFunc(forms, func(a, b string) int { return cmp.Compare(len(b), len(a)) })
	var pairs []string
	for _, form := range forms {
		if form != "" {
			pairs = append(pairs, form, hidden)
		}
	}
	replacer := strings.NewReplacer(pairs...)
	return func(s string) string { return secretOption.ReplaceAllString(replacer.Replace(s), "${1}"+hidden) }
}
