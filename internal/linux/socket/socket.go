// Package socket listens on Unix sockets that only their owner can use.
package socket

import (
	"context"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"syscall"

	"golang.org/x/sys/unix"
)

// Listen listens on a Unix socket at path. It replaces a socket that a dead process left there, but no other file.
func Listen(ctx context.Context, path string) (net.Listener, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	if info, err := os.Lstat(path); err == nil && info.Mode().Type() == fs.ModeSocket {
		if conn, err := new(net.Dialer).DialContext(ctx, "unix", path); err == nil {
			_ = conn.Close()
			return nil, fmt.Errorf("another process is listening on %s", path)
		}
		_ = os.Remove(path) // If this fails, Listen fails below and reports why.
	}
	// The file takes its mode from the socket, so it is private from the start.
	config := net.ListenConfig{Control: func(_, _ string, conn syscall.RawConn) (err error) {
		if failed := conn.Control(func(fd uintptr) { err = unix.Fchmod(int(fd), 0o600) }); failed != nil {
			return failed
		}
		return err
	}}
	return config.Listen(ctx, "unix", path)
}
