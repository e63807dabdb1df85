// Package docker_test runs containers under a real dockerd, with Berth as its volume plugin.
package docker_test

import (
	"testing"

	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/test/script"
)

func TestMain(m *testing.M) { script.Main(m) }

func TestAVolumeStaysForAsLongAsItsContainer(t *testing.T) {
	testenv.Need(t, "dockerd", "docker", "docker-compose", "runc", "busybox", "unshare")
	m := script.NewMachine(t, "../..")
	// However the script ends, its processes and mounts go with its namespaces.
	m.Must(t, `unshare --mount --net --pid --fork --kill-child --mount-proc bash "$REPO/test/docker/containers.sh"`)
}
