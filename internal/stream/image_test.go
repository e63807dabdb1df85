package stream

import (
	"bytes"
	"crypto/rand"
	"os"
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/linux/filesystem"
	"github.com/berth-storage/berth/internal/testenv"
	"github.com/berth-storage/berth/internal/volume"
)

func imageHeader(kind Kind, size int64) Header {
	return Header{Volume: Settings{Kind: kind, Capacity: size}, Snapshot: someSnapshot, Size: size}
}

func randomBytes(n int64) []byte {
	data := make([]byte, n)
	_, _ = rand.Read(data) // It never fails.
	return data
}

func shell(t *testing.T, dir, line string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", line)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v: %s", line, err, out)
	}
	return string(out)
}

func TestSharedBlocksAreNotRead(t *testing.T) {
	for _, fsType := range []filesystem.Type{filesystem.XFS, filesystem.Btrfs} {
		dir := testenv.Dir(t, "mkfs."+string(fsType)) + "/pool"
		testenv.Filesystem(t, dir, fsType, 320*volume.MiB)
		// The changes lie in different windows, and one of them is a hole.
		shell(t, dir, `for at in 0 511 1500; do dd if=/dev/urandom of=old bs=1M seek=$at count=2; done; sync old
			cp --reflink=always old new; cp --reflink=never old received
			dd if=/dev/urandom of=new bs=4K seek=131071 count=2 conv=notrunc; fallocate -p -o 1500M -l 4K new`)
		difference := Difference{New: dir + "/new", Old: dir + "/old", Twin: dir + "/old"}
		if work, err := difference.Work(t.Context()); err != nil || work != 3*blockSize {
			t.Errorf("on %s, three changed blocks need %d bytes of work: %v", fsType, work, err)
		}
		testenv.Must(t, apply(t, send(t, imageHeader(Raw, 1502*volume.MiB), difference), dir+"/received"))
		shell(t, dir, "for at in 0 511M 1500M; do cmp -i $at -n 2M new received; done")
	}
}

func TestAHugeHoleTakesNoTime(t *testing.T) {
	dir := t.TempDir()
	shell(t, dir, "echo end | dd of=new bs=1G seek=8000; truncate -r new received")
	info, err := os.Stat(dir + "/new")
	testenv.Must(t, err)
	testenv.Must(t, apply(t, send(t, imageHeader(Raw, info.Size()), Difference{New: dir + "/new"}), dir+"/received"))
	if end := shell(t, dir, "tail -c 4 received"); end != "end\n" {
		t.Errorf("the copy ends in %q", end)
	}
}

// A receiver may have zeros in its base's free blocks, or may have the very bytes that the sender has there.
func TestFreeBlocksAreLeftOutAndNeverAssumed(t *testing.T) {
	const size = 9 * volume.GiB // That has a second block of group descriptors.
	dir := testenv.Dir(t, "mkfs.ext4", "debugfs", "e2fsck")
	secret := randomBytes(volume.MiB)
	testenv.Must(t, os.WriteFile(dir+"/secret", secret, 0o600))
	shell(t, dir, `truncate -s 9G old from-zeros; head -c 1M /dev/zero >zeros
		mkfs.ext4 -q -b 4096 -N 1000 -J size=4 -O 64bit,meta_bg,^resize_inode,metadata_csum -E lazy_journal_init=1 old
		printf '%s\n' 'write secret kept' 'write secret a' 'write secret b' 'rm a' 'rm b' | debugfs -w -f - old
		cp old new; cp old from-bytes
		printf '%s\n' 'write secret again' 'write /dev/null empty' 'fallocate empty 0 255' | debugfs -w -f - new`)
	whole := send(t, imageHeader(Ext4, size), Difference{New: dir + "/old", LeaveOutFreeBlocks: true})
	if length := int64(len(whole)); length < volume.MiB || length > volume.MiB+100_000 {
		t.Errorf("one file of 1 MiB, beside two deleted ones, makes a stream of %d bytes", length)
	}
	testenv.Must(t, apply(t, whole, dir+"/from-zeros"))
	difference := Difference{New: dir + "/new", Old: dir + "/old", LeaveOutFreeBlocks: true}
	changes := send(t, imageHeader(Ext4, size), difference)
	for _, received := range []string{"from-zeros", "from-bytes"} {
		testenv.Must(t, apply(t, changes, dir+"/"+received))
		shell(t, dir, "image="+received+`; e2fsck -fn $image
			for file in kept again; do debugfs -R "cat $file" $image | cmp - secret; done`)
	}

	// The bitmaps of a filesystem that has a journal to replay may be out of date.
	shell(t, dir, "debugfs -w -R 'feature needs_recovery' old")
	dirty := send(t, imageHeader(Ext4, size), Difference{New: dir + "/old", LeaveOutFreeBlocks: true})
	if int64(len(dirty)) < 2*volume.MiB {
		t.Errorf("a filesystem that needs recovery makes a stream of only %d bytes", len(dirty))
	}
}

func TestZerosBecomeHoles(t *testing.T) {
	dir := t.TempDir()
	data := append(make([]byte, volume.MiB), 1)
	testenv.Must(t, os.WriteFile(dir+"/new", data, 0o600))
	testenv.Must(t, os.WriteFile(dir+"/old", randomBytes(volume.MiB+1), 0o600))
	_, err := Copy(t.Context(), Difference{New: dir + "/new", Old: dir + "/old"}, dir+"/old", nil)
	testenv.Must(t, err)
	var st unix.Stat_t
	testenv.Must(t, unix.Stat(dir+"/old", &st))
	if got, _ := os.ReadFile(dir + "/old"); !bytes.Equal(got, data) || st.Blocks*512 > 4*blockSize {
		t.Errorf("the copy differs, or takes %d bytes", st.Blocks*512)
	}
}
