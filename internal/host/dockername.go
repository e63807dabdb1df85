package host

import (
	"errors"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// A volume of Docker or Podman is a claim. This file maps its name, so that Berth's commands accept that name too.

// DockerNamespace is the namespace of those claims.
const DockerNamespace = metav1.NamespaceDefault

// ClaimNameFor returns the name of the claim for a Docker name, which may have capitals and underscores.
func ClaimNameFor(dockerName string) string {
	if len(validation.IsDNS1123Subdomain(dockerName)) == 0 {
		return dockerName
	}
	plain := strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= '0' && r <= '9' {
			return r
		}
		return '-'
	}, strings.ToLower(dockerName))
	return strings.TrimLeft(plain[:min(len(plain), 40)]+"-"+volume.Digest(10, dockerName), "-")
}

// ClaimCalled returns the name of the claim that a user means. That is the claim for the Docker name, unless that
// claim is known to be absent. If the store cannot be read, the caller's own read of the claim reports it.
func (h *Host) ClaimCalled(name string) string {
	_, err := store.Claims.Get(h.Store.Tx, DockerNamespace, ClaimNameFor(name))
	if errors.Is(err, volume.ErrNotFound) {
		return name
	}
	return ClaimNameFor(name)
}
