package crypt

import (
	"context"
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/tool"
)

// This file runs cryptsetup.

// These are the paths at which cryptsetup finds the files that it inherits.
const (
	headerFile    = "/proc/self/fd/3"
	firstKeyFile  = "/proc/self/fd/4"
	secondKeyFile = "/proc/self/fd/5"
)

// derivations has one element for each run of cryptsetup that derives a key. Its capacity bounds their memory.
var derivations = make(chan struct{}, 2)

// cryptsetup runs that program with the header and the keys as its files.
func (h *Header) cryptsetup(ctx context.Context, keys []Key, args ...string) (string, error) {
	files := []*os.File{h.file}
	for _, key := range keys {
		f, err := memoryFile([]byte(key.Passphrase))
		if err != nil {
			return "", err
		}
		defer f.Close()
		files = append(files, f)
	}
	if len(keys) > 0 {
		select {
		case derivations <- struct{}{}:
			defer func() { <-derivations }()
		case <-ctx.Done():
			return "", context.Cause(ctx)
		}
	}
	return cryptsetup(ctx, files, args...)
}

func cryptsetup(ctx context.Context, files []*os.File, args ...string) (string, error) {
	// In a container, cryptsetup would wait for ever for an answer from the host's udev.
	with := tool.Extras{Files: files, Env: []string{"DM_DISABLE_UDEV=1"}}
	return tool.RunWith(ctx, with, "cryptsetup", slices.Concat([]string{"--batch-mode"}, args)...)
}

func memoryFile(contents []byte) (*os.File, error) {
	fd, err := unix.MemfdCreate("berth-crypt", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	f := os.NewFile(uintptr(fd), "a file in memory")
	if _, err := f.Write(contents); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}
