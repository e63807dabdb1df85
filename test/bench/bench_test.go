// Package bench_test measures each of Berth's speed targets beside its baseline, in
// one run. Run it with `make bench`.
package bench_test

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/pace"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
	"github.com/berth-storage/berth/test/script"
)

func TestMain(m *testing.M) {
	testenv.Isolate()
	if m.Run() == 0 && len(rows) > 0 {
		report()
	}
}

// machine has the real binary first on its path.
func machine(b *testing.B) *script.Machine {
	m := script.NewMachine(b, "../..")
	m.Env = append(m.Env, "PATH="+m.Expand("$REPO/bin:$PATH"))
	return m
}

func milliseconds(f func()) float64 {
	start := time.Now()
	f()
	return time.Since(start).Seconds() * 1000
}

// medians takes turns between the functions, which return their own times.
func medians(rounds int, fs ...func(round int) float64) []float64 {
	times := make([][]float64, len(fs))
	for round := range rounds {
		for i, f := range fs {
			times[i] = append(times[i], f(round))
		}
	}
	middle := make([]float64, len(fs))
	for i := range fs {
		middle[i] = slices.Sorted(slices.Values(times[i]))[rounds/2]
	}
	return middle
}

// serve runs the daemon until the returned function is called.
func serve(b *testing.B, m *script.Machine) (pid int, stop func()) {
	cmd := exec.CommandContext(
		context.Background(),
		m.Expand("$REPO/bin/berth"),
		"serve",
		"--plugin-socket",
		m.Dir+"/plugin.sock",
	)
	cmd.Env = m.Env
	log, err := cmd.StderrPipe()
	testenv.Must(b, err)
	testenv.Must(b, cmd.Start())
	_, _ = log.Read(make([]byte, 100)) // "ready"
	go func() { _, _ = io.Copy(io.Discard, log) }()
	return cmd.Process.Pid, func() {
		_ = cmd.Process.Signal(syscall.SIGTERM)
		_ = cmd.Wait()
	}
}

func BenchmarkNewVolume(b *testing.B) {
	m := machine(b)
	_, stop := serve(b, m)
	client := http.Client{
		Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", m.Dir+"/plugin.sock")
		}},
	}
	call := func(verb, body string) {
		request, _ := http.NewRequestWithContext(
			b.Context(),
			http.MethodPost,
			"http://berth/VolumeDriver."+verb,
			strings.NewReader(body),
		)
		reply, err := client.Do(request)
		testenv.Must(b, err)
		defer reply.Body.Close()
		if text, _ := io.ReadAll(reply.Body); reply.StatusCode != http.StatusOK {
			b.Fatalf("%s: %s", verb, text)
		}
	}
	quiet := func() { m.Must(b, "sync; sleep 0.15") }
	got := medians(31, func(int) float64 {
		defer m.Must(b, "umount shell; rm shell.img; rmdir shell")
		quiet()
		return milliseconds(func() {
			m.Must(b, "mkdir shell; truncate -s 1G shell.img; mkfs.ext4 -q shell.img; mount -o loop shell.img shell")
		})
	}, func(int) float64 {
		defer call("Remove", `{"Name": "v"}`)
		defer call("Unmount", `{"Name": "v", "ID": "1"}`)
		quiet()
		return milliseconds(func() {
			call("Create", `{"Name": "v", "Opts": {"size": "1Gi"}}`)
			call("Mount", `{"Name": "v", "ID": "1"}`)
		})
	})
	stop()
	add(
		"A new 1 GiB volume through `serve`",
		"truncate, mkfs.ext4 and mount in a shell",
		"ms",
		got[1],
		got[0],
		atMost(0.5),
	)

	testenv.Must(
		b,
		os.WriteFile(
			m.Dir+"/pod.yaml",
			[]byte(pod("p", "flexVolume: {driver: berth.dev/bounded, options: {size: 1Gi}}")),
			0o600,
		),
	)
	got = medians(31, func(int) float64 {
		defer m.Must(b, "umount shell; rm shell.img; rmdir shell")
		quiet()
		return milliseconds(func() {
			m.Must(
				b,
				`$REPO/test/bench/typical-driver mount $WORK/shell '{"size": "1024", "kubernetes.io/fsType": "ext4"}'`,
			)
		})
	}, func(int) float64 {
		defer m.Must(b, "berth delete pod p")
		quiet()
		return milliseconds(func() { m.Must(b, "berth apply -f pod.yaml") })
	})
	add("The same as a `berth apply` process", "a shell Flex driver that uses jq", "ms", got[1], got[0], atMost(1.0/3))
}

func pod(name, source string) string {
	return fmt.Sprintf("---\n{kind: Pod, metadata: {name: %s}, spec: {volumes: [{name: v, %s}]}}\n", name, source)
}

// dropNewLoops removes, in the end, the device nodes that the kernel adds meanwhile and
// would keep. It refuses for any that is in use.
func dropNewLoops(b *testing.B) {
	before, _ := filepath.Glob("/sys/block/loop*")
	b.Cleanup(func() {
		control, err := os.Open("/dev/loop-control")
		testenv.Must(b, err)
		defer control.Close()
		after, _ := filepath.Glob("/sys/block/loop*")
		pace.Each(after, func(path string) error {
			number, err := strconv.Atoi(strings.TrimPrefix(path, "/sys/block/loop"))
			if err != nil || slices.Contains(before, path) {
				return err
			}
			return unix.IoctlSetInt(int(control.Fd()), unix.LOOP_CTL_REMOVE, number)
		})
	})
}

func BenchmarkMany(b *testing.B) {
	testenv.Need(b)
	dropNewLoops(b)
	m := machine(b)
	each := map[int]float64{}
	for _, count := range []int{100, 1000} {
		var pods bytes.Buffer
		for i := range count {
			pods.WriteString(pod(fmt.Sprint("p", i), "emptyDir: {sizeLimit: 4Mi}"))
		}
		testenv.Must(b, os.WriteFile(m.Dir+"/pods.yaml", pods.Bytes(), 0o600))
		up := milliseconds(func() { m.Must(b, "berth apply -f pods.yaml") })
		if count == 1000 {
			atRest(b, m)
		}
		each[count] = (up + milliseconds(func() { m.Must(b, "berth delete -f pods.yaml") })) / float64(count)
	}
	add("1,000 volumes up and down, each", "100 volumes", "ms", each[1000], each[100], atMost(1.3))
}

func atRest(b *testing.B, m *script.Machine) {
	pid, stop := serve(b, m)
	defer stop()
	number := func(line string) float64 {
		n, err := strconv.ParseFloat(m.Must(b, fmt.Sprintf("cd /proc/%d; %s", pid, line)), 64)
		testenv.Must(b, err)
		return n
	}
	const cpu, rest = `awk '{sum += $1} END {printf "%.0f", sum}' task/*/schedstat`, 30 * time.Second
	time.Sleep(5 * time.Second)
	before := number(cpu)
	time.Sleep(rest)
	add(
		"`serve` at rest with 1,000 volumes",
		"the target",
		"% of a core",
		100*(number(cpu)-before)/float64(rest),
		0.1,
		atMost(1),
	)
	add("Its resident memory", "the target", "MiB", number(`awk '/VmRSS/ {print $2}' status`)/1024, 50, atMost(1))
}

func BenchmarkFlexMount(b *testing.B) {
	dir := testenv.Dir(b)
	cfg := &config.Config{
		Root:          dir + "/root",
		PluginDir:     dir + "/plugins",
		CollectDir:    dir + "/collect",
		DriverTimeout: time.Minute,
	}
	testenv.Must(b, cfg.Load())
	driver := testenv.Script(
		b,
		cfg.PluginDir,
		"bench/tmpfs",
		`case $1 in mount) mkdir -p "$2"; mount -t tmpfs tmpfs "$2" ;; unmount) umount "$2" ;; esac
		echo '{"status": "Success", "capabilities": {"attach": false}}'`,
	)
	m, err := node.Open(b.Context(), cfg)
	testenv.Must(b, err)
	defer m.Close()
	run := func(args ...string) { testenv.Must(b, exec.CommandContext(b.Context(), driver, args...).Run()) }
	got := medians(101, func(int) float64 {
		defer run("unmount", dir+"/direct")
		return milliseconds(func() { run("mount", dir+"/direct", "{}") })
	}, func(int) float64 {
		use := volume.Use{Target: dir + "/target", Owner: volume.OwnerApply}
		defer func() { testenv.Must(b, m.Unpublish(b.Context(), use.Target, use.Owner)) }()
		return milliseconds(func() {
			testenv.Must(
				b,
				m.Publish(b.Context(), volume.Spec{ID: "v", Name: "v", Driver: "bench/tmpfs", Pod: &volume.Pod{}}, use),
			)
		})
	})
	add("What the engine adds to a Flex mount", "the target", "ms", got[1]-got[0], 3, atMost(1))
}

func BenchmarkOwnership(b *testing.B) {
	m := machine(b)
	m.Must(
		b,
		`berth volume create v --size 2Gi; echo '`+pod(
			"keep",
			"persistentVolumeClaim: {claimName: v}",
		)+`' | berth apply -f -
		cd $(berth path keep v); for d in $(seq 100); do mkdir $d; (cd $d; seq 1000 | xargs touch); done`,
	)
	reset := func() { m.Must(b, "cd $(berth path keep v); chgrp -R 0 .; chmod -R g-rws .; sync") }
	path := m.Must(b, "berth path keep v")
	got := medians(5, func(int) float64 {
		reset()
		return milliseconds(func() { m.Must(b, "chgrp -R 7 "+path+"; chmod -R g+rwX "+path) })
	}, func(int) float64 {
		reset()
		defer m.Must(b, "berth delete pod p")
		return milliseconds(func() {
			m.Must(
				b,
				`echo '{kind: Pod, metadata: {name: p}, spec: {securityContext: {fsGroup: 7}, volumes: [{name: v, persistentVolumeClaim: {claimName: v}}]}}' | berth apply -f -`,
			)
		})
	})
	m.Must(b, "berth delete pod keep")
	add("A first fsGroup for 100,000 files", "chgrp -R and chmod -R", "ms", got[1], got[0], atMost(0.5))
}

// fio compares a volume with a directory of its pool.
func fio(b *testing.B, m *script.Machine, layout, pool string, targets [3]float64) {
	m.Must(
		b,
		"berth volume create v --size 1Gi -o layout="+layout+"; echo '"+pod(
			"p",
			"persistentVolumeClaim: {claimName: v}",
		)+"' | berth apply -f -; mkdir "+pool+"/plain",
	)
	defer m.Must(b, "berth delete pod p; berth volume rm v")
	dirs := []string{pool + "/plain", m.Must(b, "berth path p v")}
	for _, dir := range dirs {
		m.Must(b, "dd if=/dev/urandom of="+dir+"/file bs=1M count=512 oflag=direct conv=fsync")
	}
	for i, job := range [][2]string{
		{"sequential writes", "--rw=write --bs=1M --iodepth=8"}, {"4 KiB random reads", "--rw=randread --bs=4k --iodepth=32"}, {"4 KiB synced writes", "--rw=randwrite --bs=4k --fdatasync=1"},
	} {
		speed := func(dir string) func(int) float64 {
			return func(int) float64 {
				var result struct {
					Jobs []struct{ Read, Write struct{ BW float64 } }
				}
				out := m.Must(
					b,
					"fio --name=j --output-format=json --ioengine=libaio --direct=1 --size=512M --time_based --runtime=2 --filename="+dir+"/file "+job[1],
				)
				testenv.Must(b, json.Unmarshal([]byte(out), &result))
				return (result.Jobs[0].Read.BW + result.Jobs[0].Write.BW) / 1024
			}
		}
		got := medians(5, speed(dirs[0]), speed(dirs[1]))
		add(
			"fio, layout "+layout+": "+job[0],
			"the pool's own filesystem",
			"MiB/s",
			got[1],
			got[0],
			atLeast(targets[i]),
		)
	}
	if layout == "image" {
		cached := m.Must(b, "cat "+dirs[1]+"/file >/dev/null; fincore --bytes --noheadings --output RES "+pool+"/*.img")
		bytes, err := strconv.ParseFloat(cached, 64)
		testenv.Must(b, err)
		add(
			"The image's own page cache after a buffered read",
			"what was read",
			"MiB",
			bytes/(1<<20),
			512,
			atMost(0.01),
		)
	}
}

func BenchmarkIO(b *testing.B) {
	testenv.Need(b, "fio", "mkfs.btrfs")
	m := machine(b)
	fio(b, m, "image", m.Dir+"/root/pools/default", [3]float64{0.9, 0.7, 0.7})

	m = machine(b)
	device := testenv.Disk(b, m.Dir+"/disk", 4*volume.GiB)
	m.Must(
		b,
		"mkdir root pool; mkfs.btrfs -q "+device+"; mount "+device+` pool; btrfs quota enable pool; echo "pools: [{name: default, path: $WORK/pool}]" >root/config.yaml`,
	)
	defer m.Must(b, "umount pool")
	fio(b, m, "quota", m.Dir+"/pool", [3]float64{0.97, 0.97, 0.97})
}
