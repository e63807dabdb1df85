package filesystem

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/google/uuid"
)

// Unwritten returns the bytes that the btrfs mounted at dir has accepted from writers and has not written out yet.
// Unlike other filesystems, it shows those as free in statfs, and so can fill up while it looks empty. The result is 0
// if the kernel does not tell.
func Unwritten(dir string) int64 {
	f, err := os.Open(dir)
	if err != nil {
		return 0
	}
	defer f.Close()
	const fsInfo, fsid = 0x8400941f, 16 // BTRFS_IOC_FS_INFO
	info := make([]byte, 1024)
	if ioctl(f, fsInfo, info) != nil {
		return 0
	}
	allocation := filepath.Join("/sys/fs/btrfs", uuid.UUID(info[fsid:]).String(), "allocation")
	read := func(name string) int64 {
		text, _ := os.ReadFile(filepath.Join(allocation, name)) // A filesystem has either data or mixed, never both.
		n, _ := strconv.ParseInt(strings.TrimSpace(string(text)), 10, 64)
		return n
	}
	// In mixed mode the figure includes the reserve for metadata, which statfs does leave out.
	mixed := max(0, read("mixed/bytes_may_use")-read("global_rsv_reserved")) + read("mixed/bytes_reserved")
	return mixed + read("data/bytes_may_use") + read("data/bytes_reserved")
}
