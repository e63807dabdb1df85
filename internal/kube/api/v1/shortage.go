package v1

import "github.com/berth-storage/berth/internal/volume"

// A Shortage is a measurement of a mounted volume that grows by itself, and that is running short. Its sizes are in
// bytes.
type Shortage struct {
	// Volume names the volume on the node.
	Volume volume.ID `json:"volume"`
	// Capacity is the size that the volume had when it was measured.
	Capacity int64  `json:"capacity"`
	Bytes    Supply `json:"bytes"`
	Inodes   Supply `json:"inodes"`
	// Least is the size to which the volume's filesystem rounds a smaller growth up.
	Least int64 `json:"least"`
	// Most is the largest size for which the volume's pool has room.
	Most int64 `json:"most"`
}

// A Supply is what a filesystem has of bytes, or of inodes.
type Supply struct {
	// Total is zero if the filesystem has no fixed number of them.
	Total int64 `json:"total"`
	Free  int64 `json:"free"`
	// Rate is how many it has lately been using up each second.
	Rate int64 `json:"rate"`
}
