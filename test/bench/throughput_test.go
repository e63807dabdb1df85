package bench_test

import (
	"encoding/json"
	"strconv"
	"testing"

	"github.com/berth-storage/berth/internal/pool"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
	"github.com/berth-storage/berth/test/script"
)

// A fioJob is one pattern of reads or writes.
type fioJob struct {
	name, flags string
	// imageShare is the part of the pool's own speed that an image must reach.
	imageShare float64
}

var fioJobs = []fioJob{
	{"sequential writes", "--rw=write --bs=1M --iodepth=8", 0.9},
	{"4 KiB random reads", "--rw=randread --bs=4k --iodepth=32", 0.7},
	{"4 KiB synced writes", "--rw=randwrite --bs=4k --fdatasync=1", 0.7},
}

// quotaShare is the part of the pool's own speed that a directory under a quota must reach in every job.
const quotaShare = 0.97

// BenchmarkIO compares reads and writes in a volume of each layout with those in a plain directory of its pool.
func BenchmarkIO(b *testing.B) {
	testenv.Need(b, "fio", "mkfs.btrfs")
	m := newMachine(b)
	measureLayout(b, m, pool.LayoutImage, m.Dir+"/root/pools/default")

	m = newMachine(b)
	device := testenv.Disk(b, m.Dir+"/disk", 4*volume.GiB)
	m.Must(b, "mkdir root pool; mkfs.btrfs -q "+device+"; mount "+device+" pool")
	defer m.Must(b, "umount pool")
	m.Must(b, `btrfs quota enable pool; echo "pools: [{name: default, path: $WORK/pool}]" >root/config.yaml`)
	measureLayout(b, m, pool.LayoutQuota, m.Dir+"/pool")
}

func measureLayout(b *testing.B, m *script.Machine, layout pool.Layout, poolDir string) {
	m.Must(b, "berth volume create v --size 1Gi -o layout="+string(layout)+"; mkdir "+poolDir+"/plain")
	apply(b, m, podWithClaim("p", "v"))
	defer m.Must(b, "berth delete pod p; berth volume rm v")
	plainFile, volumeFile := poolDir+"/plain/file", m.Must(b, "berth path p v")+"/file"
	for _, file := range []string{plainFile, volumeFile} {
		m.Must(b, "dd if=/dev/urandom of="+file+" bs=1M count=512 oflag=direct conv=fsync")
	}
	for _, job := range fioJobs {
		baseline, berth := compare(5,
			func() float64 { return job.run(b, m, plainFile) },
			func() float64 { return job.run(b, m, volumeFile) })
		share := quotaShare
		if layout == pool.LayoutImage {
			share = job.imageShare
		}
		report(row{
			work: "fio, layout " + string(layout) + ": " + job.name, berth: berth, unit: "MiB/s",
			against: "the pool's own filesystem", baseline: baseline, target: atLeast(share),
		})
	}
	if layout == pool.LayoutImage {
		m.Must(b, "cat "+volumeFile+" >/dev/null")
		cached, err := strconv.ParseFloat(m.Must(b, "fincore --bytes --noheadings --output RES "+poolDir+"/*.img"), 64)
		testenv.Must(b, err)
		report(row{
			work: "The image's own page cache after a buffered read", berth: cached / (1 << 20), unit: "MiB",
			against: "what was read", baseline: 512, target: atMost(0.01),
		})
	}
}

// run returns the job's speed on a file, in MiB/s.
func (job fioJob) run(b *testing.B, m *script.Machine, file string) float64 {
	const fio = "fio --name=j --output-format=json --ioengine=libaio --direct=1 --size=512M --time_based --runtime=2"
	var result struct {
		Jobs []struct{ Read, Write struct{ BW float64 } }
	}
	testenv.Must(b, json.Unmarshal([]byte(m.Must(b, fio+" --filename="+file+" "+job.flags)), &result))
	return (result.Jobs[0].Read.BW + result.Jobs[0].Write.BW) / 1024
}
