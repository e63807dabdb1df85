package tree

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
	"syscall"
)

// Stamp returns a text that changes with any change to a directory's files, and reads none of their data. It goes by
// the times of their last changes, which only the kernel sets.
func Stamp(ctx context.Context, dir string) (string, error) {
	digest := sha256.New()
	err := filepath.Walk(dir+"/", func(path string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		st := info.Sys().(*syscall.Stat_t)
		_, _ = fmt.Fprintf(digest, "%q %d %d %d\n", strings.TrimPrefix(path, dir), st.Ino, st.Size, st.Ctim.Nano())
		return context.Cause(ctx)
	})
	return fmt.Sprintf("%x", digest.Sum(nil)), err
}
