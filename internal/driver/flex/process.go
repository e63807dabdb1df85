package flex

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/failpoint"
)

// An exit is how a driver's process ended.
type exit struct {
	stdout, stderr []byte
	code           int // It is -1 if a signal ended the process.
	stopped        bool
}

// A Launcher starts a program, for instance in other namespaces. It is called
// on a locked thread, which lives until the program has been waited for.
type Launcher func(*exec.Cmd) error

// execute runs a driver and returns when it exits, even if it leaves a daemon running. If the context ends first, the
// driver's whole process group is killed.
func execute(ctx context.Context, launch Launcher, path string, args []string) (exit, error) {
	defer failpoint.Around()()
	cmd := exec.CommandContext(ctx, path, args...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGKILL}
	cmd.Dir = "/"
	var e exit
	cmd.Cancel = func() error {
		e.stopped = true
		return unix.Kill(-cmd.Process.Pid, unix.SIGKILL)
	}
	stdout, err := newCapture()
	if err != nil {
		return e, err
	}
	stderr, err := newCapture()
	if err != nil {
		stdout.finish(launch)
		return e, err
	}
	cmd.Stdout, cmd.Stderr = stdout.write, stderr.write

	runtime.LockOSThread() // Pdeathsig fires when the thread that started the driver exits.
	if err = launch(cmd); err == nil {
		_ = cmd.Wait() // ProcessState has the outcome.
		e.code = cmd.ProcessState.ExitCode()
	}
	runtime.UnlockOSThread()
	e.stdout, e.stderr = stdout.finish(launch), stderr.finish(launch)
	return e, err
}

// captureLimit is how many bytes are kept from the start of a stream, and again from its end.
const captureLimit = 64 << 10

// A capture reads one stream into bounded memory.
type capture struct {
	read, write *os.File
	head, tail  []byte
	truncated   bool
	done        chan error
}

func newCapture() (*capture, error) {
	c := &capture{done: make(chan error, 1)}
	var err error
	if c.read, c.write, err = os.Pipe(); err != nil {
		return nil, err
	}
	go func() {
		_, err := io.Copy(c, struct{ io.Reader }{c.read})
		c.done <- err
	}()
	return c, nil
}

func (c *capture) Write(data []byte) (int, error) {
	n := min(len(data), captureLimit-len(c.head))
	c.head, c.tail = append(c.head, data[:n]...), append(c.tail, data[n:]...)
	if len(c.tail) > 2*captureLimit {
		c.tail, c.truncated = c.tail[:copy(c.tail, c.tail[len(c.tail)-captureLimit:])], true
	}
	return len(data), nil
}

// finish returns what the driver wrote before it exited.
func (c *capture) finish(launch Launcher) []byte {
	defer c.read.Close()
	_ = c.write.Close()
	_ = c.read.SetReadDeadline(time.Now())
	if err := <-c.done; err != nil && !c.drain() {
		// A daemon that the driver started still has the write end. It must outlive Berth, and would die of SIGPIPE
		// without a reader, so a cat process takes over the read end.
		cat := exec.Command("cat") //nolint:noctx // it ends when the daemon does
		cat.Stdin, cat.Dir, cat.SysProcAttr = c.read, "/", &syscall.SysProcAttr{Setsid: true}
		_ = unix.SetNonblock(int(c.read.Fd()), false)
		if launch(cat) == nil {
			go func() { _ = cat.Wait() }()
		}
	}
	if !c.truncated {
		return append(c.head, c.tail...)
	}
	// Cut at word boundaries, because the redactor would not recognise half of a secret.
	head := c.head[:bytes.LastIndexAny(c.head, " \n")+1]
	tail := c.tail[max(0, bytes.IndexAny(c.tail, " \n{")):]
	return slices.Concat(head, []byte("\n[...]\n"), tail)
}

// drain reads what is in the pipe now, and reports whether all writers have closed it.
func (c *capture) drain() (ended bool) {
	conn, err := c.read.SyscallConn()
	if err != nil {
		return false
	}
	_ = conn.Control(func(fd uintptr) {
		buf := make([]byte, 32<<10)
		for range 64 { // This reads more than a pipe holds, but stops even if a daemon keeps writing.
			n, err := unix.Read(int(fd), buf)
			if errors.Is(err, unix.EINTR) {
				continue
			} else if n <= 0 {
				ended = err == nil
				return
			}
			_, _ = c.Write(buf[:n])
		}
	})
	return ended
}
