package bench_test

import "testing"

// BenchmarkNewVolume times a volume from the request until it is mounted.
func BenchmarkNewVolume(b *testing.B) {
	const rounds = 31
	m := newMachine(b)
	timeAfterRest := func(f func()) float64 {
		m.Must(b, "sync; sleep 0.15")
		return elapsed(f)
	}
	byScript := func(script string) func() float64 {
		return func() float64 {
			defer m.Must(b, "umount shell; rm shell.img; rmdir shell")
			return timeAfterRest(func() { m.Must(b, script) })
		}
	}

	d := serve(b, m)
	const shell = "mkdir shell; truncate -s 1G shell.img; mkfs.ext4 -q shell.img; mount -o loop shell.img shell"
	baseline, berth := compare(rounds, byScript(shell), func() float64 {
		defer d.call("Remove", `{"Name": "v"}`)
		defer d.call("Unmount", `{"Name": "v", "ID": "1"}`)
		return timeAfterRest(func() {
			d.call("Create", `{"Name": "v", "Opts": {"size": "1Gi"}}`)
			d.call("Mount", `{"Name": "v", "ID": "1"}`)
		})
	})
	d.stop()
	report(row{
		work: "A new 1 GiB volume through `serve`", berth: berth, unit: "ms",
		against: "truncate, mkfs.ext4 and mount in a shell", baseline: baseline, target: atMost(0.5),
	})

	writeManifest(b, m, "pod.yaml", 1, func(int) string {
		return pod("p", "flexVolume: {driver: berth.dev/bounded, options: {size: 1Gi}}")
	})
	const flex = `$REPO/test/bench/typical-driver mount $WORK/shell '{"size": "1024", "kubernetes.io/fsType": "ext4"}'`
	baseline, berth = compare(rounds, byScript(flex), func() float64 {
		defer m.Must(b, "berth delete pod p")
		return timeAfterRest(func() { m.Must(b, "berth apply -f pod.yaml") })
	})
	report(row{
		work: "The same as a `berth apply` process", berth: berth, unit: "ms",
		against: "a shell Flex driver that uses jq", baseline: baseline, target: atMost(1.0 / 3),
	})
}
