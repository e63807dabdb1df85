package lock

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// People remove lock files that look stale, and a missing file must not make a live holder appear dead. So each lock
// also has an anchor, which is a byte-range lock on the parent of the directory of lock files. The byte is chosen by a
// hash of the lock's name. That directory cannot be removed while Berth uses it.
//
// A directory supports only shared locks, so a process locks its byte and then checks that no other has it too. The
// lock files are still needed, because they serialise those two steps, and older versions use only them.

func anchorOf(path string) (*os.File, *unix.Flock_t, error) {
	sum := sha256.Sum256([]byte(filepath.Base(path)))
	dir, err := os.Open(filepath.Dir(filepath.Dir(path)))
	return dir, &unix.Flock_t{Type: unix.F_RDLCK, Start: int64(binary.LittleEndian.Uint64(sum[:]) >> 2), Len: 1}, err
}

// takeAnchor fails with ErrHeld if somebody else has the anchor.
func takeAnchor(path string) (*os.File, error) {
	dir, span, err := anchorOf(path)
	if err != nil {
		return nil, err
	}
	if err = unix.FcntlFlock(dir.Fd(), unix.F_OFD_SETLK, span); err == nil && lockedByOther(dir, span) {
		err = ErrHeld
	}
	if err != nil {
		dropAnchor(dir)
		return nil, err
	}
	return dir, nil
}

func dropAnchor(dir *os.File) {
	// Unlock explicitly, because closing is not enough while a forked child still has the descriptor.
	_ = unix.FcntlFlock(dir.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK})
	_ = dir.Close()
}

// anchored reports whether any process holds the anchor. It returns true if it cannot tell.
func anchored(path string) bool {
	dir, span, err := anchorOf(path)
	if err != nil {
		return !errors.Is(err, os.ErrNotExist)
	}
	defer dir.Close()
	return lockedByOther(dir, span)
}

func lockedByOther(dir *os.File, span *unix.Flock_t) bool {
	span.Type = unix.F_WRLCK // A write lock would conflict with any other lock.
	return unix.FcntlFlock(dir.Fd(), unix.F_OFD_GETLK, span) != nil || span.Type != unix.F_UNLCK
}
