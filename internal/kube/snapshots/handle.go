package snapshots

import (
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/berth-storage/berth/internal/volume"
)

// A Handle is all that is needed to find a snapshot. It is stored in content objects and in backups as NODE/ID, so that
// form never changes. It keeps the node on which the snapshot was taken, also after a move.
type Handle struct {
	Node string
	ID   volume.SnapshotID
}

func (h Handle) String() string { return h.Node + "/" + string(h.ID) }

func parseHandle(text string) (Handle, error) {
	node, id, _ := strings.Cut(text, "/")
	h := Handle{node, volume.SnapshotID(id)}
	if id == "" || !h.ID.Valid() || len(validation.IsDNS1123Subdomain(node)) > 0 {
		return Handle{}, fmt.Errorf("%q is not the handle of a snapshot, which is NODE/ID", text)
	}
	return h, nil
}
