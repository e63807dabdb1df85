package host

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"

	"github.com/opencontainers/selinux/go-selinux"
	"golang.org/x/sys/unix"

	"github.com/berth-storage/berth/internal/config"
	"github.com/berth-storage/berth/internal/driver"
	"github.com/berth-storage/berth/internal/linux/loop"
	"github.com/berth-storage/berth/internal/linux/mount"
	"github.com/berth-storage/berth/internal/linux/tool"
	"github.com/berth-storage/berth/internal/node"
	"github.com/berth-storage/berth/internal/pool"
	"github.com/berth-storage/berth/internal/store"
	"github.com/berth-storage/berth/internal/volume"
)

// A Verdict is how one of doctor's checks came out.
type Verdict string

// The verdicts.
const (
	OK      Verdict = "ok"
	Limited Verdict = "limited" // some volumes will not work
	Broken  Verdict = "broken"  // the main job will not
)

// A Finding is the result of one check. The detail of a fault includes its fix.
type Finding struct {
	Check   string
	Verdict Verdict
	Detail  string
}

// Doctor says what this machine can and cannot do. It creates nothing.
func Doctor(ctx context.Context, cfg *config.Config) []Finding {
	var findings []Finding
	add := func(check string, ifFaulty Verdict, fault error, fine string) {
		if fault != nil {
			findings = append(findings, Finding{check, ifFaulty, fault.Error()})
		} else {
			findings = append(findings, Finding{check, OK, fine})
		}
	}
	if os.Geteuid() != 0 {
		add("privileges", Broken, errors.New("berth must run as root; try `sudo berth doctor`"), "")
		return findings
	}
	add("mounts", Broken, canMount(), "can mount")
	add("loop devices", Broken, loop.Available(), "available")
	add("/sys", Broken, loop.CanKeepAllocated(), "writable")
	if loop.Available() == nil && loop.CanKeepAllocated() == nil {
		add("discards", Limited, canKeepReserved(), "fstrim cannot take a volume's reserved space")
	}
	add("ext4", Broken, canMake("ext4"), "can make and mount")
	add("xfs", Limited, canMake("xfs"), "can make and mount")
	add("btrfs", Limited, canMake("btrfs"), "can make and mount")
	add("online ext4 growth", Limited, canGrowExt4(), "permitted")
	add("local drives", Limited, hasTools("blkid", "e2fsck", "resize2fs"), "can probe, check and grow")
	add("nfs", Limited, driver.NewRegistry(cfg).Available(volume.NFS), "the kernel has a client")
	if selinux.GetEnabled() {
		add("selinux", OK, nil, "on: volumes get their pods' labels")
	} else {
		add("selinux", OK, nil, "off: nothing is labelled")
	}
	strays, faults, err := checkStore(ctx, cfg)
	add("database", Broken, err, store.Path(cfg.Root))
	if strays > 0 {
		add(
			"volumes",
			Limited,
			fmt.Errorf("%d in the pools are not on record; `berth sync --adopt` takes them in", strays),
			"",
		)
	}
	findings = append(findings, faults...)
	for _, p := range pool.All(cfg) {
		space, err := p.Space()
		switch {
		case err == nil && !space.Reserves:
			add(
				"pool "+p.Name,
				Limited,
				fmt.Errorf(`the filesystem of %s cannot guarantee space; its volumes need thin: "true"`, p.Path),
				"",
			)
		case err == nil && space.Free < volume.MiB:
			add(
				"pool "+p.Name,
				Limited,
				fmt.Errorf(
					"%s has no room for new volumes, and writes to thin ones may fail; free some space",
					p.Path,
				),
				"",
			)
		default:
			add("pool "+p.Name, Broken, err, fmt.Sprintf("%s free in %s", volume.FormatSize(space.Free), p.Path))
		}
	}
	for _, from := range cfg.Discovery {
		_, err := os.ReadDir(from.Path)
		add(
			"discovery "+from.Class,
			Limited,
			explain(err, "no disks can be found there; create the directory"),
			from.Path,
		)
	}
	for _, info := range driver.NewRegistry(cfg).List(ctx) {
		if info.Path != "" || info.Why == "" {
			var fault error
			if info.Problem != "" {
				fault = errors.New(info.Problem)
			}
			add("driver "+info.Name, Limited, fault, info.Why)
		}
	}
	return findings
}

func explain(err error, advice string) error {
	if err != nil {
		return fmt.Errorf("%s (%w)", advice, err)
	}
	return nil
}

func canMount() error {
	tree, err := mount.New("tmpfs", "doctor", nil)
	if err == nil {
		defer tree.Close()
		err = tree.ReadOnly()
	}
	return explain(err, "needs Linux 5.12 or later and CAP_SYS_ADMIN; in a container, use --privileged")
}

func canKeepReserved() error {
	punched, err := loop.DiscardsPunchHoles()
	if punched {
		return errors.New("this kernel lets fstrim take a volume's reserved space, until `berth serve` or " +
			"`berth sync` reserves it again; use Linux 5.19 or later, or run `systemctl disable --now fstrim.timer`")
	}
	return explain(err, "cannot tell whether fstrim takes a volume's reserved space")
}

func canMake(fsType string) error {
	fd, err := unix.Fsopen(fsType, unix.FSOPEN_CLOEXEC)
	if err != nil {
		return explain(err, fmt.Sprintf("the kernel cannot mount it; run `modprobe %s`", fsType))
	}
	_ = unix.Close(fd)
	return hasTools("mkfs." + fsType)
}

func hasTools(names ...string) error {
	for _, name := range names {
		if _, err := tool.Find(name); err != nil {
			return err
		}
	}
	return nil
}

func canGrowExt4() error {
	var caps [2]unix.CapUserData
	if err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &caps[0]); err != nil {
		return err
	}
	if caps[0].Effective&(1<<unix.CAP_SYS_RESOURCE) == 0 {
		return errors.New(
			"needs CAP_SYS_RESOURCE; without it, ext4 in use grows at its next mount, while XFS and btrfs grow at once",
		)
	}
	return nil
}

// checkStore also counts the volumes in the pools that the database does not know, and
// finds the faults of those that it does.
func checkStore(ctx context.Context, cfg *config.Config) (strays int, faults []Finding, err error) {
	if !store.Exists(cfg.Root) {
		for _, p := range pool.All(cfg) {
			found, _ := p.Contents(nil) // the pool has a check of its own
			strays += len(found)
		}
		return strays, nil, nil
	}
	m, err := node.Open(ctx, cfg)
	if err != nil {
		return 0, nil, err
	}
	found, errStrays := m.Inspect.Strays()
	if err = m.Store.Check(); err == nil {
		faults, err = checkVolumes(m)
	}
	if err == nil && errors.Is(errStrays, store.ErrUnreadable) { // Each pool has a check of its own.
		err = errStrays
	}
	return len(found), faults, errors.Join(err, m.Close())
}

// checkVolumes returns a finding for each fault of each volume, and for a step of it that
// has failed. It looks at them side by side, since one that does not answer takes a while.
func checkVolumes(m *node.Manager) ([]Finding, error) {
	records, err := m.Store.Volumes()
	if err != nil {
		return nil, err
	}
	var mu sync.Mutex
	var findings []Finding
	err = each(records, func(v *store.Volume) error {
		check, faults := "volume "+string(v.Spec.ID), m.Inspect.Faults(v)
		mu.Lock()
		defer mu.Unlock()
		for _, fault := range faults {
			verdict := Limited
			if fault.Reason.Broken() {
				verdict = Broken
			}
			findings = append(findings, Finding{check, verdict, fault.Message})
		}
		if len(faults) == 0 && v.Problem != "" {
			findings = append(findings, Finding{check, Limited, v.Problem})
		}
		return nil
	})
	slices.SortStableFunc(findings, func(a, b Finding) int { return strings.Compare(a.Check, b.Check) })
	return findings, err
}
