//go:build failpoints

package failpoint

import (
	"fmt"
	"os"
	"runtime"
	"strconv"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

var (
	killAt, _ = strconv.ParseInt(os.Getenv(Count), 10, 64)
	passed    atomic.Int64
)

// Around passes the failure point before a side effect, and returns a function that passes the one after it.
func Around() (after func()) {
	_, file, line, _ := runtime.Caller(1)
	pass := func(side string) {
		if passed.Add(1) != killAt {
			return
		}
		if log, err := os.OpenFile(os.Getenv(Log), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o600); err == nil {
			fmt.Fprintf(log, "%s %s:%d\n", side, file, line)
		}
		_ = unix.Kill(os.Getpid(), unix.SIGKILL)
		select {}
	}
	pass("before")
	return func() { pass("after") }
}
