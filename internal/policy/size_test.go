package policy

import (
	"testing"

	"github.com/berth-storage/berth/internal/volume"
)

func TestSizeForFiles(t *testing.T) {
	for _, c := range []struct{ bytes, names, wanted int64 }{
		{0, 0, 64 * volume.MiB},
		{volume.GiB, 100, 1344 * volume.MiB},
		{10 * volume.GiB, 1000, 13 * volume.GiB},
		{0, 1_000_000, 20 * volume.GiB}, // Empty files need inodes.
	} {
		if got := SizeForFiles(c.bytes, c.names); got != c.wanted {
			t.Errorf("%d bytes in %d files get %s", c.bytes, c.names, volume.FormatSize(got))
		}
	}
}
