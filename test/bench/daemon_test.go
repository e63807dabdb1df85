package bench_test

import (
	"bufio"
	"context"
	"io"
	"net"
	"net/http"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/test/script"
)

// A daemon is a running `berth serve`.
type daemon struct {
	b      *testing.B
	pid    int
	plugin http.Client
	stop   func()
}

// serve starts the daemon, and waits until it is ready. It is stopped when the benchmark ends, at the latest.
func serve(b *testing.B, m *script.Machine) *daemon {
	socket := m.Dir + "/plugin.sock"
	cmd := exec.CommandContext(context.Background(), m.Expand("$REPO/bin/berth"), "serve", "--plugin-socket", socket)
	cmd.Env = m.Env
	log, err := cmd.StderrPipe()
	testenv.Must(b, err)
	testenv.Must(b, cmd.Start())
	dial := func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}
	d := &daemon{b: b, pid: cmd.Process.Pid, plugin: http.Client{Transport: &http.Transport{DialContext: dial}}}
	d.stop = sync.OnceFunc(func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		_ = cmd.Wait()
	})
	b.Cleanup(d.stop)
	for lines := bufio.NewScanner(log); !strings.Contains(lines.Text(), "ready"); {
		if !lines.Scan() {
			b.Fatal("berth serve ended before it was ready")
		}
	}
	go func() { _, _ = io.Copy(io.Discard, log) }()
	return d
}

// call sends the volume plugin a request, as Docker would.
func (d *daemon) call(verb, body string) {
	url := "http://berth/VolumeDriver." + verb
	request, err := http.NewRequestWithContext(d.b.Context(), http.MethodPost, url, strings.NewReader(body))
	testenv.Must(d.b, err)
	reply, err := d.plugin.Do(request)
	testenv.Must(d.b, err)
	defer reply.Body.Close()
	if text, _ := io.ReadAll(reply.Body); reply.StatusCode != http.StatusOK {
		d.b.Fatalf("%s: %s", verb, text)
	}
}

// cpu returns the processor time that the daemon has used so far.
func (d *daemon) cpu() time.Duration {
	// This is the clock id that clock_getcpuclockid(3) returns.
	const schedulerClock = 2
	var now unix.Timespec
	testenv.Must(d.b, unix.ClockGettime(int32(^d.pid<<3|schedulerClock), &now))
	return time.Duration(now.Nano())
}

// awaitIdle returns once the daemon has finished reacting to a change.
func (d *daemon) awaitIdle() {
	const longerThanItsPauses, nextToNothing = 120 * time.Millisecond, 200 * time.Microsecond
	for {
		before := d.cpu()
		time.Sleep(longerThanItsPauses)
		if d.cpu()-before < nextToNothing {
			return
		}
	}
}
