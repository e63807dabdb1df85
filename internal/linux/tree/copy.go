package tree

import (
	"context"
	"io/fs"
	"path/filepath"
	"syscall"

	"github.com/berth-storage/berth/internal/linux/tool"
)

// Copy makes the directory to a copy of from, which nobody may change meanwhile. It keeps owners, modes, times, links,
// extended attributes and holes, and shares blocks where the filesystem can. It does not flush the copy.
func Copy(ctx context.Context, from, to string) error {
	_, err := tool.Run(ctx, "cp", "--archive", "--preserve=xattr", "--reflink=auto", "--one-file-system",
		"--no-target-directory", "--", from, to)
	return err
}

// Size returns how many bytes the blocks of the tree at root add up to. Root is a directory, or a link to one. Nobody
// may change the tree meanwhile.
func Size(root string) (bytes int64, err error) {
	seen := map[uint64]bool{}
	err = filepath.WalkDir(root+"/", func(_ string, entry fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		info, err := entry.Info()
		if err != nil {
			return err
		}
		if st := info.Sys().(*syscall.Stat_t); !seen[st.Ino] {
			bytes += st.Blocks * 512
			if st.Nlink > 1 {
				seen[st.Ino] = true
			}
		}
		return nil
	})
	return bytes, err
}
