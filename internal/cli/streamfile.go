package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/linux/durable"
	"github.com/berth-storage/berth/internal/stream"
)

// This file opens the files and pipes that streams go through.

// A streamFile lets Ctrl-C end a read or a write that waits for the other end of a pipe.
type streamFile struct {
	interrupt func(func() (int, error)) (int, error)
	file      *os.File
	written   int64
}

func newStreamFile(ctx context.Context, file *os.File) *streamFile {
	_, _ = unix.FcntlInt(file.Fd(), unix.F_SETPIPE_SZ, 1<<20) // A larger pipe is quicker. Other files have no size.
	return &streamFile{interrupt: func(f func() (int, error)) (int, error) { return interruptible(ctx, f) }, file: file}
}

func (s *streamFile) Read(p []byte) (int, error) {
	return s.interrupt(func() (int, error) { return s.file.Read(p) })
}

func (s *streamFile) Write(p []byte) (int, error) {
	n, err := s.interrupt(func() (int, error) { return s.file.Write(p) })
	if s.written += int64(n); errors.Is(err, unix.EPIPE) {
		return n, errors.New("the command that was reading the stream has ended")
	}
	return n, err
}

func isStandard(path string) bool { return path == "" || path == "-" }

// openInterruptibly opens a file, which may be a named pipe that has no other end yet.
func openInterruptibly(ctx context.Context, path string, flag int) (*os.File, error) {
	return interruptible(ctx, func() (*os.File, error) { return os.OpenFile(path, flag, 0) })
}

// readStream calls read with a file or, for "" and "-", with standard input.
func readStream(ctx context.Context, path string, read func(io.Reader) error) (err error) {
	file := os.Stdin
	if !isStandard(path) {
		if file, err = openInterruptibly(ctx, path, os.O_RDONLY); err != nil {
			return err
		}
		defer file.Close()
	}
	if term.IsTerminal(int(file.Fd())) {
		return errors.New("a stream cannot come from a terminal; pipe it in, or name its file with -f")
	}
	return read(newStreamFile(ctx, file))
}

// writeStream calls write with a file or, for "" and "-", with standard output. It returns how much was written.
func writeStream(ctx context.Context, path string, onlyChanges bool, write func(io.Writer) error) (int64, error) {
	if isStandard(path) {
		return writeTo(ctx, os.Stdout, write)
	}
	if info, err := os.Stat(path); err != nil || info.Mode().IsRegular() {
		return replaceFile(ctx, path, onlyChanges, write)
	} else if info.Mode()&(os.ModeNamedPipe|os.ModeCharDevice) == 0 {
		return 0, fmt.Errorf("%s is not a file that a stream can be written to", path)
	}
	file, err := openInterruptibly(ctx, path, os.O_WRONLY)
	if err != nil {
		return 0, err
	}
	defer file.Close()
	return writeTo(ctx, file, write)
}

func writeTo(ctx context.Context, file *os.File, write func(io.Writer) error) (int64, error) {
	if term.IsTerminal(int(file.Fd())) {
		return 0, errors.New("a stream is not written to a terminal; pipe it to a command, or name a file with -f")
	}
	to := newStreamFile(ctx, file)
	if err := write(to); err != nil {
		return 0, err
	}
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return to.written, err
	}
	return to.written, file.Sync()
}

// checkReplaceable fails unless a path is free, or has an earlier export that the new stream can take the place of.
// Changes take only the place of other changes, since they are of no use without a whole export.
func checkReplaceable(path string, onlyChanges bool) error {
	old, err := os.Open(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return fmt.Errorf("%s cannot be read, so it was not replaced: %w", path, errors.Unwrap(err))
	}
	defer old.Close()
	info, err := old.Stat()
	switch {
	case err != nil:
		return err
	case !stream.StartsIn(old):
		return fmt.Errorf("%s exists, and is not an earlier export, so it was not replaced", path)
	case !onlyChanges || info.Size() == 0:
		return nil
	}
	r, err := stream.NewReader(io.NewSectionReader(old, 0, info.Size()))
	if err != nil {
		return fmt.Errorf("%s may be a whole export, so it was not replaced with changes: %w", path, err)
	} else if r.Header.Base == nil {
		return fmt.Errorf("%s is a whole export, and changes are of no use without one, so it was not replaced; "+
			"write them to another file", path)
	}
	return nil
}

// replaceFile gives a file its name only once it is whole and durable, so a failure leaves an earlier one as it was.
func replaceFile(ctx context.Context, path string, onlyChanges bool, write func(io.Writer) error) (int64, error) {
	path, err := config.Resolve(path)
	if err != nil {
		return 0, err
	}
	if err := checkReplaceable(path, onlyChanges); err != nil {
		return 0, err
	}
	draft, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*.partial")
	if err != nil {
		return 0, fmt.Errorf("%s cannot be written: %w", path, errors.Unwrap(err))
	}
	defer draft.Close()
	written, err := writeTo(ctx, draft, write)
	if err == nil {
		err = durable.Rename(draft.Name(), path)
	}
	if err != nil {
		_ = os.Remove(draft.Name())
	}
	return written, err
}
