package cli_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"os"
	"testing"

	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
	"github.com/berth-storage/berth/test/script"
)

// A chain is a volume, v0, whose snapshots are handed on from v1 to v3. So each filesystem sends and receives.
type chain struct {
	*script.Machine
	t      *testing.T
	random *rand.Rand
	// mount is where a command gets the volume, and path is where it finds the data.
	mount, path string
	// data is what the volume should hold.
	data []byte
}

var chainPools = []filesystem.Type{filesystem.XFS, filesystem.Btrfs, filesystem.Ext4}

// TestAnyChainOfImportsGivesIdenticalBytes makes seeded writes, growth, snapshots, moves and imports of changes.
func TestAnyChainOfImportsGivesIdenticalBytes(t *testing.T) {
	testenv.Need(t, "mkfs.xfs", "mkfs.btrfs")
	m := script.NewMachine(t, "../..")
	for _, each := range chainPools {
		testenv.Filesystem(t, m.Dir+"/"+string(each), each, 4*volume.GiB)
		m.Must(t, fmt.Sprintf("berth pool create %s --path $WORK/%[1]s", each))
	}
	for seed, flags := range []string{"--block", "--block -o thin=true", "", "-o fsType=btrfs -o thin=true"} {
		c := &chain{Machine: m, t: t, random: rand.New(rand.NewPCG(uint64(seed), 0)), mount: "/v", path: "/v/data"}
		if seed < 2 {
			c.mount, c.path = "/dev/v", "/dev/v"
		}
		c.run(flags, seed)
	}
}

func (c *chain) run(flags string, firstPool int) {
	poolOf := func(i int) filesystem.Type { return chainPools[(firstPool+i)%len(chainPools)] }
	mib := 16
	c.Must(c.t, fmt.Sprintf("berth volume create v0 --size %dMi --pool %s %s", mib, poolOf(0), flags))
	since := ""
	for round := range 4 {
		switch c.random.IntN(3) {
		case 0:
			mib += 1 + c.random.IntN(8)
			c.Must(c.t, fmt.Sprintf("berth volume grow v0 --size %dMi", mib))
		case 1:
			which := c.random.IntN(4) * min(round, 1) // At first there is only v0.
			c.Must(c.t, fmt.Sprintf("berth volume move v%d --pool %s", which, poolOf(c.random.IntN(3))))
		}
		c.write(mib * int(volume.MiB) / 3)
		c.Must(c.t, fmt.Sprintf("berth snapshot create v0 --name s%d", round))
		for i := range 3 {
			c.Must(c.t, fmt.Sprintf("berth volume export v%d@s%d %s | berth volume import v%d --pool %s",
				i, round, since, i+1, poolOf(i+1)))
		}
		// Half of the time the last one is mounted for writing, so that its next import must compare it.
		c.Must(c.t, fmt.Sprintf("berth run -v v3:%s%s -- head -c %d %s >got", c.mount, []string{"", ":ro"}[round%2],
			len(c.data), c.path))
		if got, _ := os.ReadFile(c.Dir + "/got"); !bytes.Equal(got, c.data) {
			c.t.Fatalf("with %q, the last copy differs in round %d", flags, round)
		}
		since = fmt.Sprint("--since s", round)
	}
	c.Must(c.t, "berth volume rm --with-snapshots v0 v1 v2 v3")
}

// write changes some ranges below a limit, to random bytes or to zeros. In a filesystem it also frees some blocks.
func (c *chain) write(limit int) {
	line := "true"
	if c.mount != c.path {
		line = "rm -f /v/other; sync -f /v; head -c 500K /dev/urandom >/v/other"
	}
	for i := range 12 {
		piece := make([]byte, 1+c.random.IntN(1<<c.random.IntN(19)))
		if c.random.IntN(4) > 0 {
			_, _ = rand.NewChaCha8([32]byte{byte(c.random.Uint32())}).Read(piece) // It never fails.
		}
		offset := c.random.IntN(limit)
		c.data = append(c.data, make([]byte, max(0, offset+len(piece)-len(c.data)))...)
		copy(c.data[offset:], piece)
		testenv.Must(c.t, os.WriteFile(fmt.Sprint(c.Dir, "/piece", i), piece, 0o600))
		line += fmt.Sprintf("; dd if=piece%d of=%s bs=1M oflag=seek_bytes seek=%d conv=notrunc", i, c.path, offset)
	}
	c.Must(c.t, fmt.Sprintf("berth run -v v0:%s -- sh -ec '%s'", c.mount, line))
}
