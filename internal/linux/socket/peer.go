package socket

import (
	"errors"
	"net"
	"time"

	"golang.org/x/sys/unix"
)

// ServeEach lets a server that accepts only a net.Listener learn which process is calling. For each connection it calls
// serve with a listener that yields just that connection, and with the peer's PID. The PID is 0 if the peer is not
// visible from this PID namespace. ServeEach returns when the listener is closed.
func ServeEach(listener net.Listener, serve func(connection net.Listener, pid int)) {
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil { // Errors such as running out of file descriptors are temporary.
			time.Sleep(100 * time.Millisecond)
			continue
		}
		go serve(&singleListener{conn: conn}, peerPID(conn))
	}
}

func peerPID(conn net.Conn) (pid int) {
	local, ok := conn.(*net.UnixConn)
	if !ok {
		return 0
	}
	raw, err := local.SyscallConn()
	if err != nil {
		return 0
	}
	_ = raw.Control(func(fd uintptr) {
		if who, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED); err == nil {
			pid = int(who.Pid)
		}
	})
	return pid
}

// singleListener yields one connection. Closing the listener leaves the connection open.
type singleListener struct {
	conn     net.Conn
	accepted bool
}

func (s *singleListener) Accept() (net.Conn, error) {
	if s.accepted {
		return nil, net.ErrClosed
	}
	s.accepted = true
	return s.conn, nil
}

func (s *singleListener) Addr() net.Addr { return s.conn.LocalAddr() }
func (s *singleListener) Close() error   { return nil }
