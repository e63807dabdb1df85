package volume

// A Supply is what a filesystem has of one thing that it can run out of: bytes or inodes.
type Supply struct {
	// Total is zero if the filesystem has no fixed number of them.
	Total, Free int64
	// Rate is how many it has lately been using up each second.
	Rate int64
}

// A Fill is one measurement of a mounted volume: how full it is, and how fast it is filling.
type Fill struct {
	// Capacity is the size that the volume had when it was measured.
	Capacity      int64
	Bytes, Inodes Supply
}

// A GrowthRange holds the sizes to which a volume in a pool can grow just now.
type GrowthRange struct {
	// Least is the size to which its filesystem rounds a smaller growth up.
	Least int64
	// Most is the largest size for which its pool has room.
	Most int64
}
